package rdma

import (
	"net/netip"
	"os"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rocecap/rocecap/packet"
)

func TestJobIn(t *testing.T) {
	for environ, want := range map[string]packet.Job{
		"":                                       {},
		"A=1|OMPI_COMM_WORLD_RANK=0|":            {Launcher: "mpi"},
		"SLURM_PROCID=1|PMIX_RANK=7":             {Launcher: "mpi", Rank: 7},
		"SLURM_PROCID=1|RANK=9|LOCAL_RANK=1|":    {Launcher: "torch", Rank: 9},
		"RANK=0|SLURM_PROCID=4|":                 {Launcher: "slurm", Rank: 4},
		"RANK=3|":                                {Launcher: "torch", Rank: 3},
		"RANK=-1|PMI_RANK=x|MYRANK=2|=4|RANK|":   {},
		"LOCAL_RANK=2|NOTE=RANK=1|":              {},
		strings.Repeat("x", 4096) + "RANK=1|":    {},
		strings.Repeat("x", 9000) + "|RANK=1|B|": {Launcher: "torch", Rank: 1},
	} {
		if got := jobIn(strings.NewReader(strings.ReplaceAll(environ, "|", "\x00"))); got != want {
			t.Errorf("%.60s: got %v, want %v", environ, got, want)
		}
	}
}

func TestStuckProcessIsReadOnceAndHoldsUpNobody(t *testing.T) {
	clear(jobLookups.byProcess)
	makeTree(t, &procRoot, "10/comm=stuck\n21/status=Tgid:\t20\n21/comm=worker\n20/comm=train\n20/environ=PMI_RANK=2")
	must(t, syscall.Mkfifo(procFile(10, "environ"), 0o600)) // blocks its reader
	list := func() []packet.QP {
		owners := processes{}
		var qps []packet.QP
		for _, tid := range []int{10, 21} {
			p := owners.ofThread(tid)
			qps = append(qps, packet.QP{Owner: packet.Owner{PID: p.pid, Command: p.command}})
		}
		addJobs(qps, owners)
		return qps
	}
	await := func(i int, want packet.Owner) {
		t.Helper()
		for deadline := time.Now().Add(10 * time.Second); list()[i].Owner != want; time.Sleep(time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatalf("got %+v, want %+v", list()[i].Owner, want)
			}
		}
	}
	await(0, packet.Owner{PID: 10, Command: "stuck"})
	await(1, packet.Owner{PID: 20, Command: "train", Job: packet.Job{Launcher: "mpi", Rank: 2}})

	// Only the first read can get this: a later one would block.
	must(t, os.WriteFile(procFile(10, "environ"), []byte("RANK=6"), 0))
	await(0, packet.Owner{PID: 10, Command: "stuck", Job: packet.Job{Launcher: "torch", Rank: 6}})

	// The pid goes to a new process of the same name.
	must(t, os.WriteFile(procFile(20, "stat"), []byte("20 (train) S"+strings.Repeat(" 5", 30)), 0o644))
	must(t, os.WriteFile(procFile(20, "environ"), nil, 0))
	await(1, packet.Owner{PID: 20, Command: "train"})
}

func TestStaleConnectionIsNotLentToANewQP(t *testing.T) {
	stale := connection{peer: netip.MustParseAddrPort("192.0.2.2:4420"), owner: packet.Owner{PID: 7}}
	for pid, want := range map[int]bool{7: true, 8: false} {
		qp := packet.QP{Type: "RC", Owner: packet.Owner{PID: pid}}
		if stale.describe(&qp); qp.Peer.IsValid() != want {
			t.Errorf("pid %d: peer %v", pid, qp.Peer)
		}
	}
}

func TestCgroupIn(t *testing.T) {
	for cgroups, want := range map[string]string{
		"0::/\n": "", "0::/slurm/job_7:a\n": "/slurm/job_7:a", "2:cpu:/\n1:memory:/kubepods/pod1\n0::/\n": "/kubepods/pod1", "": "",
	} {
		if got := cgroupIn(cgroups); got != want {
			t.Errorf("%q: got %q, want %q", cgroups, got, want)
		}
	}
}

func TestASlowListingIsPaidForInFull(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var b budget
		began := time.Now()
		time.Sleep(time.Minute)
		b.charge(began)
		if want := (listingShare-1)*time.Minute - listingShare*listingCredit; b.rest(0) != want || b.rest(askingCredit) != want-listingShare*askingCredit {
			t.Errorf("a rest of %s, want %s", b.rest(0), want)
		}
	})
}
