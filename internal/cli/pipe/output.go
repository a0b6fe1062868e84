package pipe

import (
	"context"
	"errors"
	"io"
	"os"
	"syscall"

	"github.com/rocecap/rocecap/internal/capfile"
)

// Stdout is the path that stands for standard output.
const Stdout = "-"

// Output is where a capture goes.
type Output struct {
	// Stream is nil for a regular file, which Create makes.
	Stream io.Writer
	path   string
	pipe   *Writer
	fifo   *os.File
}

// OpenOutput opens the path if it is Stdout or a named pipe. It waits for the pipe's reader, and says so through notify.
func OpenOutput(ctx context.Context, path string, stdout io.Writer, notify func(string)) (o *Output, err error) {
	o = &Output{path: path}
	if path == Stdout {
		o.Stream = stdout
	} else if IsFIFO(path) {
		if o.fifo, err = Open(ctx, path, func() { notify("waiting for a reader of " + path) }); err != nil {
			return nil, err
		}
		o.Stream = o.fifo
	}
	if o.pipe = From(ctx, o.Stream); o.pipe != nil {
		o.Stream = o.pipe
	}
	return o, nil
}

// Create begins a capture file on the output.
func (o *Output) Create(format capfile.Format, header capfile.Header) (*capfile.Writer, error) {
	if o.Stream != nil {
		return capfile.NewWriter(o.Stream, format, header)
	}
	w, err := capfile.Create(o.path, format, header)
	if err == nil {
		w.FailIfDeleted()
	}
	return w, err
}

// ReaderGone reports whether the output is a pipe whose other end has closed.
func (o *Output) ReaderGone() bool { return o.pipe != nil && o.pipe.ReaderGone() }

// Close closes a named pipe.
func (o *Output) Close() {
	if o.fifo != nil {
		_ = o.fifo.Close() // A pipe has no buffer of ours to lose.
	}
}

// UnlessClosed drops the error of a reader that has gone, as after `| head`.
func UnlessClosed(err error) error {
	if errors.Is(err, syscall.EPIPE) {
		return nil
	}
	return err
}
