package analyze

import (
	"testing"
	"time"

	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// stream sends messages at even intervals. Every fourth one of a marked stretch has CE, and may draw a CNP.
type stream struct {
	*script
	psn          uint32
	cnps, oneWay bool
}

func (s *stream) run(messages int, every time.Duration, marked bool) *stream {
	for i := range messages {
		if s.classes[0] = dscp26; marked && i%4 == 0 {
			s.classes[0] |= 3
		}
		s.send(s.psn, 1024)
		if s.psn++; !s.oneWay {
			s.answer(s.psn-1, s.psn, roce.SyndromeACK)
		}
		if marked && i%4 == 0 && s.cnps {
			s.put(true, roce.Builder{Opcode: roce.OpCNP})
		}
		s.wait(every)
	}
	return s
}

func TestCongestion(t *testing.T) {
	const fast, slow = 50 * time.Microsecond, 200 * time.Microsecond
	bursts := func(s *script, every, rest time.Duration) {
		flow := (&stream{script: s, cnps: true}).run(8000, fast, false)
		for range 10 {
			flow.run(100, every, true).wait(rest)
		}
	}
	checkJudged(t, []judged{
		{"the rate falls", "warning congestion", "cut the throughput from 152 Mb/s to 40.1 Mb/s|100 CNPs", func(s *script) {
			(&stream{script: s, cnps: true}).run(400, fast, false).run(400, slow, true)
		}},
		{"the rate recovers", "warning congestion", "cut the throughput", func(s *script) {
			(&stream{script: s, cnps: true}).run(400, slow, true).run(400, fast, false)
		}},
		{"the rate holds", "info congestion", "as it should be", func(s *script) {
			(&stream{script: s, cnps: true}).run(400, fast, false).run(400, fast, true)
		}},
		{"the rate falls before the marks", "info congestion", "", func(s *script) {
			(&stream{script: s, cnps: true}).run(40, fast, false).run(800, slow, false).run(400, slow, true)
		}},
		{"bursts that are each marked", "info congestion", "", func(s *script) {
			for bursts, i := (&stream{script: s, cnps: true}), 0; i < 20; i++ {
				bursts.run(100, 0, false).run(8, 0, true).wait(20 * time.Millisecond)
			}
		}},
		{"the application begins to rest", "info congestion", "", func(s *script) { bursts(s, fast, 50*time.Millisecond) }},
		{"it rests briefly", "info congestion", "", func(s *script) { bursts(s, fast, 5*time.Millisecond) }},
		{"it rests, and its bursts are slower", "warning congestion", "from 152 Mb/s to 40.", func(s *script) { bursts(s, slow, 50*time.Millisecond) }},
		{"frames are paced far apart", "warning congestion", "cut the throughput", func(s *script) {
			(&stream{script: s, cnps: true}).run(4000, fast, false).run(400, 2*time.Millisecond, true)
		}},
		{"the capture lost frames", "info congestion", "", func(s *script) {
			marked := (&stream{script: s, cnps: true}).run(400, fast, false).run(200, slow, true)
			s.record.Dropped = 900
			marked.run(200, slow, true)
		}},
		{"no CNPs", "warning congestion", "DCQCN is off at the receiver|192.0.2.2", func(s *script) { (&stream{script: s}).run(800, fast, true) }},
		{"few marks", "info congestion", "does not show", func(s *script) { (&stream{script: s}).run(80, fast, true) }},
		{"one direction", "info congestion", "does not show", func(s *script) { (&stream{script: s, oneWay: true}).run(800, fast, true) }},
		{"CNPs filtered out", "info congestion", "does not show", func(s *script) {
			s.filter("dscp 26")
			(&stream{script: s}).run(800, fast, true)
		}},
		{"InfiniBand", "warning congestion", "marked FECN|had BECN set|PortXmitWait", func(s *script) {
			s.record.Link = packet.LinkInfiniBand
			for psn := range uint32(800) {
				marked := psn >= 400
				s.native(roce.LRH{SLID: 1, DLID: 2}, roce.Builder{Opcode: roce.OpSendOnly, QPN: s.qpB, PSN: psn,
					Flags: roce.Flags{AckRequest: true, FECN: marked}, Payload: make([]byte, 1024)})
				s.native(roce.LRH{SLID: 2, DLID: 1}, roce.Builder{Opcode: roce.OpAck, QPN: s.qpA, PSN: psn, Flags: roce.Flags{BECN: marked}, AETH: roce.AETH{MSN: psn + 1}})
				if marked {
					s.wait(slow)
				}
			}
		}},
	})
}

func TestCongestionLastsFromTheFirstMarkToTheLast(t *testing.T) {
	s := newScript(t)
	s.classes[1] = dscp26
	flow := (&stream{script: s, cnps: true}).run(400, time.Millisecond, false)
	from := time.Unix(0, s.record.Time)
	flow.run(401, time.Millisecond, true)
	to := time.Unix(0, s.record.Time)
	flow.run(400, time.Millisecond, false)
	r := s.finish()
	expect(t, r, "info congestion")
	if f := r.Findings[0]; f.Time.Sub(from).Abs() > time.Millisecond || f.Until.Sub(to).Abs() > 2*time.Millisecond {
		t.Errorf("it lasts from %v to %v, not from %v to %v", f.Time, f.Until, from, to)
	}
}

func (s *script) native(lrh roce.LRH, b roce.Builder) {
	r := &s.record
	r.Data = b.AppendInfiniBand(r.Data[:0], lrh)
	r.Length = uint32(len(r.Data))
	r.Number++
	s.wait(2 * time.Microsecond)
	var p roce.Packet
	r.Parse(&p)
	s.analyzer.Add(r, &p)
}
