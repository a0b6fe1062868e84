package daemon

import (
	"os/exec"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/testing/lab"
	"github.com/rocecap/rocecap/roce"
)

// testTenFailures fails ten jobs in ten ways, one after another. Each job exits as soon as it has failed.
func testTenFailures(t *testing.T, fabric lab.Fabric) {
	const (
		good     = 10
		exceeded = "transport retry counter exceeded"
		timeout  = 16 // 268 ms
	)
	d, began := startShipped(t), time.Now()
	nothing := func(*lab.Traffic) error { return nil }
	type expected struct {
		name, kind string
		qpn        uint32
		psn        int
	}
	var failures []expected
	for n, c := range []struct {
		name, kind, status string
		workload           lab.Workload
		fault              func(*lab.Traffic) error
	}{
		{"a stale key in a WRITE", "remote-access", "remote access error", lab.Workload{Verb: lab.Write, BadKey: true}, nothing},
		{"lost requests", "stall", exceeded, lab.Workload{}, func(*lab.Traffic) error { return fabric.Drop(lab.A) }},
		{"lost ACKs", "stall", exceeded, lab.Workload{Verb: lab.Write}, func(*lab.Traffic) error { return fabric.Drop(lab.B) }},
		{"no receives", "rnr", "RNR retry counter exceeded", lab.Workload{Receives: good, RNRRetries: 4}, nothing},
		{"a killed peer", "stall", exceeded, lab.Workload{}, func(traffic *lab.Traffic) error {
			defer time.Sleep(500 * time.Millisecond) // for its QP to go
			return syscall.Kill(traffic.ResponderPID, syscall.SIGKILL)
		}},
		{"a stale key in a READ", "remote-access", "remote access error", lab.Workload{Verb: lab.Read, BadKey: true}, nothing},
		{"lost READ responses", "stall", exceeded, lab.Workload{Verb: lab.Read}, func(*lab.Traffic) error { return fabric.Drop(lab.B) }},
		{"a small MTU", "mtu", exceeded, lab.Workload{Size: 4096, MTU: roce.MTU4096, PauseAt: -1}, func(*lab.Traffic) error { return fabric.DropLarger(lab.A, 1500) }},
	} {
		w, failing := c.workload, good
		if w.Messages, w.FirstPSN, w.Timeout = good+1, 100_000*(n+1), timeout; w.PauseAt < 0 {
			w.PauseAt, failing = 0, 0
		} else {
			w.PauseAt = good
		}
		traffic := connect(t, fabric, w)
		if failing > 0 {
			_, err := traffic.Run()
			must(t, err)
		}
		must(t, c.fault(traffic))
		runToFailure(t, traffic, c.status)
		_ = traffic.Close() // It tells of a peer that was killed.
		must(t, fabric.Heal())
		failures = append(failures, expected{c.name, c.kind, traffic.Connections[0].ResponderQPN, w.FirstPSN + failing})
	}
	if out, err := exec.CommandContext(t.Context(), "rping", "-c", "-a", lab.B.Address, "-I", lab.A.Address).CombinedOutput(); err == nil {
		t.Fatalf("rping connected to nobody: %s", out)
	}
	connect(t, fabric, lab.Workload{})
	for _, state := range []string{"down", "up"} {
		must(t, exec.CommandContext(t.Context(), "ip", "link", "set", lab.A.SwitchPort, state).Run())
		d.await("the link to be "+state, func() bool { return d.status().Policies[0].LinkDown == (state == "down") })
	}
	failures = append(failures, expected{name: "nobody listening", kind: "cm-reject"}, expected{name: "a pulled cable", kind: "link"})
	took := time.Since(began)

	time.Sleep(500 * time.Millisecond) // for the last trigger to be seen
	d.stop()
	incidents := d.incidents("default")
	for _, want := range failures {
		if !slices.ContainsFunc(incidents, func(i incident) bool {
			return slices.ContainsFunc(i.Analysis.Findings, func(f finding) bool {
				return f.Kind == want.kind && f.Severity == "error" && !f.Earlier && (want.qpn == 0 || f.QPN == want.qpn && f.PSN == want.psn)
			})
		}) {
			t.Errorf("no incident is about %+v", want)
		}
	}
	t.Logf("%d failures in %v made %d incidents", len(failures), took, len(incidents))
	for _, i := range incidents {
		t.Logf("%d triggers: %s", len(i.Triggers), i.Verdict)
	}
}
