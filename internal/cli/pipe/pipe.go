// Package pipe writes to a pipe without letting its reader hold up an exit.
package pipe

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"
	"time"
)

const (
	// stallTimeout is how long one chunk may take once the user has asked to stop.
	stallTimeout = 500 * time.Millisecond
	// noticeDelay is how long Open waits for a reader before it says so.
	noticeDelay = 500 * time.Millisecond
	chunkSize   = 64 << 10
	// atomicSize is PIPE_BUF. A write of up to that much blocks with none of it in the pipe, never with a part.
	atomicSize = 4 << 10
)

var errStalled = errors.New("the pipe's reader is not reading: make it keep up, or write to a file")

// Writer is the writing end of a pipe.
type Writer struct {
	file    *os.File
	stop    <-chan struct{}
	stalled atomic.Bool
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
	defer time.AfterFunc(noticeDelay, waiting).Stop()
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

// A blocked write cannot be interrupted, so it is left behind on its own goroutine. So that the count stays
// exact, each write is atomic.
func (w *Writer) writeChunk(chunk []byte) (int, error) {
	if w.stalled.Load() {
		return 0, errStalled
	}
	var written atomic.Int64
	done := make(chan error, 1)
	go func() {
		var err error
		for rest := chunk; len(rest) > 0 && err == nil && !w.stalled.Load(); {
			var n int
			n, err = w.file.Write(rest[:min(len(rest), atomicSize)])
			rest = rest[n:]
			written.Add(int64(n))
		}
		done <- err
	}()
	var err error
	select {
	case err = <-done:
	case <-w.stop:
		select {
		case err = <-done:
		case <-time.After(stallTimeout):
			w.stalled.Store(true)
			err = errStalled
		}
	}
	return int(written.Load()), err
}
