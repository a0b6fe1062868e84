package handshake

import (
	"bytes"
	"cmp"
	"slices"
	"time"

	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

const (
	// closedLifetime is how long a closed connection is kept: an NVMe host
	// disconnects seconds after a failure, before the incident is written.
	closedLifetime = 10 * time.Minute
	closedCapacity = DefaultCapacity / 4
)

// Archive holds the handshakes of open connections, and of those closed
// lately. Its methods must not run at the same time.
type Archive struct {
	open   *Memory
	closed []closedHandshake // oldest first
	// log has the messages kept, and those that have expired since it was last compacted.
	log       []entry
	compacted int // the log's length after the last compaction
	unsorted  bool
	version   uint64
	evicted   uint64
	// replayed is the time of the frame being loaded from a file, or 0.
	replayed int64
}

type entry struct {
	frame packet.Frame
	of    *handshake
}

type closedHandshake struct {
	of *handshake
	at time.Time
}

// NewArchive returns an empty archive.
func NewArchive() *Archive {
	a := &Archive{open: NewMemory(DefaultCapacity, nil)}
	a.open.archive = a
	return a
}

// Observe takes note of a CM message, which the caller has parsed into p.
func (a *Archive) Observe(f *packet.Frame, p *roce.Packet) {
	if MayBeCM(f) {
		a.open.ObserveParsed(f, p)
	}
}

// Frames returns the handshakes, and the messages that closed them, in time
// order and with Filters 0. The slice is the caller's. The frames' data is
// shared: it stays valid, and must not be written to.
func (a *Archive) Frames() []packet.Frame {
	a.expire()
	a.compact()
	if a.unsorted {
		slices.SortStableFunc(a.log, func(x, y entry) int { return cmp.Compare(x.frame.Time, y.frame.Time) })
		a.unsorted = false
	}
	frames := make([]packet.Frame, len(a.log))
	for i := range a.log {
		frames[i] = a.log[i].frame
	}
	return frames
}

// Version changes whenever the result of Frames does.
func (a *Archive) Version() uint64 {
	a.expire()
	return a.version
}

// Evicted counts the handshakes, open or closed, that were forgotten for want of room.
func (a *Archive) Evicted() uint64 { return a.evicted + a.open.evicted }

// note logs a message whose data will never change.
func (a *Archive) note(h *handshake, f packet.Frame) {
	f.Filters, f.Dropped = 0, 0
	for _, earlier := range h.frames {
		f.Time = max(f.Time, earlier.Time) // a step of the clock must not put a REP before its REQ
	}
	if len(a.log) > a.compacted+a.compacted/4+64 {
		a.expire()
		a.compact()
	}
	if n := len(a.log); n > 0 && f.Time < a.log[n-1].frame.Time {
		a.unsorted = true
	}
	a.log = append(a.log, entry{f, h})
	a.version++
}

// noteEnd keeps the message that closes a connection, so that whoever replays the frames sees it end.
func (a *Archive) noteEnd(h *handshake, f *packet.Frame) {
	if h.has(stepReply) {
		end := *f
		end.Data = bytes.Clone(f.Data)
		a.note(h, end)
	}
}

// keepClosed keeps a handshake that the memory forgets. One that had no reply is
// dropped at once, so that a storm of those cannot push out useful ones.
func (a *Archive) keepClosed(h *handshake) {
	a.version++
	if h.expired || !h.has(stepReply) {
		h.expired = true
		return
	}
	at := time.Now()
	if a.replayed != 0 && a.replayed < at.UnixNano() {
		at = time.Unix(0, a.replayed)
	}
	a.expire()
	if len(a.closed) == closedCapacity {
		a.dropOldest()
		a.evicted++
	}
	a.closed = append(a.closed, closedHandshake{h, at})
}

func (a *Archive) expire() {
	for len(a.closed) > 0 && time.Since(a.closed[0].at) > closedLifetime {
		a.dropOldest()
	}
}

func (a *Archive) dropOldest() {
	a.closed[0].of.expired = true
	a.closed[0] = closedHandshake{}
	a.closed = a.closed[1:]
	a.version++
}

func (a *Archive) compact() {
	a.log = slices.DeleteFunc(a.log, func(e entry) bool { return e.of.expired })
	a.compacted = len(a.log)
}
