package flow

import (
	"fmt"
	"time"

	"github.com/rocecap/rocecap/internal/flow/offheap"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// clockStep is the furthest that time runs backwards between the queues of one NIC. More is a jump of the clock.
const clockStep = int64(2 * time.Millisecond)

// Limits bound a Tracker's memory.
type Limits struct {
	// Flows is how many are followed at a time: two for a connection. It must be at least 4.
	Flows int
	// Troubled is how many flows may have a detail because something irregular befell them.
	Troubled int
	// Timed is how many of the first flows keep a history of their requests, which gives their latency.
	// As many again get one by being busy.
	Timed int
	// Handshakes is how many CM exchanges are remembered.
	Handshakes int
	// HugePages makes a large table faster, and a nearly empty one take several MiB more.
	HugePages bool
}

// Forgotten counts what a Tracker had no room for.
type Forgotten struct {
	// Active and Idle count the connections that were evicted before CM closed them. An idle
	// one had been silent for longer than any retry takes, so no stall can have been missed on it.
	Active, Idle uint64
	// Troubled counts the flows whose retries could not be followed.
	Troubled uint64
	// Handshakes counts the CM exchanges that were dropped before their outcome.
	Handshakes uint64
}

// Add adds the counts of another Tracker.
func (f *Forgotten) Add(o Forgotten) {
	*f = Forgotten{f.Active + o.Active, f.Idle + o.Idle, f.Troubled + o.Troubled, f.Handshakes + o.Handshakes}
}

// Input is a frame with what its source knows of it.
type Input struct {
	*packet.Frame
	Link packet.LinkType
	// Number is the frame's number in its file, or 0 for the one after the last.
	Number uint64
	// Context marks a CM message from before the capture, or from outside its filter.
	Context bool
	// Untimed marks a frame whose time says nothing.
	Untimed bool
	// Corrupt marks a frame whose ICRC is known to be wrong.
	Corrupt bool
}

// Step is what one frame did.
type Step struct {
	Frame
	// Flow is nil for a frame that is not RoCE, and for a management datagram. ID is its ID.
	Flow *Flow
	ID   ID
	// Copy is set if the stream already had this very frame, from a mirror or another point of capture.
	// Exact is set too if that had the same time, as when files that overlap are merged.
	Copy, Exact bool
	// Service is the one that a CM reject refuses, if its REQ was seen.
	Service roce.ServiceID
	// Fresh is set the first time that the PSN of a request or a READ response is seen, and for a datagram.
	Fresh bool
	// Skips is set on a fresh frame that leaves a hole before it. Before is the time of the flow's frame before this one.
	Skips  bool
	Before int64
	// Breaks is set on a fresh request that does not follow on the last fresh one.
	Breaks bool
	// Repeats is set on a retransmission of the PSN that the flow's episode is about.
	Repeats bool
	// Behind is set on an answer whose PSN is no higher than that of an earlier one.
	Behind bool
	// Retransmitted and Reordered are what the frame adds to those counts. A late frame moves from the
	// second to the first when what follows shows that it was sent again.
	Retransmitted, Reordered int32
}

// Tracker follows the connections of one stream of frames. It belongs to one goroutine.
type Tracker struct {
	limits Limits
	hooks  Hooks
	memory []byte

	table      table
	queues     queues
	recent     recentFrames
	details    details
	handshakes handshakes
	// replaying are the paired flows that last went back to their very first PSN.
	replaying    []ID
	hand         ID
	searchBudget int
	forgotten    Forgotten
	watches      watches
	sampling     sampling
	dc           *dcRequests

	step Step
	// upcoming is what Prefetch returns.
	upcoming [PrefetchGroup]Upcoming
	// held and retried are passed to hooks. As local variables they would be allocated each time.
	held         Frame
	retried      Sent
	now          Moment
	latest, skew int64
	jumps        uint64
	untimed      bool
	// sendsItself is set once the capturing host has sent a frame.
	sendsItself bool
	// lastLoss is the latest frame before which the source lost some.
	lastLoss uint64
}

// NewTracker returns a Tracker, which must be released.
func NewTracker(limits Limits, hooks Hooks) (*Tracker, error) {
	bytes, err := offheap.Reserve(limits.Size())
	if err != nil {
		return nil, fmt.Errorf("cannot reserve %d bytes to follow connections: %w", limits.Size(), err)
	}
	if limits.HugePages {
		offheap.UseHugePages(bytes)
	}
	t := &Tracker{limits: limits, hooks: hooks, memory: bytes, details: newDetails(limits), handshakes: newHandshakes(), searchBudget: limits.Flows}
	t.layOut(&memory{bytes: bytes})
	return t, nil
}

// Mapping returns the Tracker's memory outside the Go heap, for a caller that says where its pages come from.
func (t *Tracker) Mapping() []byte { return t.memory }

// Release frees the Tracker's memory. Afterwards no flow may be touched, and only Forgotten and Release called.
func (t *Tracker) Release() {
	if t.memory != nil {
		offheap.Release(t.memory)
		*t = Tracker{forgotten: t.forgotten}
	}
}

// Forgotten returns what the Tracker has had no room for so far.
func (t *Tracker) Forgotten() Forgotten { return t.forgotten }

// Now returns the moment of the last frame.
func (t *Tracker) Now() Moment { return t.now }

// Latest returns the latest time that the stream has reached.
func (t *Tracker) Latest() int64 { return t.latest }

// WallTime takes the jumps of the clock out of the time of a recent Moment again.
func (t *Tracker) WallTime(at int64) int64 { return at - t.skew }

// Jumps counts the times that the clock jumped back.
func (t *Tracker) Jumps() uint64 { return t.jumps }

// SendsItself tells that the capturing host sends frames, for a Tracker that gets only some of them.
func (t *Tracker) SendsItself() { t.sendsItself = true }

// AddGap tells that the source may have lost frames before the next one.
func (t *Tracker) AddGap() { t.lastLoss = t.now.Frame + 1 }

// Add takes the next frame. p is nil if it is not RoCE. The Step is valid until the next call.
func (t *Tracker) Add(in Input, p *roce.Packet) *Step {
	t.tick(in.Time, in.Number)
	if t.untimed = in.Untimed; in.Dropped != 0 {
		t.lastLoss = t.now.Frame
	}
	s := &t.step
	*s = Step{}
	if p == nil {
		return s
	}
	s.read(p, t.now)
	s.corrupt = in.Corrupt
	var key Key
	key.read(p)
	hash := key.Hash()
	var seen observed
	seen.read(&in, p, &s.Frame, hash)
	if s.ipID = seen.ipID; p.QPN <= 1 && p.Opcode.HasDETH() {
		if s.Copy = t.isManagementCopy(&seen, p); !s.Copy {
			t.management(key.Route, p, seen.place, in.Context)
		}
		return s
	}

	f := t.table.find(&key, hash)
	if f == nil {
		f = t.open(&key)
	}
	trusted := true
	if in.Corrupt || !t.isInOrder(f, &s.Frame) {
		if s.Copy = t.isCopy(f, &seen, &s.Frame, in.Corrupt); s.Copy {
			s.Flow, s.ID = f, t.table.id(f)
			return s
		}
		// A corrupt PSN must not steer the sequence, unless the whole capture was rewritten.
		trusted = !in.Corrupt || !f.is(intact) || t.expects(f, &s.Frame) || t.repeatsUnanswered(f, &s.Frame)
		if trusted && t.isReused(f, &s.Frame, seen.port) {
			t.close(f, Reused)
			f = t.open(&key)
		}
	}
	s.Flow, s.ID = f, t.table.id(f)
	t.count(f, &seen, &in)
	if !trusted {
		return s
	}
	switch s.Role {
	case Request:
		t.request(f, s)
	case Answer:
		t.answer(f, s)
	case Datagram:
		s.Fresh = true
		f.raiseTop(s.PSN)
	case Other:
		if s.Opcode.IsDC() {
			t.dynamic(f, &s.Frame)
		}
	case CNP:
	}
	return s
}

// isInOrder reports whether a frame is the flow's next request, or a new answer to one in flight.
// Nearly every frame is, and it can be neither a copy nor the start of another connection.
func (t *Tracker) isInOrder(f *Flow, fr *Frame) bool {
	if fr.Role == Request {
		return fr.PSN == Wire(f.next)
	}
	to := &t.table.flows[f.peer]
	return fr.Role == Answer && f.paired != Unpaired && Distance(f.top, fr.PSN) > 0 && Wire(int32(fr.PSN)-to.acked) < uint32(max(to.next-to.acked, 0))
}

func (t *Tracker) tick(wall int64, number uint64) {
	at := wall + t.skew
	switch {
	case at > t.latest || t.now.Frame == 0:
		t.latest = at
	case t.latest-at > clockStep:
		t.skew += t.latest - at
		t.jumps++
		at = t.latest
	}
	t.now = Moment{at, max(number, t.now.Frame+1)}
}

// open begins to follow a flow that CM did not announce.
func (t *Tracker) open(key *Key) *Flow {
	t.makeRoom()
	f := t.table.add(key)
	f.first, f.last = stampOf(t.now), stampOf(t.now)
	t.details.offer(f, t.table.id(f), &t.details.early)
	if key.Source != 0 {
		if other := t.Find(Key{key.Reverse(), key.Source - 1, key.QPN + 1}); other != nil && other != f {
			t.pair(other, f, ByDETH)
		}
	}
	return f
}

// count notes a frame in its flow.
func (t *Tracker) count(f *Flow, seen *observed, in *Input) {
	fr := &t.step.Frame
	if f.frames == 0 {
		t.firstFrame(f, in.Direction)
	} else if seen.ipID != f.ipID {
		f.flags |= countsIDs
	}
	if seen.place != f.place && f.frames != 0 {
		f.flags |= moved
	}
	t.recent.add(seen, fr.Time, f.frames)
	t.step.Before = f.last.time()
	f.last, f.port, f.ipID, f.place = stampOf(fr.Moment), seen.port, seen.ipID, seen.place
	if f.frames++; f.frames == BusyFrames {
		t.offerHistory(f)
	}
	if !in.Corrupt {
		f.flags |= intact
	}
	if fr.Role == CNP || fr.Role == Other {
		return
	}
	if !f.is(typed) {
		t.bothEnds(f, func(end *Flow) { end.setTransport(fr.Opcode.Transport()) })
	}
	if !f.is(segments) && fr.fillsMTU() && !in.Corrupt {
		t.learnMTU(f, fr)
	}
}

func (t *Tracker) firstFrame(f *Flow, direction packet.Direction) {
	if f.first == (stamp{}) {
		f.first = stampOf(t.now)
	}
	switch direction {
	case packet.DirectionIn:
		f.flags |= inbound
	case packet.DirectionOut:
		f.flags, t.sendsItself = f.flags|outbound, true
	default:
	}
	if f.paired == ByCM {
		t.handshakes.confirm(t.ID(t.firstEnd(f)))
	}
}

func (t *Tracker) bothEnds(f *Flow, do func(*Flow)) {
	do(f)
	if peer := t.Peer(f); peer != nil {
		do(peer)
	}
}

func (t *Tracker) firstEnd(f *Flow) *Flow {
	if f.is(secondEnd) {
		return t.Peer(f)
	}
	return f
}
