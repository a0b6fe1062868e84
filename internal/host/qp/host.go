package qp

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/rocecap/rocecap/packet"
)

const (
	// linger is how long a QP must be missing from the listings to count as gone. A listing can leave
	// out a QP that lives on, and filters should still select a QP's last frames and its peer's retries.
	linger = 2 * time.Second
	// lateFrames is how long after its end a QP may still be needed to explain a frame.
	lateFrames = 10 * time.Second
	// spareEntries is the least room for QPs that have gone. A host with many QPs gets more.
	spareEntries = 8192
)

// Host is the table of a live host. It keeps QPs after they have gone, since recovery destroys
// a failed QP within seconds. Its zero value is empty, and any goroutine may use it.
type Host struct {
	mu       sync.Mutex
	table    Table
	current  map[name]*presence
	listings uint64
	requests
}

// name identifies a QP among those that exist at one time.
type name struct {
	device string
	port   int
	lqpn   uint32
}

// nameOf leaves out the port, which a QP gets only once it is set up. Only QPs 0 and 1 exist on every port.
func nameOf(q *packet.QP) name {
	if q.LQPN <= 1 {
		return name{q.Device, q.Port, q.LQPN}
	}
	return name{device: q.Device, lqpn: q.LQPN}
}

type presence struct {
	entry *Entry
	// listing is the number of the last listing that had the QP, and missing the time of the first that lacked it.
	listing uint64
	missing time.Time
}

// Update takes a listing of all the QPs. It returns those that have appeared or changed, and whether any has gone.
func (h *Host) Update(listing []packet.QP, now time.Time) (changed []packet.QP, gone bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.current == nil {
		h.current = map[name]*presence{}
	}
	h.listings++
	for i := range listing {
		q := &listing[i]
		p := h.current[nameOf(q)]
		if p == nil {
			p = new(presence)
			h.current[nameOf(q)] = p
			h.table.Limit = max(h.table.Limit, 2*len(h.current)+spareEntries)
		} else if p.listing == h.listings {
			continue // QPs that have no number cannot be told apart.
		}
		entry, isNew := h.table.Update(p.entry, q, now.UnixNano())
		if *p = (presence{entry: entry, listing: h.listings}); isNew {
			changed = append(changed, entry.QP())
		}
	}
	for name, p := range h.current {
		switch {
		case p.listing == h.listings:
		case p.missing.IsZero():
			p.missing = now
		case now.Sub(p.missing) >= linger:
			h.table.MarkGone(p.entry, p.missing.UnixNano())
			delete(h.current, name)
			gone = true
		}
	}
	return changed, gone
}

// Current returns the QPs that exist, or did a moment ago, in order of device, port and number.
func (h *Host) Current() []packet.QP {
	h.mu.Lock()
	qps := make([]packet.QP, 0, len(h.current))
	for e := range h.table.All() {
		if e.Gone == Alive {
			qps = append(qps, e.QP())
		}
	}
	h.mu.Unlock()
	slices.SortFunc(qps, func(a, b packet.QP) int {
		return cmp.Or(cmp.Compare(a.Device, b.Device), cmp.Compare(a.Port, b.Port), cmp.Compare(a.LQPN, b.LQPN))
	})
	return qps
}

// Since returns the QPs that frames from that time on may belong to, oldest first.
// It also reports whether that is all of them, or some were forgotten for want of room.
func (h *Host) Since(from time.Time) (qps []packet.QP, complete bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	needed := func(gone int64) bool { return !time.Unix(0, gone).Add(lateFrames).Before(from) }
	for e := range h.table.All() {
		if needed(e.Gone) {
			qps = append(qps, e.QP())
		}
	}
	return qps, h.table.forgotten == 0 || !needed(h.table.forgottenUntil)
}
