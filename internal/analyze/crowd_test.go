package analyze

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/analyze/finding"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// crowd sends the frames of many healthy connections between the script's two hosts.
type crowd struct {
	*script
	// psns has each connection's next PSN.
	psns    []uint32
	records [2]capfile.Record
	packets [2]roce.Packet
}

func newCrowd(s *script, connections int, samePSNs bool) *crowd {
	c, random := &crowd{script: s, psns: make([]uint32, connections)}, rand.New(rand.NewPCG(1, 2))
	for i := range c.psns {
		if !samePSNs {
			c.psns[i] = random.Uint32() & flow.PSNMask
		}
	}
	for i, b := range []roce.Builder{{Src: hostA, Dst: hostB, Opcode: roce.OpSendOnly, Payload: make([]byte, 64)}, {Src: hostB, Dst: hostA, Opcode: roce.OpAck}} {
		data := b.Append(nil)
		c.records[i] = capfile.Record{Frame: packet.Frame{Data: data[:len(data)-4], Length: uint32(len(data))}, Link: packet.LinkEthernet}
		c.packets[i].Parse(c.records[i].Data)
	}
	return c
}

func (c *crowd) put(connection, end int) {
	r, p := &c.records[end], &c.packets[end]
	c.record.Number++
	c.wait(time.Microsecond)
	r.Number, r.Time, p.QPN, p.PSN = c.record.Number, c.record.Time, uint32(0x1000+connection+end<<22), c.psns[connection]
	c.analyzer.Add(r, p)
	c.psns[connection] = (p.PSN + uint32(end)) & flow.PSNMask
}

// round has each of some connections send one request, with so many in flight at a time.
func (c *crowd) round(from, to, inFlight int) {
	for ; from < to; from += inFlight {
		for end := range 2 {
			for i := from; i < min(from+inFlight, to); i++ {
				c.put(i, end)
			}
		}
	}
}

func wantTheStall(t *testing.T, r *Report, connections int) {
	t.Helper()
	expect(t, r, "error stall 5")
	if !strings.Contains(r.Verdict, "QP 0x11 192.0.2.1 -> 192.0.2.2 QP 0x12: ") || !strings.Contains(r.Verdict, "PSN 5 sent 8 times") ||
		r.Findings[0].Cause != finding.OnePath {
		t.Errorf("the verdict is %s", r.Verdict)
	}
	if r.ConnectionCount() != uint64(connections+1) || r.OneWay != 0 || r.Total.Frames != r.Frames || r.Total.Retransmissions != 7 {
		t.Errorf("%d connections, %d one way, and %+v", r.ConnectionCount(), r.OneWay, r.Total)
	}
	for _, c := range r.Connections {
		if c.Severity == conn.Error && (c.ID != r.Findings[0].Connection || c.Directions[0].Frames != 13 || c.Directions[1].ACKs != 5) {
			t.Errorf("the stalled connection is %+v", c)
		}
		if c.Severity == "" && (c.Paired == "" || *c.Ends[0].QPN != *c.Ends[1].QPN+1<<22) {
			t.Fatalf("%v is paired wrongly", c)
		}
	}
}

func TestStallAmongConnectionsThatTakeTurns(t *testing.T) {
	for _, c := range []struct {
		connections, inFlight int
		samePSNs              bool
	}{{13000, 1, false}, {25000, 1, false}, {30000, 1, false}, {30000, 1, true}, {30000, 16, true}, {30000, 30000, false}, {30000, 30000, true}} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			s := newScript(t)
			healthy := newCrowd(s, c.connections, c.samePSNs)
			for round := range uint32(13) {
				if healthy.round(0, c.connections, c.inFlight); round < 5 {
					s.send(round, 64)
					s.answer(round, round+1, roce.SyndromeACK)
				} else {
					s.send(5, 64)
				}
			}
			wantTheStall(t, s.finish(), c.connections)
		})
	}
}

func TestStallAmongShortConnections(t *testing.T) {
	for connections, samePSNs := range map[int]bool{230_400: false, 230_408: true, 1_000_000: false} {
		s := newScript(t)
		healthy := newCrowd(s, connections, samePSNs)
		s.exchange(0, 5)
		for try := range 8 {
			s.send(5, 64)
			healthy.round(try*connections/8, (try+1)*connections/8, 1)
		}
		wantTheStall(t, s.finish(), connections)
	}
}

