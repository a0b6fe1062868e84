package rcsim

import (
	"math/rand/v2"
	"time"

	"github.com/rocecap/rocecap/internal/testing/ibframe"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// tap is the capture at one side.
type tap struct {
	side     Side
	random   *rand.Rand
	captured func(Side, *packet.Frame)
	// blind is how many more frames it will miss, and missed how many it has since the last that it kept.
	blind  int
	missed uint32
	frame  packet.Frame
	parsed roce.Packet
}

// see returns the frame's number in the view, or 0 if the capture misses it.
func (t *tap) see(c *connection, from Side, f frame) uint64 {
	if c.now < c.CaptureFrom || c.CaptureUntil > 0 && c.now > c.CaptureUntil || c.Sample > 1 && t.random.IntN(c.Sample) > 0 {
		return 0
	}
	if t.blind == 0 && t.random.Float64() < c.CaptureLoss[t.side] {
		t.blind = 1 + t.random.IntN(c.CaptureBurst)
	}
	if t.blind > 0 {
		t.blind--
		t.missed++
		c.truth.Missed[t.side]++
		return 0
	}
	if t.captured != nil {
		t.record(c, from, f)
	}
	t.missed = 0
	c.truth.Captured[t.side]++
	return c.truth.Captured[t.side]
}

func (t *tap) record(c *connection, from Side, f frame) {
	data := c.encode(t.frame.Data[:0], from, f)
	t.frame = packet.Frame{
		Data: data, Length: uint32(len(data)), Time: Start.UnixNano() + int64(c.now), Filters: 1, Direction: packet.DirectionIn,
	}
	if from == t.side {
		t.frame.Direction = packet.DirectionOut
	}
	if c.Mirror {
		t.frame.Direction = packet.DirectionUnknown
	}
	if t.side == B {
		t.frame.Time += int64(c.ClockOffset + time.Duration(float64(c.now)*c.ClockDrift))
	}
	if c.Marked {
		t.frame.Dropped = t.missed
	}
	if p := &t.parsed; c.Headers && f.cm == nil && p.ParseLink(c.link(), data) {
		t.frame.Data = data[:p.HeaderEnd()]
	}
	t.captured(t.side, &t.frame)
}

func (c *connection) encode(dst []byte, from Side, f frame) []byte {
	const address, key = 0x7f00_0000_0000, 0x1234
	sender, receiver := c.hosts[from], c.hosts[from.Other()]
	b := roce.Builder{
		SrcMAC: sender.mac(), DstMAC: receiver.mac(),
		Src: roce.GIDFrom(c.ip(sender)), Dst: roce.GIDFrom(c.ip(receiver)), SourcePort: 0xc000 | uint16(c.flows[from.Other()].QPN),
		Opcode: c.transport() | f.opcode, Flags: roce.Flags{Migrated: true, AckRequest: f.ackRequest},
		PKey: 0xffff, QPN: c.flows[from].QPN, PSN: uint32(f.psn), AETH: f.aeth,
		RETH:      roce.RETH{Address: address, RKey: key, Length: uint32(f.length)},
		AtomicETH: roce.AtomicETH{Address: address, RKey: key, SwapOrAdd: 1},
		Payload:   c.payload[:f.payload],
	}
	if c.V1 {
		b.Version = roce.V1
	}
	if c.VLAN != 0 {
		b.VLANs = []uint16{c.VLAN}
	}
	if f.cm != nil {
		b.SetCM(*f.cm)
	}
	if c.InfiniBand {
		return ibframe.ERF(ibframe.Packet(roce.LRH{SLID: uint16(sender), DLID: uint16(receiver)}, b))
	}
	return b.Append(dst)
}
