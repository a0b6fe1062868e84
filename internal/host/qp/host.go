package qp

import (
	"cmp"
	"iter"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rocecap/rocecap/packet"
)

const (
	// lateFrames is how long after its end a QP may still be needed to explain a frame.
	lateFrames = 10 * time.Second
	// maxChanges bounds the changes that wait in a Host.
	maxChanges = 1 << 18
	// AllDevices stands for the name of every device.
	AllDevices = ""
)

// Host is the QPs of some devices of a live host, and the changes to them that its user has not yet taken.
// Its zero value is empty until the journal follows it. Any goroutine may use it.
type Host struct {
	inventory  atomic.Pointer[Inventory]
	hasChanges atomic.Bool
	signal     sync.Once
	changed    chan struct{}

	// The inventory's mutex guards the rest.
	// devices are all that it has ever followed, and followed those that it does, once for each Attach.
	devices, followed []string
	changes           []*Entry
	waiting           map[*Entry]bool
	omitted           uint64
}

// Attach adds devices to those that a Host shows, and has it collect their changes until detach is called.
func (v *Inventory) Attach(h *Host, devices []string) (detach func()) {
	v.mu.Lock()
	defer v.mu.Unlock()
	h.inventory.Store(v)
	h.devices = slices.Compact(slices.Sorted(slices.Values(slices.Concat(h.devices, devices))))
	v.hosts[h]++
	h.followed = append(h.followed, devices...)
	return sync.OnceFunc(func() {
		v.mu.Lock()
		defer v.mu.Unlock()
		for _, device := range devices {
			i := slices.Index(h.followed, device)
			h.followed = slices.Delete(h.followed, i, i+1)
		}
		if v.hosts[h]--; v.hosts[h] == 0 {
			delete(v.hosts, h)
		}
	})
}

func (h *Host) shows(e *Entry) bool {
	return len(h.devices) > 0 && (h.devices[0] == AllDevices || slices.Contains(h.devices, e.port().device))
}

// locked calls do with the mutex held, unless the Host has never been attached.
func (h *Host) locked(do func(*Inventory)) {
	if v := h.inventory.Load(); v != nil {
		v.mu.Lock()
		defer v.mu.Unlock()
		do(v)
	}
}

func (h *Host) note(e *Entry) {
	switch {
	case !h.shows(e) || h.waiting[e]:
		return
	case len(h.changes) == maxChanges:
		h.omitted++
		return
	case h.waiting == nil:
		h.waiting = map[*Entry]bool{}
	}
	h.changes, h.waiting[e] = append(h.changes, e), true
	if !h.hasChanges.Swap(true) {
		select {
		case h.wake() <- struct{}{}:
		default:
		}
	}
}

func (h *Host) wake() chan struct{} {
	h.signal.Do(func() { h.changed = make(chan struct{}, 1) })
	return h.changed
}

// Changed is for the one goroutine that calls Changes, to sleep until there may be some.
func (h *Host) Changed() <-chan struct{} { return h.wake() }

// Changes returns the QPs that have appeared, changed or gone since the last call. It costs nothing if there are none.
func (h *Host) Changes() []packet.QP {
	if !h.hasChanges.Load() {
		return nil
	}
	var entries []Entry
	h.locked(func(*Inventory) {
		entries = make([]Entry, len(h.changes))
		for i, e := range h.changes {
			entries[i] = *e
		}
		h.changes, h.waiting = nil, nil
		h.hasChanges.Store(false)
	})
	return unpack(entries)
}

// Omitted counts the changes that were left out, because too many waited.
func (h *Host) Omitted() (n uint64) {
	h.locked(func(*Inventory) { n = h.omitted })
	return n
}

// unpack is the slow part of reading, so it works on copies and without the mutex.
func unpack(entries []Entry) []packet.QP {
	qps := slices.Grow([]packet.QP(nil), len(entries))
	for i := range entries {
		qps = append(qps, entries[i].QP())
	}
	return qps
}

// goneSince copies the entries that had not gone before a time, and reports whether none of those was forgotten.
func (h *Host) goneSince(from int64) (entries []Entry, complete bool) {
	complete = true
	h.locked(func(v *Inventory) {
		for e := range v.table.All() {
			if e.Gone >= from && h.shows(e) {
				entries = append(entries, *e)
			}
		}
		complete = v.table.forgotten == 0 || v.table.forgottenUntil < from
	})
	return entries, complete
}

// Alive returns the QPs that exist, in order of device, port and number.
func (h *Host) Alive() []packet.QP { return h.sorted(Alive) }

// Current is Alive with the QPs that went a moment ago, each ahead of any later QP of its number.
func (h *Host) Current() []packet.QP { return h.sorted(time.Now().Add(-Linger).UnixNano()) }

func (h *Host) sorted(from int64) []packet.QP {
	entries, _ := h.goneSince(from)
	slices.SortFunc(entries, func(a, b Entry) int {
		p, q := a.port(), b.port()
		return cmp.Or(cmp.Compare(p.device, q.device), cmp.Compare(p.number, q.number), cmp.Compare(a.LQPN, b.LQPN), cmp.Compare(a.place, b.place))
	})
	return unpack(entries)
}

// Since returns the QPs that frames from that time on may belong to, oldest first.
// It also reports whether that is all of them, or some were forgotten for want of room.
func (h *Host) Since(from time.Time) (qps []packet.QP, complete bool) {
	entries, complete := h.goneSince(nanoseconds(from) - int64(lateFrames))
	return unpack(entries), complete
}

// Existing yields the QPs that have existed at any time since then, oldest first.
func (h *Host) Existing(since time.Time) iter.Seq[packet.QP] {
	entries, _ := h.goneSince(nanoseconds(since))
	return func(yield func(packet.QP) bool) {
		for i := range entries {
			if !yield(entries[i].QP()) {
				return
			}
		}
	}
}

// Working reports whether a port has, or lately had, a QP that does work for others than the process self.
func (h *Host) Working(device string, port, self int) (working bool) {
	from := time.Now().Add(-lateFrames).UnixNano()
	h.locked(func(v *Inventory) {
		working = slices.ContainsFunc(v.table.entries, func(e *Entry) bool {
			t := e.traits.Value()
			return e.Gone >= from && t.port.device == device && t.port.number == port && e.LQPN > 1 &&
				(e.RQPN != 0 || !t.owner.Kernel) && t.owner.PID != self
		})
	})
	return working
}

// Hurry asks for a listing as soon as the budget allows. Without the journal a QP of interest may not live long,
// and even with it, only a listing shows a QP that the hardware has put in the error state without an event.
func (h *Host) Hurry() {
	h.locked(func(v *Inventory) {
		for _, device := range h.followed {
			v.wanted[device] = true
		}
		v.wake()
	})
}

// Awaits reports whether a listing from after that time is still to come. It is for a caller of Hurry.
func (h *Host) Awaits(since time.Time) (awaits bool) {
	h.locked(func(v *Inventory) {
		awaits = slices.ContainsFunc(h.followed, func(device string) bool { return v.served[device].Before(since) })
	})
	return awaits
}
