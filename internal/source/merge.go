package source

import (
	"cmp"
	"errors"
	"io"
	"math"
	"sync"
	"time"

	"github.com/rocecap/rocecap/packet"
)

const (
	chunkBytes  = 1 << 20
	chunkFrames = 8192
	// A lane that has this many chunks waits, and its source counts what it loses.
	laneChunks   = 32
	mergedFrames = 1024
)

// chunk holds copies of frames. Its memory never moves.
type chunk struct {
	frames []packet.Frame
	data   []byte
	next   int
}

// lane is the frames of one feed that wait for the others to catch up.
type lane struct {
	chunks  []*chunk
	spare   []*chunk
	horizon int64
}

// merger puts the frames of several feeds in time order. Each feed is read on
// its own goroutine, since an idle one would otherwise hold up a busy one.
type merger struct {
	stopAll func() error
	readers sync.WaitGroup
	arrived chan struct{}
	timer   *time.Timer

	mu      sync.Mutex
	room    sync.Cond
	lanes   []lane
	gaps    []packet.Gap
	failure error
	closed  bool
}

func newMerger(feeds []*feed, stopAll func() error) *merger {
	m := &merger{stopAll: stopAll, arrived: make(chan struct{}, 1), timer: time.NewTimer(0), lanes: make([]lane, len(feeds))}
	m.room.L = &m.mu
	var first uint16
	for i, f := range feeds {
		offset := first
		m.readers.Go(func() { m.pump(f, &m.lanes[i], offset) })
		first += uint16(len(f.interfaces))
	}
	return m
}

func (m *merger) pump(f *feed, l *lane, firstInterface uint16) {
	var batch packet.Batch
	var err error
	for err == nil {
		if err = f.read(&batch); err == nil {
			err = m.enqueue(l, &batch, f.horizon, firstInterface)
		}
		m.signal()
	}
	m.mu.Lock()
	l.horizon = math.MaxInt64
	failed := !errors.Is(err, io.EOF)
	if failed {
		m.failure = cmp.Or(m.failure, err)
	}
	m.mu.Unlock()
	if failed {
		_ = m.stopAll() // The first failure is the one to tell.
	}
	m.signal()
}

func (m *merger) signal() {
	select {
	case m.arrived <- struct{}{}:
	default:
	}
}

func (m *merger) enqueue(l *lane, batch *packet.Batch, horizon int64, firstInterface uint16) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, gap := range batch.Gaps {
		gap.Interface += firstInterface
		m.gaps = append(m.gaps, gap)
	}
	for _, f := range batch.Frames {
		c := l.withRoom(len(f.Data))
		for ; c == nil && !m.closed; c = l.withRoom(len(f.Data)) {
			m.signal()
			m.room.Wait()
		}
		if m.closed {
			return io.EOF
		}
		c.data = append(c.data, f.Data...)
		f.Data = c.data[len(c.data)-len(f.Data):]
		f.Interface += firstInterface
		c.frames = append(c.frames, f)
		l.horizon = f.Time
	}
	l.horizon = horizon
	return nil
}

// withRoom returns the chunk to append to, or nil if the lane is full.
func (l *lane) withRoom(size int) *chunk {
	if n := len(l.chunks); n > 0 {
		if c := l.chunks[n-1]; len(c.frames) < chunkFrames && len(c.data)+size <= chunkBytes {
			return c
		} else if n == laneChunks {
			return nil
		}
	}
	var c *chunk
	if n := len(l.spare); n > 0 {
		c, l.spare = l.spare[n-1], l.spare[:n-1]
	} else {
		c = &chunk{frames: make([]packet.Frame, 0, chunkFrames), data: make([]byte, 0, chunkBytes)}
	}
	l.chunks = append(l.chunks, c)
	return c
}

// recycle takes back the chunks that have been handed out whole.
func (l *lane) recycle() {
	for len(l.chunks) > 0 && l.chunks[0].next == len(l.chunks[0].frames) {
		c := l.chunks[0]
		*c = chunk{frames: c.frames[:0], data: c.data[:0]}
		l.spare = append(l.spare, c)
		l.chunks = l.chunks[:copy(l.chunks, l.chunks[1:])]
	}
}

// head returns the chunk that has the lane's next frame, or nil.
func (l *lane) head() *chunk {
	for _, c := range l.chunks {
		if c.next < len(c.frames) {
			return c
		}
	}
	return nil
}

func (m *merger) read(batch *packet.Batch) error {
	batch.Reset()
	m.timer.Reset(packet.MaxWait)
	for {
		if err := m.take(batch); err != nil || len(batch.Frames)+len(batch.Gaps) > 0 {
			return err
		}
		select {
		case <-m.arrived:
		case <-m.timer.C:
			return nil
		}
	}
}

func (m *merger) take(batch *packet.Batch) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	batch.Gaps, m.gaps = append(batch.Gaps, m.gaps...), m.gaps[:0]
	horizon := int64(math.MaxInt64)
	for i := range m.lanes {
		m.lanes[i].recycle()
		horizon = min(horizon, m.lanes[i].horizon)
	}
	m.room.Broadcast()

	// Frames from before the clock was set back must not wait for it to catch up.
	future := time.Now().Add(time.Second).UnixNano()
	for len(batch.Frames) < mergedFrames {
		var first *chunk
		for i := range m.lanes {
			c := m.lanes[i].head()
			if c == nil || c.time() > horizon && c.time() < future {
				continue
			}
			if first == nil || c.time() < first.time() {
				first = c
			}
		}
		if first == nil {
			break
		}
		batch.Frames = append(batch.Frames, first.frames[first.next])
		first.next++
	}
	if horizon == math.MaxInt64 && len(batch.Frames)+len(batch.Gaps) == 0 {
		return cmp.Or(m.failure, io.EOF)
	}
	return nil
}

func (c *chunk) time() int64 { return c.frames[c.next].Time }

// close waits for the readers. The feeds must have been stopped.
func (m *merger) close() {
	m.mu.Lock()
	m.closed = true
	m.room.Broadcast()
	m.mu.Unlock()
	m.readers.Wait()
}
