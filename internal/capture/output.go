package capture

import (
	"context"
	"io"
	"os"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/pipe"
	"github.com/rocecap/rocecap/internal/sink"
	"github.com/rocecap/rocecap/internal/source"
	"github.com/rocecap/rocecap/internal/version"
)

// output is where the frames go. It is empty for a file that is still to be created.
type output struct {
	stream io.Writer
	pipe   *pipe.Writer
	fifo   *os.File
}

// prepareOutput waits for a FIFO's reader, before anything is attached.
func (j Job) prepareOutput(ctx context.Context) (out output, err error) {
	switch {
	case j.Path == "" || j.Path == Stdout:
		out.stream = j.Output
	case pipe.IsFIFO(j.Path):
		if out.fifo, err = pipe.Open(ctx, j.Path, func() { j.Console.Line("waiting for a reader of " + j.Path) }); err != nil {
			return out, err
		}
		out.stream = out.fifo
	}
	if out.pipe = pipe.From(ctx, out.stream); out.pipe != nil {
		out.stream = out.pipe
	}
	return out, nil
}

func (o output) readerGone() bool { return o.pipe != nil && o.pipe.ReaderGone() }

func (o output) close() {
	if o.fifo != nil {
		_ = o.fifo.Close() // A pipe holds nothing back.
	}
}

func (j Job) openSink(out output, src *source.Live, start time.Time) (sink.Sink, *capfile.Writer, error) {
	if j.Path == "" {
		return sink.NewText(out.stream, src.Interfaces(), j.Sink), nil, nil
	}
	header := capfile.Header{
		Interfaces:  src.Interfaces(),
		QPs:         src.QPs(),
		Filter:      j.selection().Filter.String(),
		Snap:        j.selection().Snap,
		Application: version.Application(),
		Start:       start,
	}
	var writer *capfile.Writer
	var err error
	if out.stream != nil {
		writer, err = capfile.NewWriter(out.stream, j.Format, header)
	} else {
		writer, err = capfile.Create(j.Path, j.Format, header)
	}
	if err != nil {
		return nil, nil, err
	}
	return sink.NewFile(writer, j.Sink), writer, nil
}
