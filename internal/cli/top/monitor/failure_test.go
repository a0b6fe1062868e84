package monitor

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/rdma"
	"github.com/rocecap/rocecap/roce"
)

var (
	local, peer = netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.2")
	start       = time.Now().Add(-time.Hour)
)

func hostQP(cause string) packet.QP {
	q := packet.QP{Device: "rxe0", Port: 1, LQPN: 0x11, RQPN: 0x21, Type: "RC", State: "RTS", GID: local, PeerGID: peer, Created: start.Add(-time.Minute)}
	if cause != "none" {
		q.State, q.States = "ERR", []packet.StateChange{{State: "ERR", Time: start, Cause: cause}}
	}
	return q
}

func tally(id int) conn.Tally {
	return conn.Tally{ID: id, Transport: "RC", Paired: "psn", Local: [2]bool{true, false}, Remote: [2]bool{false, true}, Ends: [2]conn.End{
		{Address: flow.GIDAddr(roce.GIDFrom(local)), QPN: new(uint32(0x11))}, {Address: flow.GIDAddr(roce.GIDFrom(peer)), QPN: new(uint32(0x21))}}}
}

func testPort() *port {
	return newPort(rdma.Target{Netdev: "near"}, &Options{Filter: &filter.Filter{}})
}

// interval returns the kinds of failure that the rows have, with those that are no longer listed after a bar.
func (p *port) interval(after time.Duration, qps []packet.QP, tallies ...conn.Tally) (kinds string, rows []Connection) {
	p.recentQPs, p.byNumber = qps, map[uint32]*packet.QP{}
	for i := range qps {
		p.byNumber[qps[i].LQPN] = &qps[i]
	}
	for i := range tallies {
		rows = append(rows, p.connection(&tallies[i], time.Second, false))
	}
	rows = append(rows, p.markFailures(rows, start.Add(after))...)
	for i, c := range rows {
		if i == len(tallies) {
			kinds += "|"
		}
		if c.Failure != nil {
			kinds += c.Failure.Kind
		}
	}
	return kinds, rows
}

func TestAFailedQPStaysMarkedAfterItHasGone(t *testing.T) {
	p, failed := testPort(), []packet.QP{hostQP(packet.CauseDevice)}
	stalled := tally(1)
	stalled.Stalled = true
	for _, step := range []struct {
		after   time.Duration
		qps     []packet.QP
		tallies []conn.Tally
		want    string
	}{
		{-time.Second, []packet.QP{hostQP("none")}, []conn.Tally{stalled}, Stall},
		{time.Second, failed, []conn.Tally{stalled}, QPError},
		{2 * time.Second, nil, []conn.Tally{stalled}, QPError},
		{3 * time.Second, failed, nil, "|" + QPError},
		{FailureLasts, nil, nil, "|" + QPError},
		{FailureLasts + time.Second, failed, nil, ""},
	} {
		got, rows := p.interval(step.after, step.qps, step.tallies...)
		if got != step.want || got != "" && (rows[0].Ends[0].QP == nil || rows[0].ID == nil) {
			t.Fatalf("after %v: %q, want %q, in %+v", step.after, got, step.want, rows)
		}
	}
}

func TestWhichQPsHaveFailed(t *testing.T) {
	for _, c := range []struct {
		cause     string
		journaled bool
		want      string
	}{{packet.CauseAccess, true, "|" + QPError}, {packet.CauseListed, true, "|" + QPError}, {packet.CauseListed, false, ""}, {"", true, ""}} {
		p := testPort()
		p.journaled = c.journaled
		if got, _ := p.interval(time.Second, []packet.QP{hostQP(c.cause)}); got != c.want {
			t.Errorf("%+v gives %q", c, got)
		}
	}
	another := hostQP(packet.CauseDevice)
	another.RQPN++
	if got, _ := testPort().interval(time.Second, []packet.QP{another}, tally(1)); got != "|"+QPError {
		t.Errorf("a QP that has only the same number gives %q", got)
	}
}

func TestADirectionThatIsPairedIsNotListedTwice(t *testing.T) {
	p, lone, paired := testPort(), tally(2), tally(1)
	lone.Paired, lone.Ends[0].QPN, lone.Stalled, paired.Stalled = "", nil, true, true
	p.interval(0, nil, lone)
	if got, _ := p.interval(time.Second, nil, paired); got != Stall {
		t.Errorf("got %q", got)
	}
}

func TestAFailedQPHasAFindingWithoutFrames(t *testing.T) {
	p := testPort()
	_, rows := p.interval(time.Second, []packet.QP{hostQP(packet.CauseAccess)})
	d := (&Monitor{ports: []*port{p}, options: *p.options}).Diagnose(rows)[rows[0].Key()]
	if d.Err != nil || len(d.Findings) != 1 || !strings.Contains(d.Findings[0].Summary, "access error") || d.Findings[0].Advice == "" {
		t.Errorf("got %+v", d)
	}
}
