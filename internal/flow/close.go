package flow

import "cmp"

// evictionSample is how many flows are compared to find one to evict. Each eviction that loses nothing allows searchCredit more.
const evictionSample, searchCredit = 8, 64

// Finish pairs what is unpaired on the best evidence there is, and closes every connection. No frame may follow.
// end is the wall-clock time at which the capture stopped, or 0. As in Wait, silence until then shows that a sender gave up.
func (t *Tracker) Finish(end int64) {
	if end != 0 {
		t.latest = max(t.latest, end+t.skew)
	}
	t.PairTheRest()
	t.markUnmatched()
	for _, h := range t.handshakes.order {
		t.endHandshake(h)
	}
	for f := range t.All() {
		t.close(f, Finished)
	}
}

// Drop closes the connection of a flow.
func (t *Tracker) Drop(f *Flow) { t.close(f, Dropped) }

// close passes judgement on the connection of a flow, and removes it.
func (t *Tracker) close(f *Flow, why Closure) {
	if other := t.candidate(f); other != nil && (why == Evicted || !f.is(contested) && !other.is(contested)) {
		t.pair(f, other, ByPSN)
	}
	f = t.firstEnd(f)
	if f.paired == Unpaired {
		t.releaseHeld(f)
	}
	t.bothEnds(f, func(end *Flow) {
		t.noteSilence(end)
		t.judgeDetail(end, true)
		if beyond := end.acked - end.next - end.slack; beyond > 0 && end.is(started) && end.is(heard) && !end.is(broken) {
			t.missing(end, uint64(beyond), nil)
		}
	})
	t.handshakes.close(t.table.id(f))
	if t.hooks.Closed != nil {
		t.hooks.Closed(f, why)
	}
	t.bothEnds(f, t.freeDetail)
	if peer := t.Peer(f); peer != nil {
		t.table.remove(peer)
	}
	t.dequeue(f)
	t.table.remove(f)
}

// makeRoom evicts connections until there is room for one more.
func (t *Tracker) makeRoom() {
	for !t.table.hasRoom() {
		var victim *Flow
		var lowest, oldest int64
		// Old connections lie together in the table, so a sample may miss the idle ones. Each that is found pays for a longer search.
		for n := 0; n < evictionSample || lowest > worthIdle && t.searchBudget > 0; {
			t.hand = t.hand%t.table.top + 1
			f := &t.table.flows[t.hand]
			if !f.is(inUse) {
				continue
			}
			if n++; n > evictionSample {
				t.searchBudget--
			}
			if worth, last := t.worth(f); victim == nil || worth < lowest || worth == lowest && last < oldest {
				victim, lowest, oldest = f, worth, last
			}
		}
		if lowest <= worthIdle {
			t.searchBudget = min(t.searchBudget+searchCredit, t.limits.Flows)
		}
		switch lowest {
		case worthNothing:
		case worthIdle:
			t.forgotten.Idle++
		default:
			t.forgotten.Active++
		}
		t.close(victim, Evicted)
	}
}

// The worth of a connection orders it for eviction. One that awaits an answer may be about to stall.
const (
	worthNothing = iota
	worthIdle
	worthHealthy
	worthAwaiting
	worthTroubled
)

// worth returns what the connection of a flow is worth, and the time of its last frame.
func (t *Tracker) worth(f *Flow) (worth, last int64) {
	peer := cmp.Or(t.LikelyPeer(f), f)
	last = max(f.last.time(), peer.last.time())
	switch {
	case t.Troubled(f) || t.Troubled(peer):
		return worthTroubled, last
	case f.is(disconnected):
		return worthNothing, last
	case t.latest-last > longestTimeout:
		return worthIdle, last
	case f.Outstanding() || peer.Outstanding():
		return worthAwaiting, last
	default:
		return worthHealthy, last
	}
}

func (t *Tracker) missing(f *Flow, count uint64, first *uint32) {
	if count != 0 && t.hooks.Missing != nil {
		t.hooks.Missing(f, count, first)
	}
}
