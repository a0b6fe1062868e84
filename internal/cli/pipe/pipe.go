// Package pipe writes to a pipe without letting its reader hold up an exit.
package pipe

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"
)

const (
	// patience is how long one chunk may take once the user has asked to stop.
	patience  = 500 * time.Millisecond
	chunkSize = 64 << 10
)

var errStalled = errors.New("the pipe's reader is not reading: make it keep up, or write to a file")

// Writer is the writing end of a pipe.
type Writer struct {
	file    *os.File
	stop    <-chan struct{}
	stalled bool
}

// From returns a Writer if out is a pipe or a socket, and otherwise nil. Once
// ctx has ended, it gives up on a reader that takes nothing.
func From(ctx context.Context, out io.Writer) *Writer {
	file, ok := out.(*os.File)
	if !ok {
		return nil
	}
	if info, err := file.Stat(); err != nil || info.Mode()&(os.ModeNamedPipe|os.ModeSocket) == 0 {
		return nil
	}
	return &Writer{file: file, stop: ctx.Done()}
}

// IsFIFO reports whether path is a named pipe.
func IsFIFO(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode()&os.ModeNamedPipe != 0
}

// Open waits until a named pipe has a reader, or ctx ends. It calls waiting if
// that takes a while.
func Open(ctx context.Context, path string, waiting func()) (*os.File, error) {
	var file *os.File
	opened := make(chan error, 1)
	go func() {
		var err error
		file, err = os.OpenFile(path, os.O_WRONLY, 0)
		opened <- err
	}()
	defer time.AfterFunc(patience, waiting).Stop()
	select {
	case err := <-opened:
		return file, err
	case <-ctx.Done():
		return nil, fmt.Errorf("nothing opened %q for reading: start its reader", path)
	}
}

func (w *Writer) Write(data []byte) (written int, err error) {
	for written < len(data) && err == nil {
		var n int
		n, err = w.writeChunk(data[written:min(written+chunkSize, len(data))])
		written += n
	}
	return written, err
}

// A blocked write cannot be interrupted, so it is left behind on its own goroutine.
func (w *Writer) writeChunk(chunk []byte) (int, error) {
	if w.stalled {
		return 0, errStalled
	}
	type result struct {
		n   int
		err error
	}
	done := make(chan result, 1)
	go func() {
		n, err := w.file.Write(chunk)
		done <- result{n, err}
	}()
	select {
	case r := <-done:
		return r.n, r.err
	case <-w.stop:
	}
	select {
	case r := <-done:
		return r.n, r.err
	case <-time.After(patience):
		w.stalled = true
		return 0, errStalled
	}
}
