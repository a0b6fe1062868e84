package rcsim

import (
	"cmp"
	"container/heap"
	"math/rand/v2"
	"time"

	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// frameTime is the least time between two requests of a QP, or two answers.
const frameTime = 400 * time.Nanosecond

// Start is when every run begins, on A's clock.
var Start = time.Date(2025, time.March, 1, 12, 0, 0, 0, time.UTC)

// Stream simulates a run and hands over each captured frame, in time order for each side. The frame and its data are
// reused. Memory grows with the connections and the faults, not with the frames.
func Stream(config Config, captured func(Side, *packet.Frame)) *Truth {
	return simulate(config, [2]bool{true, true}, captured).truth
}

func simulate(config Config, wanted [2]bool, captured func(Side, *packet.Frame)) *network {
	n := newNetwork(config, wanted, captured)
	n.run()
	return n
}

func newNetwork(config Config, wanted [2]bool, captured func(Side, *packet.Frame)) *network {
	n := &network{Config: config.withDefaults(), truth: &Truth{Discarded: map[int]int{}}, random: rand.New(rand.NewPCG(config.Seed, 0))}
	n.payload = make([]byte, roce.MTU4096.Bytes())
	for side := A; side <= B; side++ {
		// With random numbers of their own, the captures have no effect on the traffic.
		n.taps[side] = tap{side: side, random: rand.New(rand.NewPCG(config.Seed, 1+uint64(side)))}
		if wanted[side] {
			n.taps[side].captured = captured
		}
	}
	return n
}

func (n *network) run() {
	// The other connections begin when half of the crowd has.
	begin, crowd := time.Duration(min(n.Crowd, 1))*n.Round/2, n.ofCrowd()
	for i := range n.Connections {
		n.after(begin+time.Duration(i)*n.Stagger, n.newConnection(i, &n.Config).open)
	}
	for i := range n.Crowd {
		n.after(time.Duration(i)*n.Round/time.Duration(n.Crowd), n.newConnection(n.Connections+i, crowd).open)
	}
	for len(n.events) > 0 {
		next := n.events[0]
		heap.Pop(&n.events)
		n.now = next.at
		next.happen()
	}
	n.truth.End = cmp.Or(n.CaptureUntil, n.truth.LastFrame+n.Linger)
}

type network struct {
	Config
	truth       *Truth
	random      *rand.Rand
	now         time.Duration
	events      events
	planned     uint64
	taps        [2]tap
	payload     []byte
	connections []*connection
}

func (n *network) after(delay time.Duration, happen func()) {
	n.planned++
	heap.Push(&n.events, &event{at: n.now + delay, order: n.planned, happen: happen})
}

func (n *network) chance(p float64) bool { return p > 0 && n.random.Float64() < p }

// jitter returns a time from least up to twice that.
func (n *network) jitter(least time.Duration) time.Duration {
	return least + time.Duration(n.random.Int64N(int64(least)))
}

// upTo returns a time from 0 up to most. It draws no number for 0, so that a feature which is off changes nothing.
func (n *network) upTo(most time.Duration) time.Duration {
	if most == 0 {
		return 0
	}
	return time.Duration(n.random.Int64N(int64(most)))
}

type event struct {
	at     time.Duration
	order  uint64
	happen func()
}

// events is a heap of what is yet to happen.
type events []*event

func (a events) Len() int      { return len(a) }
func (a events) Swap(i, j int) { a[i], a[j] = a[j], a[i] }
func (a events) Less(i, j int) bool {
	return a[i].at < a[j].at || a[i].at == a[j].at && a[i].order < a[j].order
}
func (a *events) Push(e any) {
	if e, ok := e.(*event); ok {
		*a = append(*a, e)
	}
}

func (a *events) Pop() any {
	last := (*a)[len(*a)-1]
	*a = (*a)[:len(*a)-1]
	return last
}
