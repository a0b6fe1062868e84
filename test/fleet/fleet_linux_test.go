package fleet

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/testing/lab"
	"github.com/rocecap/rocecap/internal/testing/testenv"
)

var (
	keep  = flag.String("keep", "", "save the run in this new `folder`")
	saved = flag.String("saved", "", "boot no guest, and check the run that -keep saved in this `folder`")
)

// fault is something wrong with the switch, the applications that run into it, and what rocecap must suspect.
type fault struct {
	name  string
	begin func(lab.Fabric) error
	// cut says whether it loses the frames from one end to the other.
	cut          func(from, to lab.End) bool
	applications []application
	// disk adds the kernel's NVMe host on A, and its target on B.
	disk     bool
	suspects []suspect
}

const (
	perftestComplaint = "Failed status 12"
	verbsComplaint    = lab.RetriesExceeded
)

var faults = []fault{
	{
		name:  "port",
		begin: func(f lab.Fabric) error { return f.Isolate(lab.D2) },
		cut:   func(from, to lab.End) bool { return from == lab.D2 || to == lab.D2 },
		applications: []application{
			{"ucx_perftest", lab.A, lab.D2, verbsComplaint},
		},
		suspects: []suspect{portSuspect(lab.D2)},
	},
	{
		// One application loses its requests, and the other its answers.
		name:  "direction",
		begin: func(f lab.Fabric) error { return f.DropBetween(lab.B, lab.C) },
		cut:   func(from, to lab.End) bool { return from == lab.B && to == lab.C },
		applications: []application{
			{"ibv_rc_pingpong", lab.B, lab.C, verbsComplaint},
			{"ib_read_bw", lab.C, lab.B, perftestComplaint},
		},
		suspects: []suspect{directionSuspect(lab.B, lab.C)},
	},
	{
		// node-a suffers from both.
		name:  "two",
		begin: func(f lab.Fabric) error { return errors.Join(f.DropTo(lab.B), f.DropBetween(lab.A, lab.C)) },
		cut:   func(from, to lab.End) bool { return to == lab.B || from == lab.A && to == lab.C },
		applications: []application{
			{"ib_write_bw", lab.A, lab.C, perftestComplaint},
		},
		disk:     true,
		suspects: []suspect{portSuspect(lab.B), directionSuspect(lab.A, lab.C)},
	},
}

// The guest provokes the faults. The host asks nearly all the questions, which is much faster.
func TestFromTheErrorToTheSuspect(t *testing.T) {
	if *saved != "" {
		check(t, *saved)
		return
	}
	for _, program := range []string{"ip", "rdma", "nft", "nats-server", "dmesg"} {
		testenv.Program(t, program)
	}
	for _, f := range faults {
		for _, a := range f.applications {
			testenv.Program(t, a.program)
		}
	}
	test := lab.Test{
		Kernels: []lab.Kernel{lab.Linux612}, NeedsBinary: true, NeedsTraffic: true, Timeout: 15 * time.Minute, Guest: provoke,
		Host: func(t *testing.T, run string) {
			if *keep != "" {
				must(t, os.CopyFS(*keep, os.DirFS(run)))
			}
			check(t, run)
		},
	}
	if !lab.InGuest() {
		test.Env = []string{buildPreload(t)}
	}
	lab.Run(t, test)
}

func provoke(t *testing.T) {
	began := time.Now()
	reached := func(what string) { t.Logf("%4.1f s: %s", time.Since(began).Seconds(), what) }
	fabric, err := lab.StartFabric()
	must(t, err)
	must(t, errors.Join(fabric.Plug(ends...), os.MkdirAll(filepath.Join(home, "logs"), 0o755)))
	h := startHosts(t)
	reached("the daemons have joined")
	ctx, stopTraffic := context.WithCancel(t.Context())
	defer stopTraffic()
	m := &mesh{t: t, fabric: fabric, streams: map[pair]*stream{}}

	var truth []outage
	for n, f := range faults {
		m.fill(ctx)
		reached("all pairs have traffic")
		var d *disk
		if f.disk {
			d = connectDisk(t, fabric)
		}
		jobs := startJobs(t, f.applications, 18000+10*n)
		reached("the applications run")
		o := outage{Name: f.name, From: time.Now()}
		must(t, f.begin(fabric))
		if d != nil {
			o.Failures = append(o.Failures, d.readInVain())
		}
		for _, j := range jobs {
			o.Failures = append(o.Failures, j.awaitFailure())
		}
		o.Failures = append(o.Failures, m.awaitFailures(f.cut)...)
		reached("they have failed")
		h.awaitIncidents(o.Failures, o.From)
		must(t, fabric.Heal())
		o.Until = time.Now()
		truth = append(truth, o)
		reached("the fleet has the incidents of the fault " + f.name)
	}
	// So that the right incident is never just the newest between an application's two hosts.
	o := outage{Name: "bad keys", From: time.Now()}
	o.Failures = m.useBadKeys(ctx, pair{lab.A, lab.D2}, pair{lab.B, lab.C}, pair{lab.C, lab.B}, pair{lab.A, lab.C})
	h.awaitIncidents(o.Failures, o.From)
	o.Until = time.Now()
	reached("the fleet has those of the bad keys")

	stopTraffic()
	h.explain(truth[0].Failures[0])
	h.stop()
	encoded, err := json.MarshalIndent(append(truth, o), "", " ")
	must(t, err)
	must(t, os.WriteFile(filepath.Join(home, truthFile), encoded, 0o644))
	must(t, os.CopyFS(lab.Exchange, os.DirFS(home)))
	reached("all is saved")
}
