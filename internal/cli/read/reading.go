// Package read is "rocecap read": it selects frames of capture files, and
// prints them or writes them to a new file.
package read

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/capfile/excerpt"
	"github.com/rocecap/rocecap/internal/capfile/recordings"
	"github.com/rocecap/rocecap/internal/capfile/samefile"
	"github.com/rocecap/rocecap/internal/cli/pipe"
	"github.com/rocecap/rocecap/internal/moment"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/packet"
)

// Job says what to read, and where the selection goes.
type Job struct {
	Paths []string
	Times moment.Range
	excerpt.Selection

	// Write names a capture file to make. Without one, frames are printed.
	Write     string
	Format    capfile.Format
	NoContext bool
	JSON      bool

	Output, Messages io.Writer

	reading *recordings.Reading
}

// Check refuses what cannot work, before anything is read or written.
func (j *Job) Check() error {
	return cmp.Or(j.Times.Check(), j.checkOutput(j.Paths))
}

// ErrOverwrite is wrapped by the refusal to write to an input.
var ErrOverwrite = errors.New("which writing would destroy: write to another file")

func (j *Job) checkOutput(inputs []string) error {
	output := cmp.Or(j.Write, pipe.Stdout)
	for _, path := range inputs {
		if samefile.Paths(output, path) && path != capfile.Stdin || path == capfile.Stdin && isStandardInput(output) {
			return fmt.Errorf("the output is the input %s, %w", text.Quote(path), ErrOverwrite)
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
	input, err := recordings.Find(j.Paths)
	if err != nil {
		return err
	}
	if input.HasDirectory && j.Write != "" {
		if err := j.checkOutput(input.Paths()); err != nil {
			return err
		}
	}
	times, err := input.Resolve(j.Times)
	if err == nil && j.Filter.NeedsQPs() {
		j.Owners, err = input.LearnOwners(j.Filter, times)
		j.LearnsOwners = input.HasStream
	}
	if err == nil {
		j.reading, err = input.Open(times)
	}
	if err != nil {
		return err
	}
	reader := j.reading.Reader
	j.Between = j.reading.Begin
	totals, err := j.Copy(reader, j.destination(reader.Info()))
	_ = j.reading.Close() // only read from
	for _, warning := range reader.Info().Warnings {
		j.warn("%s", warning)
	}
	if err == nil && j.LearnsOwners && j.Limit == 0 && len(reader.Info().QPs) == 0 {
		return recordings.ErrNoTable
	}
	if err == nil {
		j.explainEmptiness(totals, reader.Info(), input)
	}
	return err
}

func (j *Job) explainEmptiness(t excerpt.Totals, info *capfile.Info, input *recordings.Set) {
	asked := func() string { return text.Local(j.reading.Window.String(), time.Time{}) }
	covered := func() string { return text.Local(recordings.Describe(input.Covered(), j.reading.Window), time.Time{}) }
	protocol := "InfiniBand"
	if slices.ContainsFunc(info.Interfaces, func(i capfile.Interface) bool { return i.Link != packet.LinkERF && i.Link != packet.LinkInfiniBand }) {
		protocol = "RoCE"
	}
	if t.Cut.Count() > 0 {
		j.warn("%s", t.Cut)
	}
	switch {
	case t.Selected > 0, t.RoCE == 0 && t.Cut.Count() > 0:
	case t.Frames == 0 && !j.Times.IsZero() && len(input.Covered()) > 0:
		j.warn("no frame is selected; the times asked for are %s, and the input covers %s", asked(), covered())
	case t.Frames == 0:
		j.warn("no RoCE frames: the input has no frames at all")
	case j.Filter.MatchesPauses() && j.Times.IsZero():
		j.warn("none of the %d frames is selected; most NICs and mirrors hide pause frames, so their absence proves nothing", t.Frames)
	case t.RoCE == 0:
		j.warn("no RoCE frames among the %d read. %s", t.Frames, t.Others.Explain())
	case !j.Times.IsZero():
		j.warn("none of the %d %s frames is selected; the times asked for are %s, and the input covers %s", t.RoCE, protocol, asked(), covered())
	default:
		j.warn("none of the %d %s frames matches the filter", t.RoCE, protocol)
	}
}

func (j *Job) warn(format string, args ...any) {
	fmt.Fprintf(j.Messages, "rocecap: "+format+"\n", args...)
}
