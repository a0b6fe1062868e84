package flow

import "github.com/rocecap/rocecap/roce"

// A flow whose other direction is unknown waits in a queue, where the answers to it can find it without a search
// of all flows. The queue is chosen by the route and by the block of PSNs in which the unanswered ones start.
// Blocks come in several sizes, and a flow takes the smallest that is at least as long as what it has
// unanswered. So an answer need look only in its own block of each size, and in the one before.
var blockBits = [...]uint{5, 10, 15, 24}

const (
	// A queue's name has 1 + its level above the number of its block.
	levelShift = 24
	// A UC flow gets no answers, and is queued by its UDP source port.
	portLevel = len(blockBits)
	// reach is how far behind the latest request an answer is looked for.
	reach = 1 << 14
	// queueEnds is how many flows are tried at each end of a queue.
	queueEnds = 32
)

type queues struct {
	// heads holds the first flow of each circular list. Queues whose names collide share one.
	heads []ID
	// length counts the flows of each level.
	length [portLevel + 1]int
	// naks finds the unpaired flows whose last answer was a NAK.
	naks map[routePSN]ID
	// claims holds, by a hash of route and PSN, the flow whose request was last matched.
	claims [1024]ID
	// shared holds answers by the same hash: see guess.go.
	shared [1024]sharedAnswer
	fits   []fit
}

type routePSN struct{ route, psn uint32 }

func queueName(level int, block uint32) uint32 { return uint32(level+1)<<levelShift | block }

func (t *Tracker) head(route, queue uint32) *ID {
	return &t.queues.heads[spread(mix(uint64(route), uint64(queue)), len(t.queues.heads))]
}

// queueOf returns the queue that an unpaired flow belongs in, or 0 if it has nothing unanswered.
func (f *Flow) queueOf() uint32 {
	if !f.is(reliable) {
		return queueName(portLevel, uint32(f.port))
	}
	low, end := max(f.acked, f.next-reach), f.next+f.slack
	if f.acked >= end {
		return 0
	}
	if isRead(f.oldestOp) && f.oldestSize > reach*minMTU {
		low = max(f.acked, f.next-PSNMask/2)
	}
	if low <= f.floor {
		low = f.floor - shortHistory // The very first frames may be the lost ones.
	}
	level := 0
	for level < len(blockBits)-1 && end-low > 1<<blockBits[level] {
		level++
	}
	return queueName(level, Wire(low)>>blockBits[level])
}

// queueReaches reports whether an answer to the flow's latest request would find it in the queue that it is in.
func (f *Flow) queueReaches() bool {
	level := f.queue>>levelShift - 1
	return level < uint32(len(blockBits)) && Wire(f.next+f.slack-int32(f.queue<<blockBits[level])) <= 2<<blockBits[level]
}

// enqueue puts an unpaired flow in its queue. With last, it goes to the end even if it is in that queue already.
func (t *Tracker) enqueue(f *Flow, last bool) {
	queue := f.queueOf()
	if queue == f.queue && !last {
		return
	}
	if t.dequeue(f); queue == 0 {
		return
	}
	id, head := t.table.id(f), t.head(f.route, queue)
	if f.queue, f.before, f.after = queue, id, id; *head == 0 {
		*head = id
	} else {
		first := &t.table.flows[*head]
		f.before, f.after = first.before, *head
		t.table.flows[first.before].after, first.before = id, id
	}
	t.queues.length[queue>>levelShift-1]++
}

func (t *Tracker) dequeue(f *Flow) {
	if f.queue == 0 {
		return
	}
	id, head := t.table.id(f), t.head(f.route, f.queue)
	t.table.flows[f.before].after, t.table.flows[f.after].before = f.after, f.before
	if f.after == id {
		*head = 0
	} else if *head == id {
		*head = f.after
	}
	t.queues.length[f.queue>>levelShift-1]--
	f.queue = 0
}

// fit is an unpaired flow with a request, sent at a time, that an answer could be for.
type fit struct {
	flow *Flow
	time int64
	// passed is set if a much later request fits too, so that this one is probably lost.
	passed bool
}

// fits returns the queued flows that an answer of from could be for. It is valid until the next call.
func (t *Tracker) fits(from *Flow, ans *Frame) []fit {
	t.queues.fits = t.queues.fits[:0]
	for level, bits := range blockBits {
		if t.queues.length[level] == 0 {
			continue
		}
		block, before := ans.PSN>>bits, (ans.PSN-1<<bits)&PSNMask>>bits
		if t.searchQueue(from, ans, queueName(level, block)); before != block {
			t.searchQueue(from, ans, queueName(level, before))
		}
	}
	return t.queues.fits
}

// searchQueue tries the newest flows of a queue, and then the oldest.
func (t *Tracker) searchQueue(from *Flow, ans *Frame, queue uint32) {
	route, flows := t.table.back(from.route), t.table.flows
	first := *t.head(route, queue)
	if first == 0 {
		return
	}
	var newer *fit
	passed := false
	try := func(f *Flow) {
		if f.route != route || f.queue != queue {
			return
		}
		if at, ok := t.fit(f, from, ans); ok {
			passed = passed || newer != nil && waitedFarLonger(ans, at, newer.time)
			t.queues.fits = append(t.queues.fits, fit{f, at, passed})
			newer = &t.queues.fits[len(t.queues.fits)-1]
		}
	}
	id := first
	for range queueEnds {
		id = flows[id].before
		if try(&flows[id]); id == first {
			return
		}
	}
	for n, next := 0, first; n < queueEnds && next != id; n, next = n+1, flows[next].after {
		newer = nil
		try(&flows[next])
	}
}

// waitedFarLonger reports whether a request is so much older than another that the two cannot be in line for the same answers.
func waitedFarLonger(ans *Frame, older, newer int64) bool {
	return ans.Time-older >= 16*(ans.Time-newer)+jitter
}

// fit returns when f sent the request that an answer of the flow from could be for, as near as that is known.
func (t *Tracker) fit(f, from *Flow, ans *Frame) (int64, bool) {
	psn, floor := Extend(f.next, ans.PSN), f.floor
	if ans.Syndrome == roce.NAKSequence {
		floor -= shortHistory
	}
	if f == from || !f.is(started) || !f.is(reliable) || psn < floor || psn >= f.next+f.slack {
		return 0, false
	}
	s, known := t.original(f, psn)
	if e := t.Episode(f); e != nil && psn >= e.psn && e.LastTry.Frame > s.Frame {
		if e.Silent >= StallTries && ans.Time-e.LastTry.Time > quietIntervals*e.Interval+jitter {
			return 0, false // It has given up, so this is a later connection with the same PSNs.
		}
		s.Moment = e.LastTry
	}
	if known {
		wrongKind := ans.Syndrome.IsACK() && ans.Role == Answer && s.IsRead() != ans.IsReadResponse() &&
			s.Opcode.Family() != roce.FamilyNone && s.Opcode.Operation() != roce.OpAtomicWrite
		return s.Time, !wrongKind
	}
	// A sequence NAK names the very frame that is missing, and a long burst outruns the history.
	if d := t.detailOf(f); d != nil && d.allowance == &t.details.early {
		oldest := d.history.at(d.history.oldest)
		return oldest.Time, ans.Syndrome == roce.NAKSequence || psn < oldest.psn && psn > oldest.psn-longestHistory
	}
	if f.oldestPSN >= f.acked {
		return f.oldest.time(), true
	}
	return f.last.time(), true
}