var tight = flow.Limits{Flows: 2000, Troubled: 50, Handshakes: 20}

func TestWhatIsForgottenIsInTheVerdict(t *testing.T) {
	for want, run := range map[string]func(*script){
		"forgot 4001 connections": func(s *script) { newCrowd(s, 5000, false).round(0, 5000, 1) },
		"forgot the retries of 50 flows": func(s *script) {
			for range 2 {
				for s.qpB = 100; s.qpB < 200; s.qpB++ {
					s.send(s.qpB<<8, 64)
				}
				s.wait(time.Second)
			}
		},
		"forgot 10 unfinished CM handshakes": func(s *script) {
			for id := range uint32(30) {
				s.cm(false, roce.CM{Kind: roce.CMReq, LocalID: id, QPN: 100 + id})
			}
		},
	} {
		s := newScriptWithin(t, tight)
		run(s)
		if r := s.finish(); !strings.HasPrefix(r.Verdict, "warning: ") || !strings.Contains(r.Verdict, want) {
			t.Errorf("the verdict is %q, without %q", r.Verdict, want)
		}
	}
}

func TestStallIsFoundFarBeyondTheLimit(t *testing.T) {
	s := newScriptWithin(t, tight)
	healthy := newCrowd(s, 80_000, false)
	s.exchange(0, 5)
	for try := range 8 {
		s.send(5, 64)
		healthy.round(try*10_000, (try+1)*10_000, 1)
	}
	r := s.finish()
	if expect(t, r, "error stall 5, warning limit"); r.Findings[0].Count != 8 || !strings.Contains(r.Verdict, "ran out of room") {
		t.Errorf("the verdict is %s", r.Verdict)
	}
}

// The stalls that come first are only warnings, as the filter hides their answers. They must not crowd out the real one.
func TestListingLimitChangesNoJudgement(t *testing.T) {
	const hidden = 2*finding.MaxListed + 500
	s := newScript(t)
	s.filter("qpn 0x11,0x12,1000-9999")
	for i := range uint32(hidden) {
		s.qpB = 1000 + i
		s.tries(i<<8, 64, 7)
	}
	s.qpB = 0x12
	s.exchange(1<<23, 5)
	s.tries(1<<23+5, 64, 7)
	r := s.finish()
	if r.Count(conn.Error) != 1 || r.Count(conn.Warning) != hidden || *r.Findings[0].QPN != 0x12 {
		t.Errorf("%d errors and %d warnings; the verdict is %s", r.Count(conn.Error), r.Count(conn.Warning), r.Verdict)
	}
}

func TestFindingNearestToTheTriggerIsListed(t *testing.T) {
	s := newScript(t)
	const losses, focus = 3 * finding.MaxListed, 2*finding.MaxListed + 300
	for psn := range uint32(losses) {
		if s.wait(time.Second); psn == 0 {
			at := time.Unix(0, s.record.Time).Add(focus*(time.Second+134*time.Millisecond+6*time.Microsecond) + 100*time.Millisecond)
			s.analyzer.collector.Incident = &capfile.Incident{Triggers: []capfile.Trigger{{Time: at}}}
		}
		s.tries(psn, 64, 2)
		s.answer(psn, psn+1, roce.SyndromeACK)
	}
	r := s.finish()
	if lead := r.Lead(); lead == nil || *lead.PSN != focus || !slices.ContainsFunc(r.Findings, func(f finding.Finding) bool { return *f.PSN == 0 && f.Earlier }) {
		t.Errorf("the verdict is %s, or the first loss is not listed as earlier", r.Verdict)
	}
}

func TestCountsOutgrowTheirNarrowFields(t *testing.T) {
	const requests = 200_000
	s := newScript(t)
	one := newCrowd(s, 1, false)
	one.records[0].Length = 60_000
	for range requests {
		one.round(0, 1, 1)
	}
	d := s.finish().Connections[0].Directions
	if d[0].Frames != requests || d[0].WireBytes != requests*60_000 || d[0].Operations.Send != requests || d[0].ECN.NotECT != requests || d[1].ACKs != requests {
		t.Errorf("the counts are %+v", d)
	}
}

