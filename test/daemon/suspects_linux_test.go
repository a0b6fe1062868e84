package daemon

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rocecap/rocecap/packet"
)

func TestTopNamesARunningJobAmongManyQPs(t *testing.T) {
	c, _ := newCrowdedHost(t, exchangesOf(lateQP, 20_000, 20_000), time.Millisecond)
	must(t, c.Release())
	top := c.command("top", "--json")
	top.Await("the owner", func() bool { return strings.Contains(top.Stdout(), fmt.Sprintf(`"pid":%d`, os.Getpid())) })
	top.Signal(syscall.SIGINT)
	top.WantExit(0)
}

func TestATriggerFindsTheFailedQPAmongMany(t *testing.T) {
	const answered, retries = 20, 7
	c, driver := newCrowdedHost(t, exchangesOf(lateQP, answered+1+retries, answered), 20*time.Millisecond)
	d := c.daemon("\n    recorder: {memory: 4MiB, after: 10ms}\n    triggers: [{counter: qp-errors}]").ready(1)
	must(t, c.Release())
	d.untilMatched("nic", 2*answered+1+retries)
	d.await("the QP in good health", func() bool {
		return strings.Contains(d.journalOnDisk(), fmt.Sprintf(`"lqpn":%d`, lateQP))
	})
	driver.FailQP("mlx5_0", lateQP)
	c.set(fatalCounter, 6)
	in := d.incident("nic", 1)
	if !slices.ContainsFunc(infoOf(t, in.capture).QPs, func(q packet.QP) bool { return q.LQPN == lateQP && q.State == "ERR" && q.PID == os.Getpid() }) {
		t.Errorf("the incident lacks the failed QP: %s", in.Verdict)
	}
	t.Log(in.Verdict)
	d.stop()
}

// journalOnDisk leaves out what is being written just now.
func (d *daemon) journalOnDisk() string {
	var lines []byte
	for _, path := range d.glob(".state/journal-*") {
		data, _ := os.ReadFile(path)
		lines, _ = unzstd.DecodeAll(data, lines)
	}
	return string(lines)
}
