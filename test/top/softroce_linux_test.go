package top

import (
	"fmt"
	"os/exec"
	"slices"
	"syscall"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/lab"
	"github.com/rocecap/rocecap/internal/testing/proc"
)

func TestSoftRoCE(t *testing.T) {
	t.Parallel()
	lab.Run(t, lab.Test{Kernels: []lab.Kernel{lab.Linux612}, NeedsBinary: true, Guest: func(t *testing.T) {
		_, err := lab.StartFabric()
		must(t, err)
		// This check of extcap runs here to save booting another guest.
		wantMatch(t, launch(t, proc.Here, lab.Binary(t), "--extcap-interfaces").exits(0).Stdout(),
			`^interface \{value=rocecap-rxe0-1\}\{display=Soft-RoCE rxe0:1 on ra\}$`)
		r := top(t, proc.Here, "--json", "--interval", "1s")
		// Without privilege there is no source, and the owners are still known.
		blind := launch(t, proc.Here, untilInterrupted("setpriv", "--bounding-set=-all", "--inh-caps=-all", lab.Binary(t), "top", "-d", lab.A.Device)...)
		awaitMatch(t, r.Stderr, `capturing on rxe0:1 \(tc\), rxe1:1 \(tc\)`)
		awaitMatch(t, blind.Stderr, "counters only")

		server := launch(t, proc.Here, "rping", "-s", "-a", lab.B.Address)
		awaitMatch(t, func() string {
			out, _ := exec.Command("rdma", "res", "show", "cm_id").Output()
			return string(out)
		}, "LISTEN")
		client := launch(t, proc.Here, "env", "OMPI_COMM_WORLD_RANK=3", "rping", "-c", "-I", lab.A.Address, "-a", lab.B.Address)
		pids := [2]int{client.PID(), server.PID()}
		awaitMatch(t, r.Stdout, fmt.Sprintf(`"pid":%d,"comm":"rping","job":\{"launcher":"mpi","rank":3\}`, pids[0]),
			fmt.Sprintf(`"pid":%d`, pids[1]), `"write":[1-9]\d`)
		client.Signal(syscall.SIGSTOP) // which leaves its QP, and frees the guest's CPU

		wantMatch(t, blind.interrupt().Stdout(), `^rxe0:1 +ACTIVE +[1-9]\S* +[1-9]\S* +\d+ +1 none +ra$`, `counters only: .*(root|sudo|CAP_)`,
			fmt.Sprintf(`^  %d rping.* - +- +- +- +- +- +- - +rxe0:1 192.0.2.1 0x\w+ 192.0.2.2 0x\w+ RC RTS$`, pids[0]))

		samples := r.interrupt().samples()
		last := samples[len(samples)-1]
		for i, end := range []lab.End{lab.A, lab.B} {
			at := slices.IndexFunc(last.Connections, func(c connection) bool { return c.Port == end.Device+":1" })
			if at < 0 || len(last.Connections) != 2 {
				t.Fatalf("want a connection on each port: %+v", last.Connections)
			}
			c := last.Connections[at]
			if local := c.Ends[0]; c.Paired != "cm" || local.Address != end.Address || local.Owner.PID != pids[i] || local.Total.Operations.Send == 0 {
				t.Errorf("%s has %+v, want pid %d", end.Device, c, pids[i])
			}
		}
	}})
}
