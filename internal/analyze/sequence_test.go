package analyze

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// dc sends a DC request from hostA, or with the opcode of an answer one from hostB to an initiator.
func (s *script) dc(op roce.Opcode, psn uint32) {
	s.put(op == roce.OpAck, roce.Builder{Opcode: roce.DC | op, PSN: psn, Flags: roce.Flags{AckRequest: op != roce.OpAck}, Payload: make([]byte, 40)})
}

// backOff makes five exchanges, and sends the next request n times with a timer that doubles.
func (s *script) backOff(n int) {
	s.exchange(0, 5)
	for try := range n {
		s.send(5, 64)
		s.wait(150 * time.Microsecond << try)
	}
}

// runOn keeps the capture going with another connection.
func (s *script) runOn(d time.Duration) {
	s.wait(d)
	s.qpA, s.qpB = 0x71, 0x72
	s.exchange(70000, 4)
}

func TestSequences(t *testing.T) {
	for _, c := range []struct {
		name, want string
		run        func(*script)
	}{
		{"never sent again", "warning stall 5", func(s *script) { s.exchange(0, 5); s.send(5, 64); s.runOn(2 * time.Second) }},
		{"still in flight", "", func(s *script) { s.exchange(0, 5); s.send(5, 64); s.runOn(time.Second / 2) }},
		{"asked for no answer", "", func(s *script) {
			s.exchange(0, 5)
			s.put(false, roce.Builder{Opcode: roce.OpSendOnly, PSN: 5})
			s.runOn(2 * time.Second)
		}},
		{"keeps posting with no answer", "warning stall 5", func(s *script) {
			s.exchange(0, 5)
			for psn := range uint32(40) {
				s.wait(100 * time.Millisecond)
				s.send(5+psn, 64)
			}
		}},
		{"the answers leave the capture", "", func(s *script) {
			s.exchange(0, 5)
			for psn := range uint32(10_000) {
				s.wait(200 * time.Microsecond)
				s.send(5+psn, 64)
			}
		}},
		{"a long first burst, beside a neighbour that works", "warning stall 0", func(s *script) {
			for psn := range uint32(200) {
				s.send(psn, 64)
			}
			s.runOn(2 * time.Second)
		}},
		{"the first READ's response stops half-way", "warning stall 7", func(s *script) {
			s.exchange(0, 5)
			s.put(false, roce.Builder{Opcode: roce.OpReadRequest, PSN: 5, RETH: roce.RETH{Length: 8192}})
			s.put(true, roce.Builder{Opcode: roce.OpReadResponseFirst, PSN: 5, Payload: make([]byte, 1024)})
			s.put(true, roce.Builder{Opcode: roce.OpReadResponseMiddle, PSN: 6, Payload: make([]byte, 1024)})
			s.runOn(2 * time.Second)
		}},
		{"one of four with the same PSNs", "warning stall 50", func(s *script) {
			for psn := range uint32(200) {
				s.qpA, s.qpB = 0x11+psn%4, 0x21+psn%4
				s.send(psn/4, 64)
				s.answer(psn/4, psn/4+1, roce.SyndromeACK)
			}
			s.send(50, 64)
			s.runOn(2 * time.Second)
		}},
		{"answered only after it gave up", "warning retry 0", func(s *script) {
			for range 8 {
				s.wait(2 * time.Millisecond)
				s.send(0, 64)
			}
			s.wait(40 * time.Millisecond)
			for range 8 {
				s.wait(2 * time.Millisecond)
				s.answer(0, 1, roce.SyndromeACK)
			}
		}},
		{"small frames vanish with the large", "error stall 5", func(s *script) {
			s.exchange(0, 5)
			for range 7 {
				s.wait(67 * time.Millisecond)
				s.send(5, 4096)
				s.send(6, 64)
			}
		}},
		{"ACKs never advance", "warning stall 5", func(s *script) {
			s.exchange(0, 5)
			for psn := range uint32(20) {
				s.wait(100 * time.Millisecond)
				s.send(5+psn, 64)
				s.answer(4, 5, roce.SyndromeACK)
			}
		}},
		{"a backing-off timer, in mid-flight", "warning loss 5", func(s *script) { s.backOff(12) }},
		{"a backing-off timer that gives up", "error stall 5", func(s *script) {
			s.backOff(12)
			s.runOn(3 * time.Second)
		}},
		{"twelve tries that get through", "warning loss 5", func(s *script) {
			s.backOff(12)
			s.answer(5, 6, roce.SyndromeACK)
			s.send(6, 64)
			s.answer(6, 7, roce.SyndromeACK)
		}},
		{"an early timer", "info retry 5", func(s *script) {
			s.backOff(2)
			s.answer(5, 6, roce.SyndromeACK)
			s.wait(150 * time.Microsecond)
			s.answer(5, 6, roce.SyndromeACK)
		}},
		{"DC initiators with the same PSNs", "", func(s *script) {
			for range 12 {
				s.wait(67 * time.Millisecond)
				s.dc(roce.OpSendOnly, 0)
				s.dc(roce.OpAck, 0)
			}
		}},
		{"DC with its answers out of sight", "", func(s *script) {
			for round := range uint32(12) {
				s.wait(67 * time.Millisecond)
				s.dc(roce.OpSendOnly, 0)
				s.dc(roce.OpSendOnly, 1+round)
			}
		}},
		{"one DC initiator stalls among others", "error stall 9000", func(s *script) {
			for round := range uint32(8) {
				s.wait(67 * time.Millisecond)
				s.dc(roce.OpSendOnly, 9000)
				for psn := 1000 * round; psn < 1000*(round+1); psn++ {
					s.dc(roce.OpWriteOnly, psn)
					s.dc(roce.OpAck, psn)
				}
			}
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := newScript(t)
			c.run(s)
			expect(t, s.finish(), c.want)
		})
	}
}

