package text

import (
	"fmt"

	"github.com/rocecap/rocecap/packet"
)

// Owner names who holds a QP: "train, pid 4242, rank 3" or "kernel nvme_rdma".
func Owner(o packet.Owner) string {
	name := Line(o.Command)
	switch {
	case o.Kernel:
		name = "kernel " + name
	case name == "":
		name = fmt.Sprintf("pid %d", o.PID)
	case o.PID != 0:
		name += fmt.Sprintf(", pid %d", o.PID)
	}
	if o.Job.Launcher != "" {
		name += fmt.Sprintf(", rank %d", o.Job.Rank)
	}
	return name
}
