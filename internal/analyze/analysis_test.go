package analyze

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/analyze/finding"
	"github.com/rocecap/rocecap/internal/flow"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

func TestFindings(t *testing.T) {
	oneWay := func(s *script) { s.send(0, 64); s.tries(1, 64, 7) }
	request := roce.CM{Kind: roce.CMReq, LocalID: 1, QPN: 0x11, MTU: roce.MTU1024, CMRetries: 15}
	for _, c := range []struct {
		name, want string
		run        func(*script)
	}{
		{"ends in flight", "", func(s *script) { s.exchange(0, 5); s.send(5, 64) }},
		{"ends in a retry", "warning loss 5", func(s *script) { s.exchange(0, 5); s.tries(5, 64, 2) }},
		{"only large frames", "error mtu 5", func(s *script) { s.exchange(0, 5); s.tries(5, 4096, 7) }},
		{"one way", "error stall 1", oneWay},
		{"answers filtered", "warning loss 1", func(s *script) { s.filter("qpn 0x12"); oneWay(s) }},
		{"answers not filtered", "error stall 1", func(s *script) { s.filter("gid 192.0.2.2"); oneWay(s) }},
		{"filter from a file", "warning loss 1", func(s *script) { s.filter("qpn @list"); oneWay(s) }},
		{"last answer dropped", "warning loss 5, info capture-gap", func(s *script) {
			s.exchange(0, 5)
			s.tries(5, 64, 3)
			s.info.Dropped, s.info.Gaps = packet.Exactly(1), []packet.Gap{{From: s.record.Time, To: s.record.Time + 1000}}
		}},
		{"mirrored twice", "", func(s *script) { s.interfaces = []uint16{0, 0}; s.exchange(0, 50) }},
		{"two interfaces", "", func(s *script) { s.interfaces = []uint16{0, 1}; s.exchange(0, 50) }},
		{"stall mirrored twice", "error stall 5", func(s *script) { s.interfaces = []uint16{0, 0}; s.exchange(0, 5); s.tries(5, 64, 7) }},
		{"second file with a late clock", "", func(s *script) {
			s.exchange(0, 100)
			s.wait(time.Second)
			s.interfaces = []uint16{1}
			s.exchange(0, 100)
		}},
		{"QPN reused", "", func(s *script) { s.exchange(0, 9); s.wait(time.Second); s.exchange(0x700000, 9) }},
		{"QPN and PSN reused", "", func(s *script) { s.exchange(0, 9); s.wait(time.Second); s.exchange(0, 20) }},
		{"responder's QPN reused", "", func(s *script) { s.exchange(0, 9); s.wait(time.Second); s.qpA++; s.exchange(0, 20) }},
		{"requester's QPN reused", "", func(s *script) { s.exchange(0, 9); s.wait(time.Second); s.qpB++; s.exchange(0, 20) }},
		{"PSNs of a dead connection used again", "error stall 0", func(s *script) {
			s.tries(0, 64, 7)
			s.wait(time.Minute)
			s.qpA, s.qpB = 0x21, 0x22
			s.exchange(0, 9)
		}},
		{"the same, with only its answers left", "error stall 0", func(s *script) {
			s.tries(0, 64, 7)
			s.wait(time.Minute)
			s.answer(0, 1, roce.SyndromeACK)
		}},
		{"deep queue never answered", "error stall 0", func(s *script) {
			for range 8 {
				s.wait(time.Second)
				for psn := range uint32(10000) {
					s.send(psn, 0)
				}
			}
		}},
		{"overtaken", "", func(s *script) { s.exchange(0, 5); s.send(6, 64); s.send(5, 64); s.answer(6, 7, roce.SyndromeACK) }},
		{"hole", "info capture-gap 5", func(s *script) { s.exchange(0, 5); s.send(6, 64); s.answer(6, 7, roce.SyndromeACK) }},
		{"clock jumps back", "error stall 5", func(s *script) { s.exchange(0, 5); s.tries(5, 64, 2); s.wait(-time.Hour); s.tries(5, 64, 5) }},
		{"invalid request", "error invalid-request 0", func(s *script) { s.send(0, 64); s.answer(0, 0, roce.NAKInvalidRequest) }},
		{"remote operation", "error remote-operation 0", func(s *script) { s.send(0, 64); s.answer(0, 0, roce.NAKRemoteOperation) }},
		{"classes", "warning dscp-mismatch", func(s *script) { s.classes[0] = 26 << 2; s.exchange(0, 5) }},
		{"congestion", "info congestion", func(s *script) {
			s.classes[0] = 3
			s.exchange(0, 5)
			s.classes[1] = 48 << 2
			s.put(true, roce.Builder{Opcode: roce.OpCNP})
		}},
		{"corruption", "warning bad-icrc 5", func(s *script) { s.exchange(0, 5); s.corrupt = true; s.send(5, 64) }},
		{"one CM request", "", func(s *script) { s.cm(false, request) }},
		{"CM timeout", "error cm-timeout", func(s *script) {
			for range 4 {
				s.cm(false, request)
				s.wait(time.Second)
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

func TestVerdictNamesTheOwner(t *testing.T) {
	s := newScript(t)
	s.exchange(4096, 5)
	s.tries(4101, 64, 7)
	s.info.QPs = []packet.QP{{LQPN: 0x11, RQPN: 0x12, PortGIDs: []netip.Addr{hostA.Addr()}, Owner: packet.Owner{PID: 4242, Command: "fio"}}}
	const want = "error: QP 0x11 (fio, pid 4242) 192.0.2.1 -> 192.0.2.2 QP 0x12: PSN 4101 sent 7 times in 0.4 s, never answered " +
		"(frames 11-17). The path or the peer went silent: capture at 192.0.2.2 to learn which."
	if got := s.finish().Verdict; !strings.HasPrefix(got, want) {
		t.Errorf("the verdict is %s", got)
	}
}

func TestQPsInLockStepArePairedInOrder(t *testing.T) {
	s := newScript(t)
	for psn := range uint32(20) {
		for _, answering := range []bool{false, true} {
			for i := range uint32(400) {
				if s.qpA, s.qpB = 100+i, 500+i; answering {
					s.answer(psn, psn+1, roce.SyndromeACK)
				} else {
					s.send(psn, 64)
				}
			}
		}
	}
	r := s.finish()
	expect(t, r, "")
	for _, c := range r.Connections {
		if c.Paired == "" || *c.Ends[1].QPN != *c.Ends[0].QPN+400 || c.Directions[0].AckLatency.P50 != 800*time.Microsecond {
			t.Fatalf("%v has latency %v", c, c.Directions[0].AckLatency.P50)
		}
	}
}

func TestListsAreBounded(t *testing.T) {
	s := newScript(t)
	for psn := range uint32(finding.MaxListed + 7) {
		s.tries(psn, 0, 2)
		s.answer(psn, psn+1, roce.SyndromeACK)
	}
	const flows = 2 * conn.MaxListed
	for i := range uint32(flows) {
		s.qpB = 100 + i
		s.send(0, 0)
	}
	r := s.finish()
	if len(r.Findings) != finding.MaxListed || r.Count(conn.Warning) != finding.MaxListed+7 {
		t.Errorf("%d findings of %d", len(r.Findings), r.Count(conn.Warning))
	}
	if n := len(r.Connections); n > conn.MaxListed+1 || uint64(n)+r.OmittedConnections != flows+1 {
		t.Errorf("%d connections and %d more", n, r.OmittedConnections)
	}
}

// steady returns a function that adds one more answered request on the next of so many connections.
func steady(t testing.TB, connections uint32) func() {
	a := newScript(t).analyzer
	var r capfile.Record
	var packets [2]roce.Packet
	builders := [2]roce.Builder{{Src: hostA, Dst: hostB, Opcode: roce.OpSendOnly, Payload: make([]byte, 1024)}, {Src: hostB, Dst: hostA, Opcode: roce.OpAck}}
	var frames [2][]byte
	for i := range frames {
		frames[i] = builders[i].Append(nil)
		packets[i].Parse(frames[i])
	}
	var n uint32
	return func() {
		for i := range packets {
			p := &packets[i]
			p.QPN, p.PSN = 2+n%connections, (n%connections*1000+n/connections)&flow.PSNMask
			r.Number, r.Time, r.Data = r.Number+1, r.Time+1000, frames[i]
			a.Add(&r, p)
		}
		n++
	}
}

func TestSteadyTrafficDoesNotAllocate(t *testing.T) {
	step := steady(t, 4)
	for range 100000 {
		step()
	}
	if n := testing.AllocsPerRun(1, func() {
		for range 10000 {
			step()
		}
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkRequestAndAck(b *testing.B) {
	for name, connections := range map[string]uint32{"16": 16, "10000": 10000} {
		b.Run(name, func(b *testing.B) {
			step := steady(b, connections)
			for b.Loop() {
				step()
			}
		})
	}
}