func TestSilenceAfterANAKIsTimedFromTheNAK(t *testing.T) {
	s := newScript(t)
	s.exchange(0, 5)
	s.send(6, 64)
	s.answer(5, 5, roce.NAKSequence)
	s.runOn(2 * time.Second)
	if got := s.finish().Verdict; !strings.Contains(got, "never sent again in the 2.0 s that followed") {
		t.Errorf("the verdict is %s", got)
	}
}

func TestAFloodedFrameOfOtherHostsIsNoStall(t *testing.T) {
	for own, want := range map[string]string{"192.0.2.2": "warning stall 5", "192.0.2.9": "info stall 5"} {
		s := newScript(t)
		s.info.QPs = []packet.QP{{Device: "rxe0", Port: 1, LQPN: 1, Type: "GSI", PortGIDs: []netip.Addr{netip.MustParseAddr(own)}}}
		s.record.QPs, s.record.Direction = s.info.QPs, packet.DirectionIn
		s.send(5, 64)
		s.record.Direction = packet.DirectionUnknown
		s.runOn(2 * time.Second)
		expect(t, s.finish(), want)
	}
}

func TestFramesThatWereNotJudgedAreNotOK(t *testing.T) {
	const mrcWrite, unknown = 0xc6, 0xe5
	for judged, want := range map[uint32]string{
		0: "info: 4 frames could not be judged: 3 of MRC, and 1 with an unknown opcode, such as 0xe5.",
		5: "info: no sign of a fault in 10 RoCE frames, but 4 frames could not be judged",
	} {
		s := newScript(t)
		s.exchange(0, judged)
		for psn, op := range []roce.Opcode{mrcWrite, mrcWrite, unknown, mrcWrite} {
			s.put(false, roce.Builder{Opcode: op, QPN: 0x99, PSN: uint32(psn)})
		}
		if got := s.finish().Verdict; !strings.HasPrefix(got, want) {
			t.Errorf("the verdict is %s", got)
		}
	}
}
