package latency

import (
	"cmp"
	"flag"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
	"unsafe"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

var seeds = flag.Uint64("seeds", 1, "how many runs of each model to make")

var (
	small = load{depth: 1, size: 64, think: 4 * ms}
	bulk  = load{depth: 32, size: mtu}
)

// emulated is like Soft-RoCE in an emulated guest: a quarter of the round trips wait for a CPU.
func emulated(base delays) delays {
	return func(at time.Duration, random *rand.Rand) time.Duration {
		if random.IntN(4) == 0 {
			return base(at, random) + time.Duration(float64(ms)*math.Pow(60, random.Float64()))
		}
		return base(at, random) + time.Duration(random.Int64N(int64(200*us)))
	}
}

func mixed(_ time.Duration, random *rand.Rand) load {
	return load{depth: 4, size: 1 << random.IntN(14), read: random.IntN(2) == 0, think: 4 * ms}
}

func (m model) slowdowns(t *testing.T, seed uint64) []capfile.Slowdown {
	t.Helper()
	g := newRig(t, 256)
	g.play(m.events(seed)...)
	if past := g.Past(0); !slices.ContainsFunc(past.Timeline().Peers, func(p capfile.PeerSeries) bool { return p.Latency.Total() > 0 }) {
		t.Fatal("nothing was timed")
	}
	all, _ := g.Slowdowns()
	return all
}

func TestHealthyTrafficIsNotSlow(t *testing.T) {
	with := func(l loads) model {
		return model{length: 4 * sec, connections: []loads{l}, delay: calm, perKiB: 400 * us}
	}
	beside := func(others ...loads) model {
		m := with(steady(small))
		m.connections = append(m.connections, others...)
		return m
	}
	delayed := func(length time.Duration, l load, d delays) model {
		return model{length: length, connections: []loads{steady(l)}, delay: d}
	}
	busy, slowPath := load{depth: 2, size: mtu}, load{depth: 1, size: 64, think: 4 * ms, delay: 5 * ms}
	crowd := with(steady(busy))
	crowd.connections = append(crowd.connections, slices.Repeat([]loads{switching(2*sec, load{}, busy)}, 12)...)
	thinning := with(steady(busy))
	thinning.connections = append(thinning.connections, slices.Repeat([]loads{switching(2*sec, busy, load{})}, 12)...)
	handOver := with(switching(2*sec, small, load{}))
	handOver.connections = append(handOver.connections, steady(slowPath))
	responder := delayed(4*sec, small, stepped(5*us, ms, 2*sec, 4*sec))
	responder.atResponder = true
	joining := with(steady(busy))
	joining.length = 12 * sec
	for i := range 40 {
		joining.connections = append(joining.connections, switching(3*sec+time.Duration(i)*200*ms, load{}, busy))
	}
	// Every 20 ms each connection sends once, into one queue. The first of them becomes the last.
	turns := model{length: 5 * sec, delay: stepped(us, us, 0, 0), perKiB: 50 * us}
	for i := range 60 {
		turns.connections = append(turns.connections, func(at time.Duration, _ *rand.Rand) load {
			l := load{depth: 2, size: mtu, every: 20*ms - at%(20*ms) + time.Duration(i)*us/10}
			if i == 0 && at > 2*sec {
				l.every += 10 * us
			}
			return l
		})
	}
	strays := func(at time.Duration, random *rand.Rand) load {
		return load{depth: 1, size: 64, think: 200 * ms, delay: emulated(calm)(at, random)}
	}
	for name, m := range map[string]model{
		"connections join one by one": joining,
		"a new order in each burst":   turns,
		"strays on many connections":  {length: 20 * sec, connections: slices.Repeat([]loads{strays}, 64), delay: calm},
		"jitter without a pause":      delayed(60*sec, load{depth: 1, size: 64}, emulated(calm)),
		"a short burst now and then":  delayed(12*sec, small, recurring(3*sec, 300*ms, 2*sec)),
		"a rise that stays small":     delayed(16*sec, small, func(at time.Duration, _ *rand.Rand) time.Duration { return 100*us + min(max(at-3*sec, 0), 2*sec)/10000 }),
		"a deep queue":                with(steady(bulk)),
		"a queue that gets deeper":    with(switching(2*sec, load{depth: 1, size: mtu}, bulk)),
		"a queue that gets shorter":   with(switching(2*sec, bulk, load{depth: 1, size: mtu})),
		"larger frames":               with(switching(2*sec, load{depth: 4, size: 1}, load{depth: 4, size: mtu})),
		"larger messages":             with(switching(2*sec, small, load{depth: 1, size: 32*mtu + 1, think: 4 * ms})),
		"smaller messages":            with(switching(2*sec, load{depth: 1, size: 32 * mtu}, small)),
		"larger READs":                with(switching(2*sec, load{depth: 1, size: 64, read: true, think: ms}, load{depth: 1, size: 32 * mtu, read: true})),
		"READs after WRITEs":          with(switching(2*sec, small, load{depth: 1, size: 64, read: true, delay: 2 * ms})),
		"READs among WRITEs":          with(mixed),
		"unsignalled requests":        with(switching(2*sec, small, load{depth: 64, size: 64, every: 2 * ms, signal: 16})),
		"coalesced ACKs":              with(switching(2*sec, small, load{depth: 64, size: 64, every: 2 * ms, coalesce: 16})),
		"a new bulk connection":       beside(switching(2*sec, load{}, bulk)),
		"a neighbour that gets busy":  beside(switching(2*sec, small, bulk)),
		"a neighbour that stops":      beside(switching(2*sec, bulk, load{})),
		"a new slower connection":     beside(switching(2*sec, load{}, slowPath)),
		"emulated neighbours":         {length: 60 * sec, connections: slices.Repeat([]loads{steady(load{depth: 1, size: 64, think: 100 * ms})}, 6), delay: emulated(calm)},
		"the faster one ends":         handOver,
		"more share a full link":      crowd,
		"fewer share a full link":     thinning,
		"a capture at the responder":  responder,
		"a short burst of delay":      delayed(4*sec, small, stepped(200*us, 10*ms, 2*sec, 2*sec+500*ms)),
		"one long wait":               delayed(6*sec, load{depth: 1000, size: 64, every: 2 * ms}, stepped(200*us, 2*sec, 2*sec, 2*sec+3*ms)),
		"twice the delay":             delayed(4*sec, small, stepped(ms, 2*ms, 2*sec, 4*sec)),
		"a few microseconds more":     delayed(4*sec, small, stepped(2*us, 11*us, 2*sec, 4*sec)),
		"an emulator's jitter":        delayed(120*sec, load{depth: 1, size: 64, think: 40 * ms}, emulated(calm)),
		"slow after each idle gap": {length: 60 * sec, connections: []loads{func(at time.Duration, _ *rand.Rand) load {
			l := small
			if at %= 2 * sec; at > 100*ms {
				l.depth = 0
			} else if at < 12*ms {
				l.delay = 5 * ms
			}
			return l
		}}, delay: calm},
	} {
		t.Run(name, func(t *testing.T) {
			for seed := range *seeds {
				if found := m.slowdowns(t, seed); len(found) > 0 {
					t.Errorf("seed %d: %+v", seed, found)
				}
			}
		})
	}
}

func TestSlowdownsAreFound(t *testing.T) {
	type want struct {
		from, to, usual, during time.Duration
		ended, fromStart        bool
	}
	one := func(l load) []loads { return []loads{steady(l)} }
	lab, ended := stepped(200*us, 40*ms, 2*sec, 5*sec), []want{{2 * sec, 5 * sec, 200 * us, 40 * ms, true, false}}
	fast, brief := stepped(5*us, 200*us, sec/2, sec), []want{{sec / 2, sec, 5 * us, 200 * us, true, false}}
	for name, c := range map[string]struct {
		model
		want []want
	}{
		"in the lab":            {model{length: 7 * sec, connections: one(load{depth: 1, size: 4 * mtu, think: 20 * ms}), delay: emulated(lab)}, ended},
		"on hardware":           {model{length: 3 * sec / 2, connections: one(load{depth: 1, size: 64, think: 400 * us}), delay: fast}, brief},
		"at a fixed pace":       {model{length: 7 * sec, connections: one(load{depth: 1000, size: 64, every: 2 * ms}), delay: lab}, ended},
		"with a deep queue":     {model{length: 7 * sec, connections: one(load{depth: 16, size: 64, every: ms}), delay: lab}, ended},
		"of READs":              {model{length: 7 * sec, connections: one(load{depth: 1, size: 3000, read: true, think: 4 * ms}), delay: lab}, ended},
		"of mixed requests":     {model{length: 7 * sec, connections: []loads{mixed}, delay: lab, perKiB: us}, ended},
		"with coalesced ACKs":   {model{length: 7 * sec, connections: one(load{depth: 64, size: 64, every: 2 * ms, coalesce: 8}), delay: lab}, ended},
		"of many connections":   {model{length: 7 * sec, connections: slices.Repeat(one(load{depth: 1, size: 64, think: 80 * ms}), 50), delay: lab}, ended},
		"as a connection opens": {model{length: 7 * sec, connections: []loads{steady(small), switching(3500*ms, load{}, small)}, delay: lab}, ended},
		"of rare requests": {model{length: 90 * sec, connections: one(load{depth: 1, size: 64, every: sec}), delay: stepped(200*us, 40*ms, 40*sec, 70*sec)},
			[]want{{40 * sec, 69 * sec, 200 * us, 40 * ms, true, false}}},
		"that does not end": {model{length: 4 * sec, connections: one(small), delay: lab}, []want{{2 * sec, 4 * sec, 200 * us, 40 * ms, false, false}}},
		"from the start, and again": {model{length: 9 * sec, connections: one(small), delay: func(at time.Duration, random *rand.Rand) time.Duration {
			return stepped(200*us, 40*ms, 0, 2*sec)(at%(5*sec), random)
		}}, []want{{0, 2 * sec, 200 * us, 40 * ms, true, true}, {5 * sec, 7 * sec, 200 * us, 40 * ms, true, false}}},
		"that comes slowly": {model{length: 200 * sec, connections: one(load{depth: 1, size: 64, every: 50 * ms}), delay: func(at time.Duration, _ *rand.Rand) time.Duration {
			return time.Duration(float64(100*us) * math.Pow(32, float64(at%(190*sec))/float64(190*sec)))
		}}, []want{{53 * sec, 190 * sec, 100 * us, 2 * ms, true, false}}},
		"that becomes usual": {model{length: 20 * time.Minute, connections: one(load{depth: 1, size: 64, every: 200 * ms}), delay: stepped(200*us, 40*ms, 10*sec, 18*time.Minute)},
			[]want{{10 * sec, 910 * sec, 200 * us, 40 * ms, false, false}}},
	} {
		t.Run(name, func(t *testing.T) {
			for seed := range *seeds {
				found := c.slowdowns(t, seed)
				if !slices.EqualFunc(found, c.want, func(got capfile.Slowdown, w want) bool {
					near := func(at time.Time, d time.Duration) bool {
						return at.Sub(time.Unix(0, epoch).Add(d)).Abs() < min(c.length/20, 400*ms)
					}
					like := func(got, d time.Duration) bool { return got > d*9/10 && got < 3*d }
					return near(got.From, w.from) && near(got.To, w.to) && like(got.Usual, w.usual) && like(got.During, w.during) &&
						!got.Partial && !got.Intermittent && got.Worst == 0 && got.Ended == w.ended && got.FromStart == w.fromStart && got.Route() == flow.Route{Src: flow.Addr(host(1)), Dst: flow.Addr(host(2))}
				}) {
					t.Errorf("seed %d: got %+v, want %+v", seed, found, c.want)
				}
			}
		})
	}
}

func TestAStepOfTheClockIsNotSlowAndMovesTheTimes(t *testing.T) {
	for _, step := range []time.Duration{time.Hour, -time.Hour} {
		events := model{length: 6 * sec, connections: []loads{steady(load{depth: 8, size: 64, think: 4 * ms})}, delay: stepped(ms, 40*ms, 4*sec, 6*sec)}.events(1)
		for i := range events {
			if events[i].at > sec {
				events[i].at += step
			}
		}
		g := newRig(t, 64)
		g.play(events...)
		if found, _ := g.Slowdowns(); len(found) != 1 || found[0].From.Sub(time.Unix(0, epoch).Add(4*sec+step)).Abs() > 100*ms {
			t.Errorf("after a step of %v: %+v", step, found)
		}
	}
}

// exchange is a request and its answer.
func exchange(at, latency time.Duration, peer byte, psn uint32, size int) []event {
	request := event{at: at, peer: peer, qpn: 16, psn: psn, size: size, op: roce.OpSendOnly, ask: true}
	return []event{request, {at: at + latency, peer: peer, qpn: 16, psn: psn, op: roce.OpAck, answer: true}}
}

func TestARequestThatWasSentAgainIsCountedAndNotTimed(t *testing.T) {
	g := newRig(t, 64)
	for psn := range uint32(8) {
		g.play(exchange(time.Duration(psn)*ms, 100*us, 2, psn, 0)...)
	}
	g.play(exchange(sec, 0, 2, 8, 0)[0])
	g.play(exchange(sec+67*ms, 100*us, 2, 8, 0)...)
	g.play(event{at: sec + 70*ms, peer: 2, qpn: 16, op: roce.OpCNP, answer: true})
	past := g.Past(0)
	got := past.Timeline().Peers[0]
	if got.Latency.At(0).N != uint64(100*us) || got.Latency.At(1) != packet.Exactly(0) || got.Retransmissions.At(1).N != 1 || got.CNPs.At(1).N != 1 {
		t.Errorf("got %+v", got)
	}
}

func TestTheTimelineSaysWhatItDoesNotKnow(t *testing.T) {
	g := newRig(t, 1024)
	// In the seconds 1 and 2 there are more routes than are kept. The quietest peer retries in the second of them.
	for second, peers := range []int{1, 200, 200, 0, 1, 0, 1} {
		for peer := range peers {
			at := time.Duration(second)*sec + time.Duration(peer)*ms
			if g.play(exchange(at, 10*us, byte(2+peer), uint32(second), 4*peer)...); second == 2 && peer == 0 {
				g.play(exchange(at+500*us, 10*us, 2, 2, 0)[0])
			}
		}
	}
	g.AddGap(epoch+int64(4*sec+500*ms), epoch+int64(5*sec+500*ms))
	past := g.Past(0)
	timeline := past.Timeline()
	if len(timeline.Peers) != routesShown || timeline.PeersOmitted != 400-routesShown {
		t.Fatalf("%d routes are shown, and %d are not", len(timeline.Peers), timeline.PeersOmitted)
	}
	var got []string
	for second := range timeline.Seconds {
		got = append(got, timeline.Peers[0].Bytes.At(second).String())
	}
	unknown := packet.Count{}.String()
	if want := []string{"78", unknown, "156", "0", unknown, unknown, "78"}; !slices.Equal(got, want) || timeline.Peers[1].Dst != flow.Addr(host(201)) {
		t.Errorf("the first has the bytes %v, want %v, and the next is %v", got, want, timeline.Peers[1].Route())
	}
}

func TestHistoryIsBounded(t *testing.T) {
	g := newRig(t, 4)
	for second := range uint32(3 * keptSeconds) {
		at := time.Duration(second) * sec
		g.play(exchange(at, 10*us, byte(2+second%100), second, 0)...)
		if second%3 == 0 {
			g.AddGap(epoch+int64(at), epoch+int64(at))
		}
	}
	if h := &g.history; len(h.past) > keptSeconds || len(h.blind) > keptSeconds || len(g.pairs) > 4 {
		t.Errorf("it holds %d seconds, %d gaps and %d pairs", len(h.past), len(h.blind), len(g.pairs))
	}
	// Each peer took over the number of an evicted one.
	if past := g.Past(0); past.Timeline().PeersOmitted != 200-routesShown {
		t.Errorf("%d routes are left out", past.Timeline().PeersOmitted)
	}
}

func TestConnectionsThatArePairedWronglyAreNotSlow(t *testing.T) {
	// Two connections use the same PSNs, and the second is always answered first. Later the first runs ever further ahead.
	var events []event
	for i := range 2000 {
		at, psn := time.Duration(i)*2*ms, uint32(i)
		first, second := exchange(at, 100*us, 2, psn, 0), exchange(at+10*us+time.Duration(max(i-500, 0))*20*us, 50*us, 2, psn, 0)
		second[0].qpn, second[1].qpn = 32, 32
		events = append(append(events, first...), second...)
	}
	slices.SortStableFunc(events, func(x, y event) int { return cmp.Compare(x.at, y.at) })
	g := newRig(t, 64)
	g.play(events...)
	route := flow.Route{Src: flow.Addr(host(1)), Dst: flow.Addr(host(2))}
	if peer := g.tracker.Peer(g.tracker.Find(flow.Key{Route: route, QPN: 16})); peer == nil || g.tracker.Key(peer).QPN != 33 {
		t.Fatal("they were not paired wrongly")
	}
	if found, _ := g.Slowdowns(); len(found) > 0 {
		t.Errorf("got %+v", found)
	}
}

func TestTheManualHasTheSizes(t *testing.T) {
	got := [...]uintptr{unsafe.Sizeof(baseline{}), unsafe.Sizeof(capfile.Slowdown{}), unsafe.Sizeof(traffic{})}
	if got != [...]uintptr{168, 168, 40} {
		t.Errorf("a baseline, a slowdown and a route's second take %v bytes", got)
	}
}

func TestOneSlowConnectionAmongFastOnes(t *testing.T) {
	one := func(at time.Duration, random *rand.Rand) load {
		l := small
		l.delay = stepped(0, 20*ms, 2*sec, 5*sec)(at, random)
		return l
	}
	for seed := range *seeds {
		found := model{length: 7 * sec, connections: []loads{steady(small), one, steady(small)}, delay: calm}.slowdowns(t, seed)
		if len(found) != 1 || !found[0].Partial || !found[0].Ended || (found[0].To.Sub(found[0].From)-3*sec).Abs() > 100*ms {
			t.Errorf("seed %d: %+v", seed, found)
		}
	}
}

// recurring is a delay that, from some time on, is 200 times as long for the first part of each period.
func recurring(from, part, period time.Duration) delays {
	return func(at time.Duration, random *rand.Rand) time.Duration {
		if at < from {
			return stepped(10*us, 0, 0, 0)(at, random)
		}
		return stepped(10*us, 2*ms, 0, part)((at-from)%period, random)
	}
}

func TestSlowdownsThatAreNoPlainStep(t *testing.T) {
	one := func(length time.Duration, l load, d delays) model {
		return model{length: length, connections: []loads{steady(l)}, delay: d}
	}
	badPath := func(at time.Duration, random *rand.Rand) load {
		return load{depth: 1, size: 64, think: 20 * ms, delay: stepped(0, 5*ms, 3*sec, 7*sec)(at, random)}
	}
	goodPath := steady(load{depth: 1, size: 64, think: 20 * ms})
	for name, c := range map[string]struct {
		model
		to, during            time.Duration
		intermittent, partial bool
	}{
		"a queue that fills": {one(13*sec, small, func(at time.Duration, random *rand.Rand) time.Duration {
			return stepped(10*us+max(at-3*sec, 0)/10000, 0, 0, 0)(at, random)
		}), 13 * sec, 500 * us, false, false},
		"most of each second":                  {one(13*sec, small, recurring(3*sec, 700*ms, sec)), 12700 * ms, 2 * ms, true, false},
		"most of each second, without a pause": {one(8*sec, load{depth: 1, size: 64, think: 200 * us}, recurring(3*sec, 700*ms, sec)), 7700 * ms, 2 * ms, true, false},
		"most requests": {one(12*sec, small, func(at time.Duration, random *rand.Rand) time.Duration {
			if random.IntN(10) < 3 {
				at = 0
			}
			return stepped(10*us, 5*ms, 3*sec, 9*sec)(at, random)
		}), 9 * sec, 5 * ms, true, false},
		"one path of four": {model{length: 9 * sec, connections: slices.Repeat([]loads{badPath, goodPath, goodPath, goodPath}, 4), delay: stepped(10*us, 0, 0, 0)},
			7 * sec, 5 * ms, false, true},
	} {
		t.Run(name, func(t *testing.T) {
			for seed := range *seeds {
				found := c.slowdowns(t, seed)
				if len(found) != 1 {
					t.Errorf("seed %d: %+v", seed, found)
					continue
				}
				s, start := found[0], time.Unix(0, epoch)
				if (s.From.Sub(start)-3*sec).Abs() > sec || (s.To.Sub(start)-c.to).Abs() > 400*ms || s.Usual > 25*us ||
					(s.During-c.during).Abs() > c.during/3 || s.Intermittent != c.intermittent || s.Partial != c.partial {
					t.Errorf("seed %d: %+v", seed, s)
				}
			}
		})
	}
}

func TestTheWorstStretchIsGiven(t *testing.T) {
	for seed := range *seeds {
		found := model{length: 11 * sec, connections: []loads{steady(small)}, delay: func(at time.Duration, random *rand.Rand) time.Duration {
			return max(stepped(10*us, 100*us, 2*sec, 5*sec)(at, random), stepped(0, 20*ms, 5*sec, 9*sec)(at, random))
		}}.slowdowns(t, seed)
		if len(found) != 1 || found[0].During > 150*us || (found[0].Worst-22*ms).Abs() > 3*ms || (found[0].WorstFor-4*sec).Abs() > 500*ms {
			t.Errorf("seed %d: %+v", seed, found)
		}
	}
}
