package capfile

import (
	"errors"
	"io"
	"sync"
)

// Buffer sizes. The large one spreads a read call's cost thin, and still fits the processor's cache.
const (
	largeBuffer = 256 << 10
	smallBuffer = 32 << 10
	tinyBuffer  = 8 << 10
)

// The buffers are used again, as making one takes longer than reading a small file.
var largeBuffers, smallBuffers sync.Pool

func takeBuffer(size int) []byte {
	var kept any
	switch size {
	case largeBuffer:
		kept = largeBuffers.Get()
	case smallBuffer:
		kept = smallBuffers.Get()
	}
	if buf, ok := kept.(*[]byte); ok {
		return *buf
	}
	return make([]byte, size)
}

// release gives up the buffer.
func (w *window) release() {
	switch buf := w.buf; len(buf) {
	case largeBuffer:
		largeBuffers.Put(&buf)
	case smallBuffer:
		smallBuffers.Put(&buf)
	}
	w.base, w.start, w.end, w.buf = w.offset(), 0, 0, nil
}

// window is the part of a stream that has been read and not yet used. Frames are slices of it.
type window struct {
	from io.Reader
	buf  []byte
	// start and end bound the unused bytes. base is the stream offset of buf[0].
	start, end int
	base       int64
	err        error
}

func (w *window) offset() int64 { return w.base + int64(w.start) }

func (w *window) bytes() []byte { return w.buf[w.start:w.end] }

// need makes n bytes available. Its error is io.EOF only if the stream ended
// with none left, and io.ErrUnexpectedEOF if with too few.
func (w *window) need(n int) error {
	if w.end-w.start >= n {
		return nil
	}
	return w.fill(n)
}

// fill waits for no more than n bytes, so a slow pipe's frames come as they
// arrive. The buffer grows only when real bytes fill it, whatever n is.
func (w *window) fill(n int) error {
	w.base += int64(w.start)
	w.start, w.end = 0, copy(w.buf, w.bytes())
	for w.end < n && w.err == nil {
		if w.end == len(w.buf) {
			w.buf = append(w.buf, make([]byte, len(w.buf))...)
		}
		var got int
		got, w.err = w.from.Read(w.buf[w.end:])
		w.end += got
	}
	switch {
	case w.end >= n:
		return nil
	case w.end > 0 && errors.Is(w.err, io.EOF):
		return io.ErrUnexpectedEOF
	}
	return w.err
}

// skip passes over n bytes, and makes the keep bytes after them available.
func (w *window) skip(n int64, keep int) error {
	var err error
	for n > 0 && err == nil {
		err = w.need(1)
		step := min(n, int64(w.end-w.start))
		w.start += int(step)
		n -= step
	}
	if err == nil {
		err = w.need(keep)
	}
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}
