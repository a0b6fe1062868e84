package flow

import "time"

// A stall on one path leaves the other QPs between the same two addresses working. So once a flow's timer has fired,
// what gets through between those addresses is watched for a while.

const (
	// sizeStep is how finely the sizes of frames are told apart.
	sizeStep    = 64
	mostWatches = 4096
	// watchLasts after a retry, a watch may go to another pair of ports.
	watchLasts = int64(5 * time.Second)
)

type watch struct {
	// pair indexes the pair of ports. asked is when a flow last looked here.
	pair  uint32
	asked int64
	// replayer is the last flow that sent an answered request again, at the time replayed.
	replayer ID
	replayed int64
	// sent is, by the direction of the request, by that of its data and by size, when the latest one that was answered was first
	// sent. Requests that go the other way show nothing, as their answers may be lost past the point of capture.
	sent [2][2][maxMTU/sizeStep + 1]int64
}

type watches struct {
	all  []*watch
	hand int
}

// data returns the route and the size class of the largest frame that a request needs.
func (t *Tracker) data(f *Flow, s *Sent) (route, class uint32) {
	route, size := f.route, s.Size
	if s.IsRead() {
		if route = t.table.back(route); f.mtu != 0 {
			size = min(size, uint32(f.MTU()))
		}
	}
	return route, (min(size, maxMTU) + sizeStep - 1) / sizeStep
}

// notePassed is shown each answer that acknowledges more: all PSNs below end. The flow has not taken it yet.
func (t *Tracker) notePassed(f *Flow, end int32) {
	if pair := &t.table.pairs[f.route>>1]; pair.watch != 0 && f.is(started) {
		t.watchPassed(f, pair, end)
	}
}

func (t *Tracker) watchPassed(f *Flow, pair *ports, end int32) {
	w := t.watches.all[pair.watch-1]
	if t.latest-w.asked > longestTimeout {
		pair.watch, w.pair = 0, 0
		return
	}
	if peer := t.LikelyPeer(f); peer != nil && t.Episode(peer) != nil && (!t.Episode(peer).Answered || t.Episode(peer).Replay) {
		return // The other direction of a stalled connection is no neighbour of it.
	}
	note := func(s *Sent) {
		route, class := t.data(f, s)
		// A READ's request got through as well, and any other's answer.
		sent := &w.sent[f.route&1]
		sent[route&1][class], sent[route&1^1][0] = max(sent[route&1][class], s.Time), max(sent[route&1^1][0], s.Time)
	}
	if d := t.detailOf(f); d != nil {
		for i := d.history.open; i < d.history.total && d.history.at(i).psn < end; i++ {
			note(d.history.at(i))
		}
	} else if oldest := t.oldest(f); oldest.psn < end {
		note(&oldest)
	}
}

// checkNeighbours is shown each retry that a timer sent, before the episode counts it.
func (t *Tracker) checkNeighbours(f *Flow, e *Episode) {
	if e.Answered && !e.Replay || e.Request.Frame == 0 || t.hooks.Ended == nil {
		return
	}
	w := t.watchOf(f.route >> 1)
	if w == nil {
		return
	}
	w.asked = t.latest
	if e.Replay {
		// Where answers are seen leaving, only the want of retries shows that a neighbour gets them.
		if id := t.ID(f); w.replayer != id && w.replayed >= e.Start.Time {
			e.Bypassed, e.crowded = 0, true
		}
		if w.replayer, w.replayed = t.ID(f), t.now.Time; e.crowded {
			return
		}
	}
	route, class := t.data(f, &e.Request)
	if class < EthernetPayload/sizeStep {
		class = 0
	}
	for _, sent := range w.sent[f.route&1][route&1][class:] {
		if sent > e.LastTry.Time {
			e.Bypassed++
			return
		}
	}
}

// watchOf returns the watch of a pair of ports, or nil if there is no room for one.
func (t *Tracker) watchOf(index uint32) *watch {
	ws, pair := &t.watches, &t.table.pairs[index]
	if pair.watch != 0 {
		return ws.all[pair.watch-1]
	}
	if len(ws.all) < mostWatches {
		ws.all, ws.hand = append(ws.all, new(watch)), len(ws.all)
	} else if ws.hand = (ws.hand + 1) % mostWatches; t.latest-ws.all[ws.hand].asked <= watchLasts {
		return nil
	}
	w := ws.all[ws.hand]
	if old := &t.table.pairs[w.pair]; int(old.watch) == ws.hand+1 {
		old.watch = 0
	}
	*w, pair.watch = watch{pair: index}, uint16(ws.hand+1)
	return w
}
