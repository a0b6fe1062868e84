package source

import (
	"time"

	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/host/qp"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

const (
	// seekAgain is how long a number is not asked for again, whatever the answer was.
	seekAgain = 30 * time.Second
	// blindSpan is how long a gap lasts from a frame of an unknown QP. It is written at once, as the capture may end.
	blindSpan = int64(250 * time.Millisecond)
	// mostPlaced bounds the QPs and the flows that blindness remembers. Past it, there are only more gaps.
	mostPlaced = 1 << 19

	multicastQPN = 1<<24 - 1
)

// hasOwner is false for the management QPs and for multicast.
func hasOwner(qpn uint32) bool { return qpn > 1 && qpn < multicastQPN }

// seeker has the journal ask for the QPs that frames show. Its zero value is ready.
type seeker struct {
	// sought has a bit for each number, in pages that are made as needed.
	sought  *[1 << 12]*[1 << 6]uint64
	since   time.Time
	numbers []uint32
}

func (s *seeker) seek(batch *packet.Batch, interfaces []packet.Interface, host *qp.Host) {
	if s.sought == nil || time.Since(s.since) > seekAgain {
		s.sought, s.since = new([1 << 12]*[1 << 6]uint64), time.Now()
	}
	var p roce.Packet
	for i := range batch.Frames {
		f := &batch.Frames[i]
		if !p.ParseWrapped(interfaces[f.Interface].Link, f.Data) {
			continue
		}
		if f.Direction != packet.DirectionOut {
			s.add(p.QPN)
		} else if deth, ok := p.DETH(); ok {
			s.add(deth.SourceQPN)
		}
	}
	if len(s.numbers) > 0 {
		host.Seek(s.numbers)
		s.numbers = s.numbers[:0]
	}
}

func (s *seeker) add(qpn uint32) {
	if !hasOwner(qpn) {
		return
	}
	page := &s.sought[qpn>>12]
	if *page == nil {
		*page = new([1 << 6]uint64)
	}
	if word, bit := &(*page)[qpn>>6&63], uint64(1)<<(qpn&63); *word&bit == 0 {
		*word |= bit
		s.numbers = append(s.numbers, qpn)
	}
}

// blindness makes gaps of the times at which the sieve rejected frames without knowing whose they were.
type blindness struct {
	// table has just the QPs that the filters have, which the journal may be ahead of.
	table  qp.Table
	placed map[flow.Key]bool
	// until has the end of each interface's last gap.
	until map[uint16]int64
}

func newBlindness(qps []packet.QP) *blindness {
	b := &blindness{table: qp.Table{Limit: mostPlaced}, placed: map[flow.Key]bool{}, until: map[uint16]int64{}}
	b.learn(qps)
	return b
}

func (b *blindness) learn(qps []packet.QP) {
	for i := range qps {
		b.table.Add(&qps[i], 0)
	}
}

// note takes a frame after it has been judged. One that stays can still tell whose the frames the other way are.
func (b *blindness) note(batch *packet.Batch, f *packet.Frame, p *roce.Packet, rejected bool) {
	key := flow.KeyOf(p)
	if !hasOwner(p.QPN) || b.placed[key] || b.place(key, f.Direction) || !rejected || f.Time < b.until[f.Interface] {
		return
	}
	b.until[f.Interface] = f.Time + blindSpan
	batch.Gaps = append(batch.Gaps, packet.Gap{From: f.Time, To: f.Time + blindSpan, Reason: "the filter did not know a QP's owner yet", Interface: f.Interface})
}

// place reports whether the local end of a flow is known.
func (b *blindness) place(key flow.Key, direction packet.Direction) bool {
	if len(b.placed) > mostPlaced {
		clear(b.placed)
	}
	in, out := direction == packet.DirectionIn, direction == packet.DirectionOut
	receiver, sender := qp.Receiver(&key), qp.Sender(&key)
	receiver.Local, receiver.Remote, sender.Local, sender.Remote = in, out, out, in
	if e := b.table.Find(receiver); e != nil {
		b.placed[key], b.placed[flow.Key{Route: key.Reverse(), QPN: e.RQPN}] = true, true
		return true
	}
	if key.Source != 0 {
		sender.QPN = new(key.Source - 1)
	}
	e := b.table.Find(sender)
	if e == nil {
		return false
	}
	// Many peers have a QP of one number, so that alone does not show which QP sends to it.
	if q := e.QP(); sender.QPN == nil && !q.PeerAddress().IsValid() {
		return false
	}
	b.placed[key] = true
	return true
}
