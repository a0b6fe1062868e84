package recorder

import (
	"errors"
	"io"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

var (
	hostA = netip.MustParseAddr("192.0.2.101")
	hostB = netip.MustParseAddr("192.0.2.102")
	hostC = netip.MustParseAddr("192.0.2.103")
)

// peer returns one of many hosts.
func peer(n int) netip.Addr { return netip.AddrFrom4([4]byte{198, 51, byte(n >> 8), byte(n)}) }

const timeout = 67 * time.Millisecond

// rig feeds a recorder with frames a microsecond apart.
type rig struct {
	*Recorder
	now      int64
	stalls   int
	iface    uint16
	noisePSN uint32
}

func newRig(t testing.TB, memory int64) *rig { return newRigWith(t, memory, 1) }

func newRigWith(t testing.TB, memory int64, workers int) *rig {
	t.Helper()
	r, err := New(memory, workers)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(r.Close)
	return &rig{Recorder: r, now: 1e18}
}

func (g *rig) pause(d time.Duration) { g.now += int64(d) }

func build(src, dst netip.Addr, op roce.Opcode, qpn, psn uint32) roce.Builder {
	return roce.Builder{Src: roce.GIDFrom(src), Dst: roce.GIDFrom(dst), Opcode: op, QPN: qpn, PSN: psn}
}

func (g *rig) feed(f *packet.Frame) {
	var p roce.Packet
	if !p.Parse(f.Data) {
		panic("not RoCE")
	}
	g.Add(f, packet.LinkEthernet, &p)
	g.stalls += len(g.Stalls(f.Time))
}

func (g *rig) add(b roce.Builder) {
	g.now += 1000
	data := b.Append(nil)
	g.feed(&packet.Frame{Data: data, Time: g.now, Length: uint32(len(data)), Filters: 1, Interface: g.iface})
}

// send sends PSNs from A's QP 17 to B's QP 18.
func (g *rig) send(first, last uint32) {
	for psn := first; psn <= last; psn++ {
		g.add(build(hostA, hostB, roce.OpSendOnly, 18, psn))
	}
}

func (g *rig) answer(psn uint32, syndrome roce.Syndrome) {
	b := build(hostB, hostA, roce.OpAck, 17, psn)
	b.AETH = roce.AETH{Syndrome: syndrome, MSN: psn + 1}
	g.add(b)
}

func (g *rig) exchange(first, last uint32) {
	for psn := first; psn <= last; psn++ {
		g.send(psn, psn)
		g.answer(psn, roce.SyndromeACK)
	}
}

func (g *rig) retry(times int, first, last uint32) {
	for range times {
		g.pause(timeout)
		g.send(first, last)
	}
}

// noise adds frames of other flows, which take turns.
func (g *rig) noise(frames, flows, payload int) {
	b := build(hostC, hostA, roce.OpSendOnly, 0, 0)
	b.Payload = make([]byte, payload)
	f := packet.Frame{Data: b.Append(nil), Filters: 1}
	f.Length = uint32(len(f.Data))
	var p roce.Packet
	p.Parse(f.Data)
	for i := range frames {
		g.now += 10
		if i%flows == 0 {
			g.noisePSN++
		}
		f.Time, p.QPN, p.PSN = g.now, uint32(1000+i%flows), g.noisePSN
		g.Add(&f, packet.LinkEthernet, &p)
	}
}

// turnOver calls add until the ring holds nothing of what it did.
func (g *rig) turnOver(add func()) {
	for since := g.now; g.Stats().Oldest <= since; {
		add()
	}
}

// drown is noise that turns the ring over.
func (g *rig) drown(flows, payload int) { g.turnOver(func() { g.noise(10*flows, flows, payload) }) }

// drain reads a snapshot to its end, and closes it.
func drain(t testing.TB, s *Snapshot, each func(*packet.Batch)) {
	defer s.Close()
	var batch packet.Batch
	for {
		if err := s.Read(&batch); err != nil {
			if !errors.Is(err, io.EOF) {
				t.Error(err)
			}
			return
		}
		each(&batch)
	}
}

// held returns the PSNs of the frames to a QPN in a snapshot from the given time.
func (g *rig) held(t *testing.T, from int64, qpn uint32) (psns []uint32) {
	s := g.Snapshot(from)
	s.End()
	drain(t, s, func(b *packet.Batch) {
		for _, f := range b.Frames {
			var p roce.Packet
			if p.Parse(f.Data) && p.QPN == qpn {
				psns = append(psns, p.PSN)
			}
		}
	})
	return psns
}

func count(psns []uint32, psn uint32) int {
	return len(slices.DeleteFunc(slices.Clone(psns), func(p uint32) bool { return p != psn }))
}

// crowd is healthy connections that take turns, each with a request and its ACK.
type crowd struct {
	g                 *rig
	frames            [2]packet.Frame
	parsed            [2]roce.Packet
	connections, turn int
}

func (g *rig) newCrowd(connections int) *crowd {
	c := &crowd{g: g, connections: connections}
	for i, b := range []roce.Builder{build(hostC, hostA, roce.OpSendOnly, 0, 0), build(hostA, hostC, roce.OpAck, 0, 0)} {
		b.Payload = make([]byte, 64) // so that the ring turns over sooner
		data := b.Append(nil)
		c.frames[i] = packet.Frame{Data: data, Length: uint32(len(data)), Filters: 1}
		c.parsed[i].Parse(data)
	}
	return c
}

// exchange changes only the parsed packets, for speed, so the frames' bytes are of no use.
func (c *crowd) exchange(times int) {
	for range times {
		n, round := uint32(c.turn%c.connections), uint32(c.turn/c.connections)
		c.turn++
		for i := range c.frames {
			c.g.now += 20
			c.frames[i].Time, c.parsed[i].QPN, c.parsed[i].PSN = c.g.now, 1<<20+2*n+uint32(i), (n*0x9e3779+round)&(1<<24-1)
			c.g.Add(&c.frames[i], packet.LinkEthernet, &c.parsed[i])
		}
	}
}

// laps returns how often the first shard's ring has been filled.
func (g *rig) laps() uint64 {
	ring := &g.stillShards()[0].ring
	return ring.head/uint64(len(ring.bytes)) - 1
}
