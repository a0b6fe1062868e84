package analyze

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/finding"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// lose sends n messages from psn on, and loses the first copy of every so many.
func (s *script) lose(psn, n, every uint32) {
	for i := psn; i < psn+n; i++ {
		s.wait(time.Millisecond)
		if s.send(i, 64); (i-psn)%every == every-1 {
			s.answer(i, i, roce.NAKSequence)
			s.send(i, 64)
		}
		s.answer(i, i+1, roce.SyndromeACK)
	}
}

func groupsOf(r *Report) string {
	var groups []string
	for _, p := range r.Problems() {
		groups = append(groups, fmt.Sprint(p.Kind, " ", p.Count))
	}
	return strings.Join(groups, ", ")
}

func TestBurstsOfLossHaveTheirOwnRates(t *testing.T) {
	s := newScript(t)
	s.lose(0, 10, 10)
	s.wait(30 * time.Second)
	s.exchange(10, 20000)
	s.lose(20010, 49*1500, 49)
	s.wait(10 * time.Second)
	s.lose(93510, 900, 9)
	r := s.finish()
	if got := groupsOf(r); got != "loss 1500, loss 1, loss 100" {
		t.Fatalf("the problems are %s", got)
	}
	for i, want := range []string{"2.0% of frames from 192.0.2.1 to 192.0.2.2 were lost for 73.", "10% of frames from 192.0.2.1 to 192.0.2.2 were lost for 0.9 s"} {
		if !strings.Contains(r.Groups[i].Summary, want) {
			t.Errorf("%q lacks %q", r.Groups[i].Summary, want)
		}
	}
	if g := r.Groups[0]; !strings.Contains(r.Verdict, g.Summary+" "+g.Advice) || g.Omitted != 501 || len(g.Members) != 999 || r.Findings[0].Group != g.ID {
		t.Errorf("the verdict is %s, and %d of its findings are not listed", r.Verdict, g.Omitted)
	}
}

func TestAnIncidentsEarlierLossesAreAGroupApart(t *testing.T) {
	s := newScript(t)
	s.lose(0, 100, 10)
	s.wait(time.Second)
	fired := time.Unix(0, s.record.Time).Add(5 * time.Second)
	s.lose(100, 50, 10)
	s.info.Incidents = []capfile.Incident{{Triggers: []capfile.Trigger{{Time: fired, Text: "a counter rose"}}}}
	r := s.finish()
	if got := groupsOf(r); got != "loss 5, loss 10" || r.Groups[0].Earlier || !r.Groups[1].Earlier {
		t.Errorf("the problems are %s: %s", got, r.Verdict)
	}
}

// stall has each of n QPs send one frame eight times in vain, between the hosts that hosts numbers.
func (s *script) stall(n int, hosts func(qp int) (src, dst int)) {
	address := func(host int) roce.GID {
		return roce.GIDFrom(netip.AddrFrom4([4]byte{10, byte(host >> 16), byte(host >> 8), byte(host)}))
	}
	data := (&roce.Builder{Src: hostA, Dst: hostB, Opcode: roce.OpSendOnly, Flags: roce.Flags{AckRequest: true}}).Append(nil)
	r := capfile.Record{Frame: packet.Frame{Data: data[:len(data)-4], Length: uint32(len(data))}, Link: packet.LinkEthernet}
	var p roce.Packet
	p.Parse(r.Data)
	for range 8 {
		for qp := range n {
			s.record.Number++
			s.wait(time.Microsecond)
			src, dst := hosts(qp)
			r.Number, r.Time, p.Src, p.Dst, p.QPN, p.PSN = s.record.Number, s.record.Time, address(src), address(dst), uint32(0x100+qp), uint32(qp*131)
			s.analyzer.Add(&r, &p)
		}
		s.wait(67 * time.Millisecond)
	}
}

func TestFailuresWithAHostInCommonAreOneProblem(t *testing.T) {
	for _, c := range []struct {
		qps             int
		hosts           func(int) (int, int)
		groups, verdict string
	}{
		{100_000, func(qp int) (int, int) { return 2 + qp%20000, 1 }, "stall 100000", "100000 QPs from 20000 hosts to 10.0.0.1 stalled within"},
		{60, func(qp int) (int, int) { return 1, 2 + qp%30 }, "stall 60", "60 QPs from 10.0.0.1 to 30 hosts stalled within"},
		{4, func(qp int) (int, int) { return 1 + qp%2, 2 - qp%2 }, "stall 4", "4 QPs between 10.0.0.1 and 10.0.0.2 stalled"},
		{21, func(qp int) (int, int) { return 1, 2 + qp/20 }, "stall 20, stall 1", "20 QPs from 10.0.0.1 to 10.0.0.2 stalled"},
		{3, func(qp int) (int, int) { return 1 + qp, 11 + qp }, "stall 1, stall 1, stall 1", "error: 10.0.0.1 -> 10.0.0.11 QP 0x100"},
	} {
		s := newScript(t)
		s.stall(c.qps, c.hosts)
		r := s.finish()
		if got := groupsOf(r); got != c.groups || !strings.Contains(r.Verdict, c.verdict) || len(r.Findings) != min(c.qps, finding.MaxListed) {
			t.Errorf("the problems are %.200s, not %s: %s", got, c.groups, r.Verdict)
		}
	}
}

