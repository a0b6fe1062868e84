package explain

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/testing/rcsim"
	"github.com/rocecap/rocecap/packet"
)

var undated time.Time

func TestEachErrorFindsItsIncidentAmongTen(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	var outages []*outage
	var ids []string
	for i := range 10 {
		o := simulate(monday.Add(time.Duration(i)*20*time.Second), blackHole(uint64(i+1), 3)).renumbered(uint32(i) << 8)
		outages, ids = append(outages, o), append(ids, h.incident(o).ID)
	}
	for i, o := range outages {
		q := o.failed[i%3]
		// Every incident has the same addresses and pids, so only the QPNs or the time tell them apart.
		h.ask(ucx(undated, q, "")).is("incident", ids[i]).about(q).tells("connected", "healthy", "first-sign", "failure", "exit")
		h.ask(stamp(o.at.Add(2*time.Second))+nccl(q, 12)).is("incident", ids[i]).about(q)
	}
	a := h.ask(nccl(outages[0].failed[0], 12)).is("ambiguous", "")
	a.says([]string{a.Verdict}, "10 faults fit equally well")
	h.ask(nccl(outages[0].failed[1], 12), "--at", "2025-03-03 12:01:01").is("incident", ids[3]).about(outages[3].failed[1])
	h.ask("2025-03-03", "12:01:20").is("incident", ids[4])
	h.ask("--at", "2025-03-03T21:01:40+09:00").is("incident", ids[5])
	h.ask().is("incident", ids[9])
}

func TestAContradictionRulesAnIncidentOut(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	o := simulate(monday, blackHole(1, 1))
	id, q, healthy := h.incident(o).ID, o.failed[0], o.QPs[1]
	with := func(change func(*packet.QP)) packet.QP {
		changed := q
		change(&changed)
		return changed
	}
	h.ask(ucx(monday, q, "")).is("incident", id)
	for objection, line := range map[string]string{
		"the QPN":           ucx(monday, with(func(q *packet.QP) { q.RQPN++ }), ""),
		"the address":       stamp(monday) + nccl(with(func(q *packet.QP) { q.PeerGID = netip.MustParseAddr("198.51.100.9") }), 12),
		"the device":        stamp(monday) + nccl(with(func(q *packet.QP) { q.Device = "mlx5_1" }), 12),
		"the pid":           stamp(monday) + nccl(with(func(q *packet.QP) { q.PID = healthy.PID }), 12),
		"the kind of error": stamp(monday) + nccl(q, 13),
		"after the fault":   ucx(monday.Add(10*time.Minute), q, ""),
		"before the fault":  ucx(monday.Add(-time.Minute), q, ""),
		"the socket":        stamp(monday) + "NCCL WARN NET/IB : Got completion from peer 192.0.2.77<1> with error 12, opcode 0, len 0, vendor err 129 (Send)",
	} {
		a := h.ask(line).is("nothing", "")
		if len(a.Candidates) != 1 || a.Candidates[0].Incident != id || !strings.Contains(a.Candidates[0].Objection, objection) {
			t.Errorf("want an objection to %s, got %s", objection, a.json)
		}
	}
	// The incident also holds a connection that did not fail.
	h.ask(ucx(monday, healthy, "")).is("nothing", "")
	a := h.ask(ucx(monday, with(func(q *packet.QP) { q.PID = 7 }), "")).is("incident", id)
	a.says(a.Reasons, "container")
}

func TestTheKindOfErrorPicksAmongFaultsOfOneMoment(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	hole := simulate(monday, blackHole(1, 1))
	full := simulate(monday.Add(time.Millisecond), rcsim.Config{Seed: 2, Ops: []rcsim.Op{rcsim.Send}, NotReady: 1, RNRRetries: 3})
	holeID, fullID := h.incident(hole).ID, h.incident(full).ID
	h.ask(stamp(monday)+nccl(hole.failed[0], 12)).is("incident", holeID)
	if a := h.ask(stamp(monday)+nccl(hole.failed[0], 13)).is("incident", fullID); a.Cause != "no-receive" {
		t.Errorf("the cause is %q", a.Cause)
	}
}

func TestOnlyStrongIdentifiersOutweighAnotherZone(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	o, decoy := simulate(monday, blackHole(1, 1)), simulate(monday.Add(9*time.Hour), blackHole(2, 1)).renumbered(0x100)
	id, q := h.incident(o).ID, o.failed[0]
	h.incident(decoy)
	for _, zone := range []time.Duration{9 * time.Hour, -8 * time.Hour, 5*time.Hour + 30*time.Minute} {
		a := h.ask(ucx(monday.Add(zone), q, "")).is("incident", id)
		a.says(a.Reasons, "its zone is taken to be another")
	}
	h.ask(ucx(monday.Add(3*time.Hour+7*time.Minute), q, "")).is("nothing", "")
	h.ask(monday.Add(time.Hour).Format(time.RFC3339)+" "+nccl(q, 12)).is("nothing", "")
	q.PID = 7
	h.ask(stamp(monday.Add(time.Hour))+nccl(q, 12)).is("nothing", "")
}

