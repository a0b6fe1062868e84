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
	// Each lane may always have ownChunks, and more while fewer than sharedChunks are in use.
	// A lane that gets no chunk stops reading, and its source counts what it then loses.
	sharedChunks, ownChunks = 48, 2
	// idleDelay is ample for a frame that has been stamped to reach its socket.
	idleDelay    = 10 * time.Millisecond
	mergedFrames = 1024
)

// chunk holds copies of frames. Its memory never moves.
type chunk struct {
	frames []packet.Frame
	data   []byte
	next   int
}

// lane queues the frames and gaps of one input that wait for the others to catch up.
type lane struct {
	chunks  []*chunk
	filling *chunk
	gaps    []packet.Gap
	idle    func() bool
	// horizon is a time before which the input has no more frames.
	horizon int64
}

// merger puts the frames of several inputs in time order. Each is read on
// its own goroutine, since an idle one would otherwise hold up a busy one.
type merger struct {
	stopAll func() error
	readers sync.WaitGroup
	arrived chan struct{}
	timer   *time.Timer

	mu      sync.Mutex
	room    sync.Cond
	lanes   []lane
	spare   []*chunk
	inUse   int
	failure error
	closed  bool
}

// input is one of the streams to merge.
type input struct {
	// read must set the batch's Horizon, or the other inputs wait for this one.
	read func(*packet.Batch) error
	// firstInterface is added to its interface numbers.
	firstInterface uint16
	// idle, unless nil, reports that all its frames so far have been merged. Others
	// then need not wait for its read to time out.
	idle func() bool
}

// Merge reads streams of stored frames until each returns io.EOF, and writes their frames and gaps in time order.
func Merge(streams []func(*packet.Batch) error, write func(*packet.Batch) error) (err error) {
	var inputs []input
	for _, read := range streams {
		inputs = append(inputs, input{read: func(batch *packet.Batch) (err error) {
			if err = read(batch); len(batch.Frames) > 0 {
				batch.Horizon = batch.Frames[len(batch.Frames)-1].Time
			}
			return err
		}})
	}
	m := newMerger(inputs, func() error { return nil })
	defer m.close()
	for batch := new(packet.Batch); err == nil; {
		if err = m.read(batch); errors.Is(err, io.EOF) {
			return nil
		} else if err == nil {
			err = write(batch)
		}
	}
	return err
}

func newMerger(inputs []input, stopAll func() error) *merger {
	m := &merger{stopAll: stopAll, arrived: make(chan struct{}, 1), timer: time.NewTimer(0), lanes: make([]lane, len(inputs))}
	m.room.L = &m.mu
	for i, in := range inputs {
		m.lanes[i].idle = in.idle
		m.readers.Go(func() { m.fill(in, &m.lanes[i]) })
	}
	return m
}

func (m *merger) fill(in input, l *lane) {
	var batch packet.Batch
	var err error
	for err == nil {
		if err = in.read(&batch); err == nil {
			err = m.enqueue(l, &batch, in.firstInterface)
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
		_ = m.stopAll() // The first failure is the one to report.
	}
	m.signal()
}

func (m *merger) signal() {
	select {
	case m.arrived <- struct{}{}:
	default:
	}
}

func (m *merger) enqueue(l *lane, batch *packet.Batch, firstInterface uint16) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, gap := range batch.Gaps {
		gap.Interface += firstInterface
		l.gaps = append(l.gaps, gap)
	}
	for rest := batch.Frames; len(rest) > 0; {
		c := m.withRoom(l, len(rest[0].Data))
		if m.closed {
			return io.EOF
		}
		if c == nil {
			m.signal()
			m.room.Wait()
			continue
		}
		// Copy without the mutex, so that lanes work in parallel. The reader sees the frames once c is updated.
		l.filling = c
		frames, data := c.frames, c.data
		m.mu.Unlock()
		for ; len(rest) > 0 && len(frames) < chunkFrames && len(data)+len(rest[0].Data) <= chunkBytes; rest = rest[1:] {
			frames, data = append(frames, rest[0]), append(data, rest[0].Data...)
			f := &frames[len(frames)-1]
			f.Data, f.Interface = data[len(data)-len(f.Data):], f.Interface+firstInterface
		}
		m.mu.Lock()
		c.frames, c.data, l.filling, l.horizon = frames, data, nil, frames[len(frames)-1].Time
	}
	l.horizon = batch.Horizon
	return nil
}

// withRoom returns the chunk to append to, or nil if the lane is full.
func (m *merger) withRoom(l *lane, size int) *chunk {
	if n := len(l.chunks); n > 0 {
		if c := l.chunks[n-1]; len(c.frames) < chunkFrames && len(c.data)+size <= chunkBytes {
			return c
		} else if n >= ownChunks && m.inUse >= sharedChunks {
			return nil
		}
	}
	var c *chunk
	if n := len(m.spare); n > 0 {
		c, m.spare = m.spare[n-1], m.spare[:n-1]
	} else {
		c = &chunk{frames: make([]packet.Frame, 0, chunkFrames), data: make([]byte, 0, chunkBytes)}
	}
	l.chunks = append(l.chunks, c)
	m.inUse++
	return c
}

// recycle takes back the chunks that have been handed out whole.
func (m *merger) recycle(l *lane) {
	for len(l.chunks) > 0 && l.chunks[0] != l.filling && l.chunks[0].next == len(l.chunks[0].frames) {
		c := l.chunks[0]
		*c = chunk{frames: c.frames[:0], data: c.data[:0]}
		m.spare = append(m.spare, c)
		m.inUse--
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
	horizon := int64(math.MaxInt64)
	now := time.Now()
	for i := range m.lanes {
		l := &m.lanes[i]
		m.recycle(l)
		reached := l.horizon
		if l.idle != nil && l.idle() {
			reached = max(reached, now.Add(-idleDelay).UnixNano())
		}
		// A gap goes out after the frames that precede it, and before those that follow.
		head := l.head()
		for len(l.gaps) > 0 && (head == nil || head.time() > l.gaps[0].From) {
			batch.Gaps, l.gaps = append(batch.Gaps, l.gaps[0]), l.gaps[1:]
		}
		if len(l.gaps) > 0 {
			reached = min(reached, l.gaps[0].From)
		}
		if head != nil { // If the clock was set back, a full lane would otherwise wait for itself.
			reached = max(reached, head.time())
		}
		horizon = min(horizon, reached)
	}
	m.room.Broadcast()

	// Frames from before the clock was set back must not wait for it to catch up.
	future := now.Add(time.Second).UnixNano()
	for len(batch.Frames) < mergedFrames {
		first, until := m.earliest(horizon, future)
		if first == nil {
			batch.Horizon = horizon
			break
		}
		start := first.next
		for first.next++; first.next < len(first.frames) && first.time() <= until; {
			first.next++
		}
		batch.Frames = append(batch.Frames, first.frames[start:first.next]...)
	}
	if horizon == math.MaxInt64 && len(batch.Frames)+len(batch.Gaps) == 0 {
		return cmp.Or(m.failure, io.EOF)
	}
	return nil
}

// earliest returns the chunk with the first frame that may go out, and the time
// up to which its next frames may follow.
func (m *merger) earliest(horizon, future int64) (first *chunk, until int64) {
	until = horizon
	for i := range m.lanes {
		c := m.lanes[i].head()
		if c == nil || c.time() > horizon && c.time() < future {
			continue
		}
		if first == nil || c.time() < first.time() {
			first, c = c, first
		}
		if c != nil {
			until = min(until, c.time())
		}
	}
	return first, until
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