func TestUnlistedFindingsTakeTheCauseOfTheirTime(t *testing.T) {
	s := newScript(t)
	down := time.Unix(0, s.record.Time)
	s.stall(1500, func(qp int) (int, int) { return 1, 2 + qp })
	s.info.LinksDown = []capfile.LinkDown{{Port: "mlx5_0:1", From: down}}
	r := s.finish()
	if g := r.ProblemOf(r.Lead()); g.Cause != finding.LinkDown || g.Count != 1500 || g.Omitted != 500 || g.PeerCount != 1500 {
		t.Errorf("the problems are %.200s: %s", groupsOf(r), r.Verdict)
	}
}

func TestUnlikeCausesAndRefusalsStayApart(t *testing.T) {
	s := newScript(t)
	for i := range uint32(6) {
		s.cm(false, roce.CM{Kind: roce.CMReq, LocalID: 1 + i, QPN: 0x100 + i})
		s.cm(true, roce.CM{Kind: roce.CMRej, RemoteID: 1 + i, Reason: []roce.RejectReason{roce.RejectInvalidServiceID, roce.RejectStaleConnection}[i%2]})
	}
	for i := range uint32(8) {
		op := []roce.Opcode{roce.OpSendOnly, roce.OpWriteOnly}[i%2]
		for _, syndrome := range []roce.Syndrome{0x21, roce.SyndromeACK} {
			s.wait(time.Millisecond)
			s.put(false, roce.Builder{Opcode: op, PSN: i, Flags: roce.Flags{AckRequest: true}})
			s.answer(i, i+1, syndrome)
		}
	}
	r := s.finish()
	if got := groupsOf(r); got != "cm-reject 3, cm-reject 3, rnr 4, rnr 4" || r.Groups[0].QPs != 3 ||
		r.Groups[2].Cause != finding.NoReceive || r.Groups[3].Cause != finding.Paging ||
		!strings.Contains(r.Groups[2].Summary, "on 4 occasions within") ||
		!strings.Contains(r.Groups[2].Summary, "the same QP from 192.0.2.1 to 192.0.2.2 found the receiver not ready.") {
		t.Errorf("the problems are %s: %+v", got, r.Groups)
	}
}

func TestRepeatedPausesAreAGroupForEachSourceAndPriority(t *testing.T) {
	s := newScript(t)
	for range 4 {
		for _, p := range []roce.Pause{roce.PauseOf(switchPort, 3, 0xffff), roce.PauseOf(switchPort, 5, 0xffff), roce.PauseOf(roce.MAC{2}, 3, 0xffff)} {
			s.storm(p, 250*time.Millisecond)
			s.wait(250 * time.Millisecond)
		}
	}
	s.storm(roce.PauseOf(switchPort, 3, 0xffff), 2*time.Second)
	r := s.finish()
	if got := groupsOf(r); got != "pfc 5, pfc 4, pfc 4" || !strings.Contains(r.Verdict, "storm stopped priority 3: 00:00:5e:00:53:03 paused it 5 times within 8.0 s") ||
		!strings.Contains(r.Verdict, "for 3.0 s in all") || !strings.Contains(r.Groups[0].Example(), "100% of 2.0 s") {
		t.Errorf("the problems are %s: %s", got, r.Verdict)
	}
}

func TestRepeatedSlowdownsOfARouteAreAGroup(t *testing.T) {
	s := newScript(t)
	psn := uint32(0)
	phase := func(lasts, latency time.Duration) {
		for end := s.record.Time + int64(lasts); s.record.Time < end; psn++ {
			s.send(psn, 64)
			s.wait(latency)
			s.answer(psn, psn+1, roce.SyndromeACK)
			s.wait(5 * time.Millisecond)
		}
	}
	for range 3 {
		phase(4*time.Second, 10*time.Microsecond)
		phase(2*time.Second, 2*time.Millisecond)
	}
	phase(4*time.Second, 10*time.Microsecond)
	r := s.finish()
	if got := groupsOf(r); got != "latency 3" || !strings.Contains(r.Verdict, "latency from 192.0.2.1 to 192.0.2.2 was high 3 times within 14.") ||
		(r.Groups[0].Total-6*time.Second).Abs() > 200*time.Millisecond {
		t.Errorf("the problems are %s: %s", got, r.Verdict)
	}
}