func TestTheKernelsErrorsAreAboutItsOwnQPs(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	disk, job := simulate(monday, blackHole(1, 1)), simulate(monday.Add(20*time.Second), blackHole(2, 1)).renumbered(0x100)
	for i := range disk.QPs {
		disk.QPs[i].Owner = packet.Owner{Command: "nvme_rdma", Kernel: true}
	}
	diskID, jobID := h.incident(disk).ID, h.incident(job).ID
	h.ask(stamp(job.at)+"nvme nvme0: I/O 2 QID 1 timeout").is("incident", diskID)
	h.ask("cq completion failed status 12").is("incident", jobID)
}

func TestOnlyTheSenderRunsOutOfRetries(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	in, out := simulate(monday, blackHole(1, 1)), simulate(monday.Add(time.Hour), blackHole(2, 1)).renumbered(0x100)
	q := in.failed[0]
	// The same two addresses, the other way round.
	for _, f := range out.Frames {
		const source, destination = 26, 30
		for i := range 4 {
			f.Data[source+i], f.Data[destination+i] = f.Data[destination+i], f.Data[source+i]
		}
	}
	out.QPs = nil
	inID, outID := h.incident(in).ID, h.incident(out).ID
	q.PID = 7
	h.ask(nccl(q, 12)).is("incident", inID)
	q.GID, q.PeerGID = q.PeerGID, q.GID
	h.ask(nccl(q, 12)).is("incident", outID)
}

func TestLIDsOnInfiniBand(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	c := blackHole(1, 2)
	c.InfiniBand = true
	o := simulate(monday, c)
	id := h.incident(o).ID
	for _, q := range o.failed {
		h.ask(ucx(undated, q, "dlid=2 sl=0 port=1 src_path_bits=0")).is("incident", id).about(q)
		h.ask(ucx(undated, q, "dlid=99 sl=0 port=1 src_path_bits=0")).is("nothing", "")
	}
}

func TestALogOfThePeerFindsTheIncidentToo(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	o := simulate(monday, blackHole(1, 2))
	id, q := h.incident(o).ID, o.failed[1]
	peer := packet.QP{Device: "mlx5_3", LQPN: q.RQPN, RQPN: q.LQPN, PeerGID: q.GID, Owner: packet.Owner{PID: 31337}}
	h.ask(ucx(monday, peer, "")).is("incident", id).about(q)
}

func TestAJobLogLeadsWithTheFirstCause(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	first, second := simulate(monday, blackHole(1, 2)), simulate(monday.Add(time.Hour), blackHole(2, 1)).renumbered(0x100)
	id := h.incident(first).ID
	h.incident(second)
	stranger := first.failed[0]
	stranger.LQPN, stranger.PID = 0x999, 5
	log := strings.Repeat("step 12 loss 0.31\n", 5000) + stamp(monday) + nccl(first.QPs[2], 5) + ucx(second.at, second.failed[0], "") +
		ucx(monday.Add(time.Second), first.failed[0], "") + ucx(monday, first.failed[1], "") + ucx(monday.Add(-2*time.Hour), stranger, "")
	for name, a := range map[string]*answer{
		"piped":    answerOf(t, h.run(log, "--json")),
		"dash":     answerOf(t, h.run(strings.ReplaceAll(log, "\n", "\r\n"), "--json", "-")),
		"its path": h.ask(writeFile(t, "slurm-1.out", "\ufeff"+log)),
	} {
		a.is("incident", id).about(first.failed[1])
		if e := a.OtherErrors; e.Same != 1 || e.Elsewhere != 1 || e.Secondary != 1 || e.Unmatched != 1 || e.Earlier != 1 {
			t.Errorf("%s: the other errors are %+v", name, e)
		}
	}
	answerOf(t, h.run(log, "--json", "-", "--at", "2025-03-03 13:00")).about(second.failed[0])
}

func TestADeferredIncidentHoldsEarlierFaults(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	early, late := simulate(monday, blackHole(1, 1)), simulate(monday.Add(40*time.Minute), blackHole(2, 1)).renumbered(0x100)
	late.Frames, late.QPs = append(early.Frames, late.Frames...), append(early.QPs, late.QPs...)
	id := h.incident(late).ID
	h.ask(ucx(monday, early.failed[0], "")).is("incident", id).about(early.failed[0])
	h.ask(stamp(late.at)+nccl(late.failed[0], 12)).is("incident", id).about(late.failed[0])
}

// On mlx5 a QP that runs out of retries leaves only a counter, and its owner's exit.
func TestAnIncidentWithoutFrames(t *testing.T) {
	t.Parallel()
	o := simulate(monday, blackHole(1, 1))
	q := &o.QPs[0]
	o.Frames, q.State, q.States, q.Destroyed = nil, "RTS", q.States[:len(q.States)-1], monday.Add(time.Second)
	h := newHost(t)
	id := h.triggered(o, "req_transport_retries_exceeded").ID
	for _, at := range []time.Time{monday, undated} {
		a := h.ask(ucx(at, *q, "")).is("incident", id)
		a.says([]string{a.Verdict}, "req_transport_retries_exceeded")
	}
	h.ask(ucx(undated, o.QPs[1], "")).is("nothing", "")
	h.ask(stamp(monday)+nccl(*q, 10)).is("nothing", "")

	congested := newHost(t)
	congested.triggered(o, "np_cnp_sent")
	congested.ask(ucx(monday, *q, "")).is("nothing", "")
}
