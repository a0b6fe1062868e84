package rotate

import (
	"encoding/binary"
	"sync"
	"sync/atomic"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/packet"
)

const (
	chunkSize = 128 << 10
	// queueFloor is what every queue may hold, whatever the others do.
	queueFloor = 2 * chunkSize
	// urgentRoom is what CM messages may take beyond a queue's share.
	urgentRoom = 2 << 20

	recordHeader = 24
)

type priority uint8

const (
	ordinary priority = iota
	urgent
	final // always fits
)

// kindMetadata marks a record of metadata. A frame's record has its Filters, 0 or 1, in that byte.
const kindMetadata = 2

var (
	// allQueues counts the bytes that the process's queues without a limit of their own hold.
	allQueues atomic.Int64
	buffers   = sync.Pool{New: func() any { return new([chunkSize]byte) }}
	le        = binary.LittleEndian
)

// chunk holds records end to end. The producer fills it while the consumer
// reads the part that is committed.
type chunk struct {
	buf []byte
	// shared says that it counts toward the queues' common limit.
	shared bool
	// Guarded by the queue's mutex:
	committed int
	metadata  []metadata // one for each record of kindMetadata
	next      *chunk
}

// queue carries frames and metadata, in order, from one producer to one consumer.
type queue struct {
	shared *atomic.Int64
	held   atomic.Int64
	wake   chan struct{}

	// Only the producer uses these. overLimit is set while urgent records have taken the queue past its limit.
	tail      *chunk
	used      int
	overLimit bool
	limit     int64 // in bytes, or 0 for a share of the default

	mu     sync.Mutex
	closed bool

	// Only the consumer uses these.
	head               *chunk
	read, metadataRead int
}

func newQueue(shared *atomic.Int64) *queue {
	empty := &chunk{}
	return &queue{shared: shared, wake: make(chan struct{}, 1), tail: empty, head: empty}
}

func (q *queue) mayGrow(size int64, p priority) bool {
	held, limit := q.held.Load(), q.limit
	if limit == 0 {
		// With no more than what is still free, stalled queues cannot take it all, and busy ones get equal shares.
		limit = min(config.DefaultQueue, config.DefaultQueues-q.shared.Load())
	}
	switch {
	case held < queueFloor, held == int64(len(q.tail.buf)), p == final: // the tail is never given back
		return true
	case p == urgent:
		return held+size <= limit+urgentRoom
	}
	return held+size <= limit
}

// claim returns the next size bytes, or nil if the queue is full.
func (q *queue) claim(size int, p priority) []byte {
	if q.overLimit && p == ordinary {
		if !q.mayGrow(0, ordinary) {
			return nil
		}
		q.overLimit = false
	}
	if q.used+size > len(q.tail.buf) && !q.grow(max(size, chunkSize), p) {
		return nil
	}
	q.used += size
	return q.tail.buf[q.used-size : q.used]
}

func (q *queue) grow(size int, p priority) bool {
	if !q.mayGrow(int64(size), p) {
		return false
	}
	q.overLimit = !q.mayGrow(int64(size), ordinary)
	next := &chunk{shared: q.limit == 0}
	q.charge(next, size)
	if size == chunkSize {
		buf, _ := buffers.Get().(*[chunkSize]byte)
		next.buf = buf[:]
	} else {
		next.buf = make([]byte, size)
	}
	q.handOver(next, false)
	q.tail, q.used = next, 0
	return true
}

func (q *queue) charge(c *chunk, size int) {
	q.held.Add(int64(size))
	if c.shared {
		q.shared.Add(int64(size))
	}
}

func (q *queue) putFrame(f *packet.Frame, p priority) bool {
	data := f.Data[:min(len(f.Data), packet.MaxLength)]
	b := q.claim(recordHeader+len(data), p)
	if b == nil {
		return false
	}
	le.PutUint32(b, uint32(len(b)))
	b[4], b[5] = byte(min(f.Filters, 1)), byte(f.Direction)
	le.PutUint16(b[6:], f.Interface)
	le.PutUint64(b[8:], uint64(f.Time))
	le.PutUint32(b[16:], f.Length)
	le.PutUint32(b[20:], f.Dropped)
	copy(b[recordHeader:], data)
	return true
}

// putMetadata takes over m. Its record is empty but has the size of m, so that it counts toward the limits.
func (q *queue) putMetadata(m *metadata, p priority) bool {
	b := q.claim(m.size(), p)
	if b == nil {
		return false
	}
	le.PutUint32(b, uint32(len(b)))
	b[4] = kindMetadata
	q.mu.Lock()
	q.tail.metadata = append(q.tail.metadata, *m)
	q.mu.Unlock()
	return true
}

// commit shows the consumer all that was put.
func (q *queue) commit() {
	if q.tail.committed != q.used {
		q.handOver(nil, false)
	}
}

func (q *queue) close() { q.handOver(nil, true) }

// handOver commits the tail, says what follows it, and wakes the consumer.
func (q *queue) handOver(next *chunk, closed bool) {
	q.mu.Lock()
	q.tail.committed, q.tail.next, q.closed = q.used, next, closed
	q.mu.Unlock()
	q.wakeConsumer()
}

func (q *queue) wakeConsumer() {
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

type queueState uint8

const (
	flowing queueState = iota
	drained
	ended
)

// consume passes on the committed records of one chunk. A frame is valid only during its call.
func (q *queue) consume(onFrame func(*packet.Frame), onMetadata func(*metadata)) queueState {
	c := q.head
	q.mu.Lock()
	records, allMetadata, next, closed := c.buf[q.read:c.committed], c.metadata, c.next, q.closed
	q.mu.Unlock()
	q.read += len(records)
	var f packet.Frame
	for len(records) > 0 {
		b := records[:le.Uint32(records)]
		records = records[len(b):]
		if b[4] == kindMetadata {
			onMetadata(&allMetadata[q.metadataRead])
			q.metadataRead++
			continue
		}
		f = packet.Frame{
			Data: b[recordHeader:], Filters: uint32(b[4]), Direction: packet.Direction(b[5]), Interface: le.Uint16(b[6:]),
			Time: int64(le.Uint64(b[8:])), Length: le.Uint32(b[16:]), Dropped: le.Uint32(b[20:]),
		}
		onFrame(&f)
	}
	if next == nil && !closed {
		return drained
	}
	q.charge(c, -len(c.buf))
	if len(c.buf) == chunkSize {
		buffers.Put((*[chunkSize]byte)(c.buf))
	}
	if next == nil {
		return ended
	}
	q.head, q.read, q.metadataRead = next, 0, 0
	return flowing
}
