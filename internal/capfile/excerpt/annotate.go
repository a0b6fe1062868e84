package excerpt

import (
	"cmp"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/moment"
)

// Input is frames that have been selected already.
type Input interface {
	Next() (*capfile.Record, error)
	Info() *capfile.Info
}

// Annotations are comments for the file as a whole, and for frames by their numbers. They replace any that begin with the same Prefix.
type Annotations struct {
	Prefix string
	File   []string
	Frames map[uint64][]string
}

func (a *Annotations) replace(old, added []string) (comments []string) {
	for _, comment := range old {
		// A copy by another command has joined a frame's comments.
		lines := slices.DeleteFunc(strings.Split(comment, "\n"), func(line string) bool { return strings.HasPrefix(line, a.Prefix) })
		if len(lines) > 0 {
			comments = append(comments, strings.Join(lines, "\n"))
		}
	}
	for _, comment := range added {
		comments = append(comments, a.Prefix+comment)
	}
	return comments
}

// Annotate copies every frame of the input, RoCE or not, to the pcapng file that create makes. If the input is damaged,
// the file has all that came before.
func (a *Annotations) Annotate(input Input, create Create) error {
	r, err := input.Next()
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	var first int64
	if err == nil {
		first = r.Time
	}
	info := input.Info()
	info.Comments = a.replace(info.Comments, a.File)
	to := &pcapng{selection: &Selection{Filter: new(filter.Filter)}, create: create, info: info, whole: true}
	if err := to.Begin(first, moment.Always); err != nil {
		return err
	}
	for ; err == nil; r, err = input.Next() {
		if r.Comments = a.replace(r.Comments, a.Frames[r.Number]); r.Context {
			r.Comments = nil
		}
		if err := cmp.Or(to.Note(r), to.Put(r, nil)); err != nil {
			return cmp.Or(err, to.Close(false, capfile.CutFrames{}))
		}
	}
	if errors.Is(err, io.EOF) {
		return to.Close(true, capfile.CutFrames{})
	}
	return cmp.Or(err, to.Close(false, capfile.CutFrames{}))
}
