package recording

import (
	"encoding/binary"
	"sync"
	"sync/atomic"

	"github.com/rocecap/rocecap/packet"
)

const (
	chunkSize = 128 << 10
	// A queue may grow to queueLimit, but to no more than all queues together
	// leave free of sharedLimit. So stalled queues never take all the room, and
	// busy ones end up with equal shares. Any queue may have queueFloor.
	queueLimit  = 16 << 20
	sharedLimit = 32 << 20
	queueFloor  = 2 * chunkSize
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

// kindNews marks a record of news, in the place where a frame's has its Filters, 0 or 1.
const kindNews = 2

var (
	// allQueues counts the bytes that the process's queues hold.
	allQueues atomic.Int64
	buffers   = sync.Pool{New: func() any { return new([chunkSize]byte) }}
	le        = binary.LittleEndian
)

// chunk holds records end to end. The producer fills it while the consumer
// reads the part that is committed.
type chunk struct {
	buf []byte
	// Guarded by the queue's mutex:
	committed int
	news      []news // one for each record of kindNews
	next      *chunk
}

// queue carries frames and news, in order, from one producer to one consumer.
type queue struct {
	shared *atomic.Int64
	held   atomic.Int64
	wake   chan struct{}

	// The producer's. overdrawn is set while the tail is beyond the queue's share.
	tail      *chunk
	used      int
	overdrawn bool

	mu     sync.Mutex
	closed bool

	// The consumer's.
	head           *chunk
	read, newsRead int
}

func newQueue(shared *atomic.Int64) *queue {
	empty := &chunk{}
	return &queue{shared: shared, wake: make(chan struct{}, 1), tail: empty, head: empty}
}

func (q *queue) mayGrow(size int64, p priority) bool {
	held, free := q.held.Load(), sharedLimit-q.shared.Load()
	switch {
	case held < queueFloor, held == int64(len(q.tail.buf)), p == final: // the tail is never given back
		return true
	case p == urgent:
		return held+size <= min(queueLimit, free)+urgentRoom
	}
	return held+size <= min(queueLimit, free)
}

// claim returns the next size bytes, or nil if the queue is full.
func (q *queue) claim(size int, p priority) []byte {
	if q.overdrawn && p == ordinary {
		if !q.mayGrow(0, ordinary) {
			return nil
		}
		q.overdrawn = false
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
	q.overdrawn = !q.mayGrow(int64(size), ordinary)
	q.charge(size)
	if size == chunkSize {
		buf, _ := buffers.Get().(*[chunkSize]byte)
		q.link(&chunk{buf: buf[:]})
	} else {
		q.link(&chunk{buf: make([]byte, size)})
	}
	return true
}

func (q *queue) link(next *chunk) {
	q.mu.Lock()
	q.tail.committed, q.tail.next = q.used, next
	q.mu.Unlock()
	q.tail, q.used = next, 0
	q.signal()
}

func (q *queue) charge(size int) {
	q.held.Add(int64(size))
	q.shared.Add(int64(size))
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

// putNews takes over n. Its record is blank but of n's size, so that the limits cover it.
func (q *queue) putNews(n *news, p priority) bool {
	b := q.claim(n.size(), p)
	if b == nil {
		return false
	}
	le.PutUint32(b, uint32(len(b)))
	b[4] = kindNews
	q.mu.Lock()
	q.tail.news = append(q.tail.news, *n)
	q.mu.Unlock()
	return true
}

// commit shows the consumer all that was put.
func (q *queue) commit() {
	if q.tail.committed == q.used {
		return
	}
	q.mu.Lock()
	q.tail.committed = q.used
	q.mu.Unlock()
	q.signal()
}

func (q *queue) close() {
	q.mu.Lock()
	q.tail.committed, q.closed = q.used, true
	q.mu.Unlock()
	q.signal()
}

func (q *queue) signal() {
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
func (q *queue) consume(onFrame func(*packet.Frame), onNews func(*news)) queueState {
	c := q.head
	q.mu.Lock()
	records, allNews, next, closed := c.buf[q.read:c.committed], c.news, c.next, q.closed
	q.mu.Unlock()
	q.read += len(records)
	var f packet.Frame
	for len(records) > 0 {
		b := records[:le.Uint32(records)]
		records = records[len(b):]
		if b[4] == kindNews {
			onNews(&allNews[q.newsRead])
			q.newsRead++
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
	q.charge(-len(c.buf))
	if len(c.buf) == chunkSize {
		buffers.Put((*[chunkSize]byte)(c.buf))
	}
	if next == nil {
		return ended
	}
	q.head, q.read, q.newsRead = next, 0, 0
	return flowing
}
