package flow

import (
	"unsafe"

	"github.com/rocecap/rocecap/internal/flow/offheap"
)

// memory hands out the arrays of a Tracker from one mapping. Without a mapping it only adds up their sizes.
type memory struct {
	bytes []byte
	used  int
}

func carve[T Flow | ID | ports | uint32 | sighting](m *memory, n int) []T {
	at := m.used
	m.used += (n*int(unsafe.Sizeof(*new(T))) + 63) &^ 63
	if m.bytes == nil {
		return nil
	}
	return offheap.As[T](m.bytes[at:m.used])[:n]
}

func (t *Tracker) layOut(m *memory) {
	t.table = newTable(m, t.limits.Flows)
	t.queues.heads = carve[ID](m, t.limits.Flows/2+1)
	t.recent = newRecentFrames(m, t.limits.Flows)
}

// Size returns the bytes that a Tracker with these limits reserves. Details and handshakes come on top, from the heap.
func (l Limits) Size() int {
	var m memory
	(&Tracker{limits: l}).layOut(&m)
	return m.used
}
