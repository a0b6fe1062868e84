// Package reading is "rocecap read": it selects frames of capture files, and
// prints them or writes them to a new file.
package reading

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/capread"
	"github.com/rocecap/rocecap/internal/plaintext"
	"github.com/rocecap/rocecap/internal/samefile"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// Standard is the name of standard input, or of standard output.
const Standard = "-"

// Job says what to read, and where the selection goes.
type Job struct {
	Paths        []string
	Filter       *filter.Filter
	Since, Until Moment
	// Limit is how many frames to select, or 0 for all.
	Limit uint64
	// HeadersOnly leaves out the payload of all but CM messages.
	HeadersOnly bool
	// Thinning, if any, leaves out frames by a rule that no filter describes.
	Thinning Thinning

	// Write names a capture file to make. Without one, frames are printed.
	Write     string
	Format    capfile.Format
	NoContext bool
	JSON      bool

	Output, Messages io.Writer
}

// Thinning chooses among the frames, and accounts for the others.
type Thinning interface {
	Keep(r *capread.Record, p *roce.Packet) bool
	// Gaps are the stretches in which Keep refuses frames. They go on record for every interface.
	Gaps() []packet.Gap
}

// Check refuses what cannot work, before anything is read or written.
func (j *Job) Check() error {
	if j.Filter.NeedsQPs() {
		return errors.New("lqpn, pid and comm follow this host's live QPs, so they cannot select from a file: " +
			"use qpn and gid ('rocecap analyze' names the owners that a file records)")
	}
	if j.Since.after(j.Until) {
		return errors.New("--since is later than --until, which selects nothing: swap them")
	}
	output := cmp.Or(j.Write, Standard)
	for _, path := range j.Paths {
		if samefile.Paths(output, path) && path != Standard || path == Standard && isStandardInput(output) {
			return fmt.Errorf("the output is the input %s, which writing would destroy: write to another file", plaintext.Quote(path))
		}
	}
	return nil
}

func isStandardInput(output string) bool {
	in, inErr := os.Stdin.Stat()
	out, outErr := os.Stdout.Stat()
	if output != Standard {
		out, outErr = os.Stat(output)
	}
	// A terminal or a socket carries both directions.
	return inErr == nil && outErr == nil && os.SameFile(in, out) && in.Mode()&(os.ModeCharDevice|os.ModeSocket) == 0
}

// pass is one run over the input.
type pass struct {
	*Job
	reader *capread.Reader
	to     destination
	window window

	frames, roce, selected uint64
}

// Run does the job. After a failure in the input, the output still has all that came before it.
func (j *Job) Run() error {
	reader, err := capread.Open(j.Paths)
	if err != nil {
		return err
	}
	defer func() { _ = reader.Close() }() // only read from
	p := pass{Job: j, reader: reader, to: j.destination(reader.Info())}
	err = p.write()
	for _, warning := range reader.Info().Warnings {
		j.warn("%s", warning)
	}
	if err == nil {
		p.explainEmptiness()
	}
	return err
}

// write touches no output if the input fails ahead of its first frame.
func (p *pass) write() error {
	r, err := p.reader.Next()
	var first int64
	if err == nil {
		first = r.Time
	} else if !errors.Is(err, io.EOF) {
		return err
	}
	p.window = newWindow(p.Since, p.Until, first)
	if err := p.to.begin(first, p.window); err != nil {
		return err
	}
	if err == nil {
		p.reader.OnWait(p.to.flush)
		err = p.selectFrom(r)
	}
	if errors.Is(err, io.EOF) {
		return p.to.close(true)
	}
	return cmp.Or(err, p.to.close(false))
}

// selectFrom returns io.EOF at the end of the input, and nil at the limit.
func (p *pass) selectFrom(r *capread.Record) (err error) {
	var decoded roce.Packet
	for ; err == nil; r, err = p.reader.Next() {
		p.frames++
		if r.Dropped != 0 || len(r.Gaps)+len(r.QPs) != 0 {
			if err := p.to.note(r); err != nil {
				return err
			}
		}
		if !decoded.ParseWrapped(r.Link, r.Data) {
			continue
		}
		p.roce++
		if decoded.IsCM() {
			p.to.remember(r, &decoded)
		}
		if !p.window.holds(r.Time) || !p.Filter.Match(&decoded) {
			continue
		}
		if p.Thinning != nil && !p.Thinning.Keep(r, &decoded) {
			continue
		}
		if p.HeadersOnly && !decoded.IsCM() {
			r.Data = r.Data[:min(len(r.Data), decoded.HeaderEnd())]
		}
		if err := p.to.put(r, &decoded); err != nil {
			return err
		}
		if !r.Context {
			if p.selected++; p.selected == p.Limit {
				return nil
			}
		}
	}
	return err
}

func (p *pass) explainEmptiness() {
	switch {
	case p.selected > 0:
	case p.frames == 0:
		p.warn("no RoCE frames: the input has no frames at all")
	case p.roce == 0:
		p.warn("no RoCE frames among the %d read; a NIC's own RDMA traffic bypasses tcpdump, and 'rocecap capture' reaches it", p.frames)
	case p.Since.kind != noMoment || p.Until.kind != noMoment:
		p.warn("none of the %d RoCE frames is selected; the times asked for are %s", p.roce, p.window)
	default:
		p.warn("none of the %d RoCE frames matches the filter", p.roce)
	}
}

func (j *Job) warn(format string, args ...any) {
	fmt.Fprintf(j.Messages, "rocecap: "+format+"\n", args...)
}
