// Package read is "rocecap read": it selects frames of capture files, and
// prints them or writes them to a new file.
package read

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/capfile/excerpt"
	"github.com/rocecap/rocecap/internal/capfile/samefile"
	"github.com/rocecap/rocecap/internal/cli/pipe"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// Job says what to read, and where the selection goes.
type Job struct {
	Paths        []string
	Since, Until Moment
	excerpt.Selection

	// Write names a capture file to make. Without one, frames are printed.
	Write     string
	Format    capfile.Format
	NoContext bool
	JSON      bool

	Output, Messages io.Writer
}

// Check refuses what cannot work, before anything is read or written.
func (j *Job) Check() error {
	if j.Since.after(j.Until) {
		return errors.New("--since is later than --until, which selects nothing: swap them")
	}
	output := cmp.Or(j.Write, pipe.Stdout)
	for _, path := range j.Paths {
		if samefile.Paths(output, path) && path != capfile.Stdin || path == capfile.Stdin && isStandardInput(output) {
			return fmt.Errorf("the output is the input %s, which writing would destroy: write to another file", text.Quote(path))
		}
	}
	return nil
}

func isStandardInput(output string) bool {
	in, inErr := os.Stdin.Stat()
	out, outErr := os.Stdout.Stat()
	if output != pipe.Stdout {
		out, outErr = os.Stat(output)
	}
	// A terminal or a socket carries both directions.
	return inErr == nil && outErr == nil && os.SameFile(in, out) && in.Mode()&(os.ModeCharDevice|os.ModeSocket) == 0
}

// Run does the job. After a failure in the input, the output still has all that came before it.
func (j *Job) Run() error {
	if j.Filter.NeedsQPs() {
		if err := j.learnOwners(); err != nil {
			return err
		}
	}
	reader, err := capfile.Open(j.Paths)
	if err != nil {
		return err
	}
	defer func() { _ = reader.Close() }() // only read from
	j.Between = func(first int64) excerpt.Window {
		return excerpt.Window{Since: j.Since.resolve(first, math.MinInt64), Until: j.Until.resolve(first, math.MaxInt64)}
	}
	totals, err := j.Copy(reader, j.destination(reader.Info()))
	for _, warning := range reader.Info().Warnings {
		j.warn("%s", warning)
	}
	if err == nil && j.LearnsOwners && j.Limit == 0 && len(reader.Info().QPs) == 0 {
		return ErrNoTable
	}
	if err == nil {
		j.explainEmptiness(totals, reader.Info())
	}
	return err
}

func (j *Job) explainEmptiness(t excerpt.Totals, info *capfile.Info) {
	protocol := "InfiniBand"
	if slices.ContainsFunc(info.Interfaces, func(i capfile.Interface) bool { return i.Link != packet.LinkERF && i.Link != roce.LinkInfiniBand }) {
		protocol = "RoCE"
	}
	if t.Cut.Count() > 0 {
		j.warn("%s", t.Cut)
	}
	switch {
	case t.Selected > 0, t.RoCE == 0 && t.Cut.Count() > 0:
	case t.Frames == 0:
		j.warn("no RoCE frames: the input has no frames at all")
	case j.Filter.MatchesPauses() && j.Since.kind == noMoment && j.Until.kind == noMoment:
		j.warn("none of the %d frames is selected; most NICs and mirrors hide pause frames, so their absence proves nothing", t.Frames)
	case t.RoCE == 0:
		j.warn("no RoCE frames among the %d read. %s", t.Frames, t.Others.Explain())
	case j.Since.kind != noMoment || j.Until.kind != noMoment:
		j.warn("none of the %d %s frames is selected; the times asked for are %s", t.RoCE, protocol, t.Window)
	default:
		j.warn("none of the %d %s frames matches the filter", t.RoCE, protocol)
	}
}

func (j *Job) warn(format string, args ...any) {
	fmt.Fprintf(j.Messages, "rocecap: "+format+"\n", args...)
}
