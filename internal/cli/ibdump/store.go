package ibdump

import (
	"sync/atomic"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/packet"
)

// flushInterval is how long a lone frame waits before it is written.
const flushInterval = 50 * time.Millisecond

// store takes frames to the file: directly, through memory (-M), or through a writer thread (-p).
type store interface {
	// add takes every batch, empty ones too, and returns how many frames it accepted.
	add(frames []packet.Frame) (int, error)
	full() bool
	// close writes what is left, and closes the file.
	close() error
}

func newStore(job Job, w *capfile.Writer) store {
	switch {
	case job.Memory > 0:
		return &memoryStore{writer: w, buffer: newBuffer(job.Memory)}
	case job.WriterBuffer > 0:
		return newThreadStore(w, job.WriterBuffer)
	default:
		return &directStore{writer: w}
	}
}

// directStore writes frames as they come.
type directStore struct {
	writer    *capfile.Writer
	lastFlush time.Time
}

func (s *directStore) add(frames []packet.Frame) (int, error) {
	s.writer.WriteFrames(frames)
	if time.Since(s.lastFlush) >= flushInterval {
		s.lastFlush = time.Now()
		return len(frames), s.writer.Flush()
	}
	return len(frames), s.writer.Err()
}

func (s *directStore) full() bool   { return false }
func (s *directStore) close() error { return s.writer.Close(time.Now(), nil) }

// memoryStore writes nothing until the capture has ended.
type memoryStore struct {
	writer *capfile.Writer
	buffer *buffer
}

func (s *memoryStore) add(frames []packet.Frame) (int, error) { return s.buffer.fill(frames), nil }
func (s *memoryStore) full() bool                             { return s.buffer.full() }

func (s *memoryStore) close() error {
	s.buffer.empty(s.writer)
	return s.writer.Close(time.Now(), nil)
}

// threadStore fills one buffer while a goroutine writes the other.
type threadStore struct {
	writer          *capfile.Writer
	filling         *buffer
	filled, emptied chan *buffer
	lastSwap        time.Time
	failure         atomic.Pointer[error]
}

func newThreadStore(w *capfile.Writer, size int64) *threadStore {
	s := &threadStore{writer: w, filling: newBuffer(size), filled: make(chan *buffer, 1), emptied: make(chan *buffer, 1)}
	s.emptied <- newBuffer(size)
	go func() {
		for b := range s.filled {
			b.empty(w)
			if err := w.Flush(); err != nil {
				s.failure.Store(&err)
			}
			s.emptied <- b
		}
	}()
	return s
}

func (s *threadStore) add(frames []packet.Frame) (int, error) {
	for rest := frames; len(rest) > 0; {
		if rest = rest[s.filling.fill(rest):]; s.filling.full() {
			s.swap()
		}
	}
	// An idle writer takes a part-filled buffer, so that a quiet port's frames are not held back.
	if len(s.filling.records) > 0 && len(s.emptied) > 0 && time.Since(s.lastSwap) >= flushInterval {
		s.swap()
	}
	if err := s.failure.Load(); err != nil {
		return len(frames), *err
	}
	return len(frames), nil
}

// swap waits until the writer has finished with the other buffer.
func (s *threadStore) swap() {
	next := <-s.emptied
	s.filled <- s.filling
	s.filling, s.lastSwap = next, time.Now()
}

func (s *threadStore) full() bool { return false }

func (s *threadStore) close() error {
	s.swap()
	close(s.filled)
	<-s.emptied
	return s.writer.Close(time.Now(), nil)
}
