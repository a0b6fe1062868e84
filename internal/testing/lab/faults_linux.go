package lab

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/rocecap/rocecap/roce"
)

// Drop makes the switch lose RoCE frames from one end, until Heal. The frames are counted from 0, starting now;
// with no numbers, all are lost.
func (Fabric) Drop(from End, frames ...int) error { return drop(from, "", frames) }

// DropOpcode is Drop among the frames with that opcode alone.
func (Fabric) DropOpcode(from End, opcode roce.Opcode, frames ...int) error {
	return drop(from, fmt.Sprintf("@th,64,8 %d", uint8(opcode)), frames)
}

// DropLarger loses the RoCE frames whose IP packet exceeds mtu bytes, as a misconfigured link would, until Heal.
func (Fabric) DropLarger(from End, mtu int) error {
	return drop(from, fmt.Sprintf("meta length > %d", mtu), nil)
}

func drop(from End, match string, frames []int) error {
	rule := "udp dport 4791 " + match
	if len(frames) > 0 {
		chosen := make([]string, len(frames))
		for i, frame := range frames {
			chosen[i] = strconv.Itoa(frame)
		}
		rule += " numgen inc mod 2147483647 { " + strings.Join(chosen, ", ") + " }"
	}
	return feed(fmt.Sprintf(`add table netdev lab
add chain netdev lab %[1]s { type filter hook ingress device %[1]s priority filter; }
add rule netdev lab %[1]s %[2]s drop
`, from.SwitchPort, rule), "nft", "--file", "-")
}

// Heal ends every drop.
func (Fabric) Heal() error {
	return feed("add table netdev lab\ndelete table netdev lab\n", "nft", "--file", "-")
}

// Reorder delays the frames on their way to an end, except for one in every so many, which overtakes the others.
// It lasts until restore is called.
func (Fabric) Reorder(to End, delay time.Duration, every int) (restore func() error, err error) {
	tc := func(command string) error { return feed(command+"\n", "tc", "-batch", "-") }
	return func() error { return tc("qdisc del dev " + to.SwitchPort + " root") },
		tc(fmt.Sprintf("qdisc add dev %s root netem delay %dus reorder 100%% gap %d", to.SwitchPort, delay.Microseconds(), every))
}
