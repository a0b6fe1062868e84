package source

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/rdma"
)

// trafficLook is well above the time for which the kernel caches a counter.
const trafficLook = 200 * time.Millisecond

// portUse is what can show that a port is in use. No one of them sees every user.
type portUse struct {
	users   func(device string) ([]packet.Owner, error)
	qps     func(device string) ([]packet.QP, error)
	traffic func() packet.Count
}

// XDPRisk says what a drop of the link could break, which attaching XDP causes on a hardware port. It returns "" only if
// the target is known to be idle, or is no such port.
func XDPRisk(t rdma.Target) string {
	if t.Device == nil || t.Device.Software {
		return ""
	}
	return portUse{rdma.Users, rdma.QPs, t.Port.Traffic}.sign(t.Port)
}

func (u portUse) sign(port rdma.Port) string {
	// The QPs of DEVX and DC, which most MPI jobs use, are in no listing. Their process's context is.
	users, err := u.users(port.Device)
	if err != nil {
		return fmt.Sprintf("%v may be in use (%v)", port, err)
	}
	if users = slices.DeleteFunc(users, func(o packet.Owner) bool { return o.PID == os.Getpid() }); len(users) > 0 {
		return fmt.Sprintf("%s is open in %s", port.Device, nameUsers(users))
	}
	// The kernel's own users, such as NVMe-oF, have no context.
	qps, err := u.qps(port.Device)
	if err != nil {
		return fmt.Sprintf("%v may have connected QPs (%v)", port, err)
	}
	qps = slices.DeleteFunc(qps, func(q packet.QP) bool {
		return q.Port != port.Number || q.RQPN == 0 || q.State != "RTR" && q.State != "RTS"
	})
	if len(qps) > 0 {
		return fmt.Sprintf("%v has %s", port, text.Count(len(qps), "connected QP"))
	}
	before := u.traffic()
	time.Sleep(trafficLook)
	if after := u.traffic(); before.Known && after.N > before.N {
		return fmt.Sprintf("%v carries RDMA traffic", port)
	}
	return ""
}

func nameUsers(users []packet.Owner) string {
	const mostNamed = 3
	var names []string
	for _, user := range users[:min(len(users), mostNamed)] {
		if user.PID == 0 {
			names = append(names, "a process that cannot be named from here")
		} else {
			names = append(names, text.Owner(user))
		}
	}
	if more := len(users) - mostNamed; more > 0 {
		names = append(names, fmt.Sprint(more, " more"))
	}
	return strings.Join(names, " and ")
}
