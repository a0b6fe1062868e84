// Package writequeue passes messages to a reader that may stop reading, such as the one behind stderr.
package writequeue

import (
	"bytes"
	"io"
	"sync"
	"time"
)

const (
	// maxBytes bounds the messages that wait.
	maxBytes = 1 << 20
	// retryInterval is how often to try to tell of a loss while writes fail.
	retryInterval = time.Second
)

// Options say how a Queue behaves. The zero value never waits, and tells of no loss.
type Options struct {
	// MaxWait is how long Write waits for a reader that has kept up so far. That keeps a message in order with
	// other output.
	MaxWait time.Duration
	// TellLoss writes, straight to the reader, that so many messages are missing at this point.
	TellLoss func(lost uint64) error
}

// Queue is a writer that never fails or blocks. Each Write is one message, which is written or lost as a whole.
// Any goroutine may use it.
type Queue struct {
	out     io.Writer
	options Options

	mu      sync.Mutex
	waiting []message
	size    int
	// drained is closed when nothing waits any longer. It is nil while nothing does.
	drained chan struct{}
	// untold counts the lost messages that belong before the first one waiting.
	lost, untold uint64
	// since is when the present write began, or the first of those that have failed.
	since   time.Time
	failure error
	retry   *time.Timer
}

type message struct {
	text      []byte
	lostAfter uint64
}

// State is how a Queue's reader is doing.
type State struct {
	// Lost counts the messages that found no room or could not be written.
	Lost uint64
	// Stalled is how long the reader has taken nothing of what there is to write.
	Stalled time.Duration
	// Failure is that of the last write.
	Failure error
}

// New returns a queue for out.
func New(out io.Writer, options Options) *Queue { return &Queue{out: out, options: options} }

// Unwrap returns the writer behind the queue.
func (q *Queue) Unwrap() io.Writer { return q.out }

func (q *Queue) Write(text []byte) (int, error) {
	if keptUp := q.add(text); keptUp && q.options.MaxWait > 0 {
		q.Flush(q.options.MaxWait)
	}
	return len(text), nil
}

func (q *Queue) add(text []byte) (keptUp bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if n := len(q.waiting); n > 0 && q.size+len(text) > maxBytes {
		q.waiting[n-1].lostAfter++
		q.lost++
		return false
	}
	q.waiting, q.size = append(q.waiting, message{text: bytes.Clone(text)}), q.size+len(text)
	return q.start()
}

// start needs the mutex. It reports whether the queue was idle.
func (q *Queue) start() bool {
	if q.drained != nil {
		return false
	}
	if q.drained = make(chan struct{}); q.failure == nil {
		q.since = time.Now()
	}
	go q.drain()
	return true
}

func (q *Queue) drain() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.tellLoss(); len(q.waiting) > 0; q.tellLoss() {
		text := q.waiting[0].text
		if !q.unlocked(func() error { _, err := q.out.Write(text); return err }) {
			q.lost++
			q.untold++
		}
		q.untold += q.waiting[0].lostAfter
		q.waiting[0] = message{}
		q.waiting, q.size = q.waiting[1:], q.size-len(text)
	}
	close(q.drained)
	q.drained = nil
}

// tellLoss needs the mutex. If it fails, it tries again later, so that a reader's return is noticed.
func (q *Queue) tellLoss() {
	if q.untold == 0 || q.options.TellLoss == nil {
		return
	}
	if n := q.untold; q.unlocked(func() error { return q.options.TellLoss(n) }) {
		q.untold = 0
	} else if q.retry == nil {
		q.retry = time.AfterFunc(retryInterval, func() {
			q.mu.Lock()
			defer q.mu.Unlock()
			q.retry = nil
			q.start()
		})
	}
}

// unlocked makes one write without the mutex, and reports whether it worked.
func (q *Queue) unlocked(write func() error) bool {
	q.mu.Unlock()
	err := write()
	q.mu.Lock()
	if q.failure = err; err == nil {
		q.since = time.Now()
	}
	return err == nil
}

// Flush waits until every message is written or lost, but no longer than limit.
func (q *Queue) Flush(limit time.Duration) {
	q.mu.Lock()
	drained := q.drained
	q.mu.Unlock()
	if drained != nil {
		select {
		case <-drained:
		case <-time.After(limit):
		}
	}
}

// State never waits for the reader.
func (q *Queue) State() State {
	q.mu.Lock()
	defer q.mu.Unlock()
	s := State{Lost: q.lost, Failure: q.failure}
	if q.drained != nil || q.failure != nil {
		s.Stalled = time.Since(q.since)
	}
	return s
}
