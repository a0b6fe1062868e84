package analyze

import (
	"encoding/binary"
	"slices"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

func TestForeignFilterIsNotReadAsOurs(t *testing.T) {
	s := newScript(t)
	s.info.Interfaces = []capfile.Interface{{Filter: "qpn 0x12"}}
	s.send(0, 64)
	s.tries(1, 64, 7)
	expect(t, s.finish(), "error stall 1")
}

func TestStallAfterManyLossesIsPlotted(t *testing.T) {
	const stalled = 5000
	s := newScript(t)
	for psn := range uint32(stalled) {
		s.send(psn, 64)
		if psn%5 == 4 {
			s.tries(psn, 64, 1)
		}
		s.answer(psn, psn+1, roce.SyndromeACK)
	}
	s.tries(stalled, 64, 7)
	d := s.finish().Connections[0].Directions[0]
	if n := len(d.Marks); n > 256 || d.Marks[0].PSN != 4 || d.Marks[n-6].PSN != stalled {
		t.Errorf("%d marks, from %v to %v", n, d.Marks[0], d.Marks[n-6:])
	}
	for psn := int64(stalled - 8); psn <= stalled; psn++ {
		if !slices.ContainsFunc(d.Points, func(p conn.Point) bool { return p.PSN == psn }) {
			t.Errorf("no point for PSN %d", psn)
		}
	}
}

func TestGapsAroundAStallAddNothing(t *testing.T) {
	s := newScript(t)
	gap := func() {
		from := s.record.Time + 1
		s.wait(time.Second)
		s.record.Gaps = []packet.Gap{{From: from, To: s.record.Time, Reason: "overwritten"}}
		s.info.Gaps = append(s.info.Gaps, s.record.Gaps...)
	}
	s.exchange(0, 5)
	gap()
	s.send(900, 64)
	s.answer(900, 901, roce.SyndromeACK)
	s.tries(901, 64, 3)
	gap()
	s.tries(901, 64, 3)
	gap()
	s.qpA, s.qpB = 0x21, 0x22
	s.exchange(7000, 5)
	expect(t, s.finish(), "error stall 901, info capture-gap, info capture-gap 5")
}

func TestInfiniBandIsFollowedByLID(t *testing.T) {
	s := newScript(t)
	r := capfile.Record{Link: 247} // bare InfiniBand
	put := func(from, to uint16, op roce.Opcode, qpn, psn uint32) {
		// The LRH, the BTH, and four bytes of payload or AETH. The CRCs are not captured.
		data := make([]byte, 8+12+4)
		data[1], data[5], data[8] = 2, byte(len(data)/4+1), byte(op)
		binary.BigEndian.PutUint16(data[2:], to)
		binary.BigEndian.PutUint16(data[6:], from)
		binary.BigEndian.PutUint32(data[12:], qpn)
		binary.BigEndian.PutUint32(data[16:], psn)
		r.Data, r.Length, r.Number, r.Time = data, uint32(len(data)+6), r.Number+1, r.Time+int64(10*time.Millisecond)
		var p roce.Packet
		if !p.ParseWrapped(r.Link, data) {
			t.Fatalf("% x is not InfiniBand", data)
		}
		s.analyzer.Add(&r, &p)
	}
	// Two senders use the same QPNs and PSNs, so only their LIDs keep them apart.
	for psn := range uint32(5) {
		for _, lid := range []uint16{5, 6} {
			put(lid, 9, roce.OpSendOnly, 0x12, psn)
			put(9, lid, roce.OpAck, 0x11, psn)
		}
	}
	for range 7 {
		put(6, 9, roce.OpSendOnly, 0x12, 5)
	}
	result := s.finish()
	expect(t, result, "error stall 5")
	if f := result.Findings[0]; len(result.Connections) != 2 || f.Src.String() != "LID 6" || f.Dst.String() != "LID 9" {
		t.Errorf("%d connections, and %v", len(result.Connections), f)
	}
}
