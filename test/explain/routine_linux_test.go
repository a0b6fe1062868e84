package explain

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/testing/rcsim"
	"github.com/rocecap/rocecap/packet"
)

func TestRecordingsExplainWhatNoIncidentDoes(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	o, well := simulate(monday, blackHole(1, 2)), simulate(monday.Add(time.Hour), rcsim.Config{Seed: 3})
	h.record(o, "")
	h.record(well, "")
	h.incident(simulate(monday.Add(-time.Hour), blackHole(2, 2)).renumbered(0x100))
	for _, q := range o.failed {
		h.ask(ucx(monday, q, "")).is("recordings", "").about(q).tells("connected", "healthy", "first-sign", "failure", "exit")
	}
	a := h.ask("--at", "2025-03-03 12:00").is("recordings", "")
	a.says([]string{a.Verdict}, "never answered")
	a = h.ask("--at", "2025-03-03 13:00").is("recordings", "")
	a.says([]string{a.Verdict}, "ok: ")
	a = h.ask(ucx(well.at, well.QPs[0], "")).is("nothing", "")
	a.says([]string{a.Verdict}, "no sign of a fault")

	// The journal gives the time that the log lacks.
	h.ask(ucx(undated, o.failed[1], "")).is("nothing", "")
	h.journal(o.QPs...)
	line := ucx(undated, o.failed[1], "")
	h.ask(line).is("recordings", "").about(o.failed[1])
}

func TestTheJournalAloneTellsOfAFailedQP(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	o := simulate(monday, blackHole(1, 2))
	o.QPs[1].Destroyed = monday.Add(3 * time.Second)
	h.journal(o.QPs...)
	a := h.ask(stamp(monday)+nccl(o.QPs[1], 12)).is("journal", "").about(o.QPs[1]).tells("connected", "healthy", "failure", "exit")
	a.says([]string{a.json}, "Nothing shows what it carried")
	a.says(a.NotKept, "no routine recordings")

	stranger := o.QPs[0]
	stranger.GID, stranger.PeerGID = netip.MustParseAddr("198.51.100.1"), netip.MustParseAddr("198.51.100.2")
	a = h.ask(stamp(monday)+nccl(stranger, 12)).is("nothing", "")
	a.says(a.NotKept, "No QP in the journal has the address 198.51.100.1")
}

func TestTheJournalEndsTheStoryOfAnIncident(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	o := simulate(monday, blackHole(1, 1))
	id, q := h.incident(o).ID, o.failed[0]
	q.Destroyed = monday.Add(time.Minute)
	h.journal(q)
	a := h.ask(id)
	a.says([]string{a.Story.Steps[len(a.Story.Steps)-1].Text}, "destroyed")
}

func TestALaterIncidentHasTheTimeline(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	o := simulate(monday, blackHole(1, 1))
	line := &o.Timelines[0]
	line.Start, line.Seconds, line.Series, line.Peers = monday.Add(-10*time.Minute), 600, nil, nil
	line.LinkDown.From, line.LinkDown.Values = 120, []packet.Count{packet.Exactly(1), packet.Exactly(1)}
	h.incident(o)
	a := h.ask("--at", "2025-03-03 11:52:05").is("timeline", "")
	a.says([]string{a.Verdict}, "mlx5_0:1 had no link for 2 seconds, from 11:52:00")
	a = h.ask("--at", "2025-03-03 11:55:00").is("nothing", "")
	a.says(a.Counters, "kept its link")
}

func TestWhatWasNotKept(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	first, second, third := simulate(monday, rcsim.Config{}), simulate(monday.Add(2*time.Hour), rcsim.Config{}), simulate(monday.Add(4*time.Hour), rcsim.Config{})
	h.record(first, "gid 192.0.2.2")
	h.record(second, "")
	h.record(third, "", packet.Gap{From: monday.Add(3 * time.Hour).UnixNano(), To: third.Frames[0].Time, Reason: packet.StandbyReason})
	for at, want := range map[string]string{
		"2025-03-01 12:00": "The recordings of policy main begin at 2025-03-03 11:59:5",
		"2025-03-01":       "The recordings of policy main begin at 2025-03-03 11:59:5",
		"2025-03-03 13:00": "Policy main recorded nothing from 2025-03-03 12:00:0",
		"2025-03-03 15:30": "stood by",
		"2025-03-04 12:00": "The recordings of policy main end at 2025-03-03 16:00:0",
		"2999-01-01 12:00": "has not come yet",
	} {
		a := h.ask("--at", at).is("nothing", "")
		a.says(a.NotKept, want)
	}
	q := first.QPs[0]
	q.PeerGID, q.PID = netip.MustParseAddr("192.0.2.9"), 7
	a := h.ask(stamp(monday)+nccl(q, 12)).is("nothing", "")
	a.says(a.NotKept, `leaves out that connection: "gid 192.0.2.2"`)

	for record, want := range map[string]string{"record: {keep: 1d}": "Its keep of 1d has deleted", "triggers: [{event: stall}]": "No policy has record"} {
		config := fmt.Sprintf("version: 1\ndirectory: %s\nsocket: %[1]s/absent\npolicies: [{name: main, interface: eth9, %s}]\n", h.directory, record)
		a := h.ask("--at", "2025-03-01 12:00", "-c", writeFile(t, "config.yaml", config)).is("nothing", "")
		a.says(a.NotKept, want)
	}
}