func TestStallAfterManyWrapsOfThePSN(t *testing.T) {
	const length = 1 << 30
	s := newScript(t)
	s.put(false, roce.Builder{Opcode: roce.OpSendFirst, Payload: make([]byte, 256)})
	s.answer(0, 1, roce.SyndromeACK)
	psn := uint32(1)
	for range 2500 { // Each READ takes 2^22 PSNs.
		s.put(false, roce.Builder{Opcode: roce.OpReadRequest, PSN: psn, RETH: roce.RETH{Length: length}})
		psn = (psn + length/256) & flow.PSNMask
		s.put(true, roce.Builder{Opcode: roce.OpReadResponseOnly, PSN: (psn - 1) & flow.PSNMask})
	}
	s.tries(psn, 64, 7)
	r := s.finish()
	if expect(t, r, fmt.Sprint("error stall ", psn)); r.ConnectionCount() != 1 || r.Total.Retransmissions != 6 {
		t.Errorf("%d connections, and %+v", r.ConnectionCount(), r.Total)
	}
}

// Answers out of turn pair these connections wrongly, which must not make a stall of a retry that recovered.
func TestRecoveryAmongConnectionsWithTheSamePSNs(t *testing.T) {
	const connections, rnr = 40, roce.Syndrome(0x2c)
	for _, refused := range []bool{false, true} {
		s, random := newScript(t), rand.New(rand.NewPCG(1, 2))
		// round has the first n connections send a PSN, and answers them in any order.
		round := func(n int, psn uint32, answered bool, syndrome roce.Syndrome) {
			for i := range n {
				s.put(false, roce.Builder{Opcode: roce.OpSendOnly, QPN: uint32(0x1000 + i), PSN: psn, SourcePort: uint16(50000 + i)})
			}
			for _, i := range random.Perm(n) {
				if answered {
					s.put(true, roce.Builder{Opcode: roce.OpAck, QPN: uint32(0x2000 + i), PSN: psn, SourcePort: uint16(60000 + i),
						AETH: roce.AETH{Syndrome: syndrome, MSN: psn + 1}})
				}
			}
			s.wait(time.Millisecond)
		}
		for psn := range uint32(14) {
			round(connections, psn, true, roce.SyndromeACK)
		}
		for try := 0; try < 2 || refused && try < 6; try++ {
			round(connections/4, 14, refused, rnr)
		}
		round(connections/4, 14, true, roce.SyndromeACK)
		round(connections/4, 15, true, roce.SyndromeACK)
		if r := s.finish(); r.Count(conn.Error) != 0 || r.Count(conn.Warning) < connections/4 {
			t.Errorf("%d errors and %d warnings; the verdict is %s", r.Count(conn.Error), r.Count(conn.Warning), r.Verdict)
		}
	}
}

func TestOldNAKIsNotGivenToALaterConnection(t *testing.T) {
	s := newScript(t)
	s.send(0, 64)
	s.answer(0, 0, roce.NAKRemoteAccess)
	s.qpB = 0x22
	s.tries(0, 64, 8)
	r := s.finish()
	if expect(t, r, "error remote-access 0, error stall 0"); *r.Findings[0].QPN != 0x12 || *r.Findings[1].QPN != 0x22 {
		t.Errorf("the findings are %v", r.Findings)
	}
}

func TestStallIsNotHiddenByANewConnectionWithTheSamePSN(t *testing.T) {
	s := newScript(t)
	s.tries(0, 64, 8)
	s.wait(3 * time.Millisecond)
	s.qpA, s.qpB = 0x21, 0x22
	s.exchange(0, 5)
	expect(t, s.finish(), "error stall 0")
}

func TestOneAnswerDoesNotHideEveryStallOnItsPSN(t *testing.T) {
	const connections = 20
	s := newScript(t)
	for range 8 {
		s.wait(67 * time.Millisecond)
		for s.qpB = 100; s.qpB < 100+connections; s.qpB++ {
			s.send(0, 64)
		}
	}
	s.answer(0, 1, roce.SyndromeACK)
	if r := s.finish(); r.Count(conn.Error) < connections-2 || r.Count(conn.Error) == connections {
		t.Errorf("%d errors; the verdict is %s", r.Count(conn.Error), r.Verdict)
	}
}
