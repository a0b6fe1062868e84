package fleet

import (
	"cmp"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/testing/lab"
	"github.com/rocecap/rocecap/internal/testing/proc"
)

// disk is B's RAM disk as A sees it. Here the kernel is the application, and dmesg its log.
type disk struct {
	t          *testing.T
	path       string
	disconnect func() error
	// qp is that of the I/O queue.
	qp listedQP
}

func connectDisk(t *testing.T, fabric lab.Fabric) *disk {
	d := &disk{t: t}
	var err error
	// A busy guest may miss a keep-alive with nothing wrong.
	d.path, d.disconnect, err = fabric.ConnectNVMe(t.Context(), "keep_alive_tmo=3600")
	must(t, err)
	kernels := slices.DeleteFunc(listQPs(t, lab.A), func(qp listedQP) bool { return qp.PID != 0 })
	d.qp = slices.MaxFunc(kernels, func(a, b listedQP) int { return cmp.Compare(a.LQPN, b.LQPN) })
	return d
}

// readInVain returns when the driver has given up on a read, and the disk is gone.
func (d *disk) readInVain() failure {
	const milliseconds = "6000"
	timeouts, _ := filepath.Glob("/sys/class/nvme/nvme*/nvme*/queue/io_timeout")
	for _, path := range timeouts {
		must(d.t, os.WriteFile(path, []byte(milliseconds), 0))
	}
	reader := proc.Start(d.t, proc.Here, exec.Command("dd", "if="+d.path, "of=/dev/null", "count=1", "iflag=direct"))
	var log []byte
	proc.Eventually(d.t, "the read to time out", func() bool {
		time.Sleep(500 * time.Millisecond)
		var err error
		log, err = exec.Command("dmesg", "--time-format", "iso").Output()
		must(d.t, err)
		return strings.Contains(string(log), "starting error recovery")
	})
	f := failure{From: lab.A, To: lab.B, QPN: d.qp.LQPN, PeerQPN: d.qp.RQPN, Log: filepath.Join("logs", "dmesg.log")}
	must(d.t, errors.Join(os.WriteFile(filepath.Join(home, f.Log), log, 0o644), d.disconnect()))
	reader.AwaitExit()
	return f
}
