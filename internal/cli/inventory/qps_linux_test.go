package inventory

import (
	"fmt"
	"maps"
	"os"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/host/qp"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/rdma"
)

func TestQPsFromBeforeARestart(t *testing.T) {
	const noPID = 1 << 23 // above the kernel's limit
	now, self := time.Now(), os.Getpid()
	started, _ := rdma.Started(self)
	if age := now.Sub(started); age < -startError || age > time.Hour {
		t.Fatalf("this test started %s ago", age)
	}
	earlierBoot := rdma.Booted().Add(-time.Hour)
	restart := now.Add(time.Minute)
	for _, following := range []bool{true, false} {
		for _, since := range []time.Time{earlierBoot, restart.Add(time.Minute)} {
			past, lqpn := &qp.Past{Since: since}, uint32(1)
			add := func(name string, pid int, created time.Time, devx bool) packet.QP {
				lqpn++
				listed := packet.QP{Device: "mlx5_0", Port: 1, LQPN: lqpn, RQPN: 9, State: "RTS", Owner: packet.Owner{PID: pid, Command: name}}
				story := listed
				story.Created, story.DEVX, story.MTU = created, devx, 4096
				past.Add(&story)
				return listed
			}
			add("living", self, now, true)
			add("ended", noPID, now, true)
			add("pid reused", self, started.Add(-2*startError), true)
			add("rebooted", 1, earlierBoot, true)
			add("unlisted", self, now, false)
			listing := []packet.QP{add("survivor", self, now, false), add("lookalike", self, earlierBoot, false)}
			past.Restart(restart)
			for _, one := range listing {
				past.Add(&one)
			}

			got := map[string]string{}
			for _, one := range (QPQuery{Journal: past, Following: following, Gone: true}).join(listing) {
				got[one.Command] += fmt.Sprint(one.Gone, one.MTU)
			}
			want := map[string]string{"living": "false 4096", "ended": "true 4096", "pid reused": "true 4096", "survivor": "false 4096", "lookalike": "false 0"}
			if since.Before(restart) {
				want["rebooted"], want["unlisted"] = "true 4096", "true 4096"
				want["lookalike"] = "false 0" + "true 4096"
			}
			if !maps.Equal(got, want) {
				t.Errorf("following %v, since %s:\ngot  %v\nwant %v", following, since, got, want)
			}
		}
	}
}
