package latency

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

const (
	us, ms, sec = time.Microsecond, time.Millisecond, time.Second
	mtu         = 1024
	epoch       = int64(1_800_000_000 * sec)
)

// load is what a connection sends at some time. With a depth of 0 it sends nothing.
type load struct {
	depth, size int
	read        bool
	// think is the longest pause after an answer. With every, requests go out at that pace whatever becomes of them.
	think, every time.Duration
	// With signal, only every so many requests ask for an answer. With coalesce, only every so many get one.
	signal, coalesce int
	// delay is added to this connection's round trips.
	delay time.Duration
}

type (
	loads  func(at time.Duration, random *rand.Rand) load
	delays func(at time.Duration, random *rand.Rand) time.Duration
)

// model is connections between two hosts, whose frames all wait in one queue.
type model struct {
	length      time.Duration
	connections []loads
	delay       delays
	// perKiB is how long the queue takes over 1,024 bytes.
	perKiB time.Duration
	// atResponder leaves the delay out of what the capture sees.
	atResponder bool
}

type event struct {
	at          time.Duration
	peer        byte
	qpn, psn    uint32
	size        int
	op          roce.Opcode
	answer, ask bool
}

func steady(l load) loads { return func(time.Duration, *rand.Rand) load { return l } }

func switching(at time.Duration, before, after load) loads {
	return func(now time.Duration, _ *rand.Rand) load {
		if now < at {
			return before
		}
		return after
	}
}

// stepped is a delay that is high between two times, and varies by a fifth.
func stepped(low, high, from, to time.Duration) delays {
	return func(at time.Duration, random *rand.Rand) time.Duration {
		d := low
		if at >= from && at < to {
			d = high
		}
		return d + time.Duration(random.Int64N(int64(d/5)+1))
	}
}

var calm = stepped(100*us, 100*us, 0, 0)

func opOf(i, frames int, first, middle, last, only roce.Opcode) roce.Opcode {
	switch {
	case frames == 1:
		return only
	case i == 0:
		return first
	case i == frames-1:
		return last
	}
	return middle
}

func (m model) events(seed uint64) (all []event) {
	type state struct {
		due, answered time.Duration
		open          []time.Duration
		psn           uint32
		sent          int
	}
	random, states := rand.New(rand.NewPCG(seed, 1)), make([]state, len(m.connections))
	for i := range states {
		states[i].psn = uint32(i<<18) + flow.PSNMask - random.Uint32N(2000)
	}
	var free time.Duration
	for {
		n := 0
		for i := range states {
			if states[i].due < states[n].due {
				n = i
			}
		}
		c := &states[n]
		now := c.due
		if now >= m.length {
			slices.SortStableFunc(all, func(x, y event) int { return cmp.Compare(x.at, y.at) })
			return all
		}
		l := m.connections[n](now, random)
		if l.depth == 0 {
			c.due += 10 * ms
			continue
		}
		frames, delay := max(1, (l.size+mtu-1)/mtu), m.delay(now, random)+l.delay
		free = max(free, now) + m.perKiB*time.Duration(l.size+80*frames)/1024
		c.answered, c.sent = max(c.answered+us/10, free+delay), c.sent+1
		e, seen := event{at: now, peer: 2, qpn: uint32(2*n + 16), psn: c.psn, size: l.size, op: roce.OpReadRequest}, c.answered
		if m.atResponder {
			seen = max(free, now+time.Duration(random.IntN(8))*us)
			free = seen
		}
		ask := c.sent%max(l.signal, 1) == 0
		if l.read {
			all = append(all, e)
		}
		for i := range frames {
			e.psn, e.size = c.psn+uint32(i), min(mtu, l.size-i*mtu)
			if e.op, e.ask = opOf(i, frames, roce.OpWriteFirst, roce.OpWriteMiddle, roce.OpWriteLast, roce.OpWriteOnly), ask && i == frames-1; l.read {
				e.at, e.answer = seen, true
				e.op = opOf(i, frames, roce.OpReadResponseFirst, roce.OpReadResponseMiddle, roce.OpReadResponseLast, roce.OpReadResponseOnly)
			}
			all = append(all, e)
		}
		if !l.read && ask && c.sent%max(l.coalesce, 1) == 0 {
			e.at, e.answer, e.op, e.size = seen, true, roce.OpAck, 0
			all = append(all, e)
		}
		c.psn, c.due = c.psn+uint32(frames), now+max(l.every, us/10)
		for c.open = append(c.open, c.answered); len(c.open) >= l.depth; c.open = c.open[1:] {
			c.due = max(c.due, c.open[0]+time.Duration(random.Int64N(int64(l.think)+1)))
		}
	}
}

// rig is a Monitor on a Tracker that keeps no history, as the recorder's is.
type rig struct {
	*Monitor
	data []byte
}

func newRig(t testing.TB, flows int) *rig {
	t.Helper()
	tracker, err := flow.NewTracker(flow.Limits{Flows: flows, Troubled: 64, Handshakes: 64}, flow.Hooks{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(tracker.Release)
	return &rig{Monitor: NewMonitor(tracker)}
}

func host(n byte) roce.GID { return roce.GID{0: 0xfd, 15: n} }

var zeros [mtu]byte

func (g *rig) play(events ...event) {
	var p roce.Packet
	for _, e := range events {
		b := roce.Builder{Src: host(1), Dst: host(e.peer), Opcode: e.op, QPN: e.qpn, PSN: e.psn & flow.PSNMask, Flags: roce.Flags{AckRequest: e.ask}}
		if b.RETH.Length = uint32(e.size); e.op != roce.OpReadRequest {
			b.Payload = zeros[:e.size]
		}
		if e.answer {
			b.Src, b.Dst, b.QPN, b.AETH.Syndrome = b.Dst, b.Src, b.QPN+1, roce.SyndromeACK
		}
		g.data = b.Append(g.data[:0])
		p.Parse(g.data)
		f := packet.Frame{Data: g.data, Time: epoch + int64(e.at), Length: uint32(len(g.data))}
		if s := g.tracker.Add(flow.Input{Frame: &f, Link: packet.LinkEthernet}, &p); !s.Copy {
			g.Add(s, &p, f.Length)
		}
	}
}
