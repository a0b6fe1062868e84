package lab

import (
	"errors"
	"fmt"
	"os"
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

// DropPath loses the frames from one end that have a connection's UDP source port, as one dead path among many would, until Heal.
func (Fabric) DropPath(from End, of Connection) error {
	return drop(from, fmt.Sprint("udp sport ", of.sourcePort()), nil)
}

// DropBetween loses the RoCE frames from one end to another, and none on the way back, until Heal.
func (Fabric) DropBetween(from, to End) error { return drop(from, "ip daddr "+to.Address, nil) }

// DropTo loses the RoCE frames that the switch should deliver to an end, while its link stays up, until Heal.
func (Fabric) DropTo(to End) error { return addRules(plugged, "ip daddr "+to.Address+" drop") }

// Isolate is Drop and DropTo at once.
func (Fabric) Isolate(end End) error {
	return addRules(plugged, "ip saddr "+end.Address+" drop", "ip daddr "+end.Address+" drop")
}

func drop(from End, match string, frames []int) error {
	if len(frames) > 0 {
		chosen := make([]string, len(frames))
		for i, frame := range frames {
			chosen[i] = strconv.Itoa(frame)
		}
		match += " numgen inc mod 2147483647 { " + strings.Join(chosen, ", ") + " }"
	}
	return addRules([]End{from}, match+" drop")
}

// RewriteID gives the IPv4 packets from one end another identification, which the ICRC covers, until Heal.
func (Fabric) RewriteID(from End) error { return addRules([]End{from}, "ip id set 0") }

// Corrupt overwrites the second byte after the BTH of each frame from one end, until Heal.
func (Fabric) Corrupt(from End) error { return addRules([]End{from}, "@th,168,8 set 0xa5") }

// addRules applies the rules, all at one instant, to the RoCE frames that enter the switch from those ends.
func addRules(from []End, rules ...string) error {
	var commands strings.Builder
	commands.WriteString("add table netdev lab\n")
	for _, end := range from {
		fmt.Fprintf(&commands, "add chain netdev lab %[1]s { type filter hook ingress device %[1]s priority filter; }\n", end.SwitchPort)
		for _, rule := range rules {
			fmt.Fprintf(&commands, "add rule netdev lab %s udp dport 4791 %s\n", end.SwitchPort, rule)
		}
	}
	return feed(commands.String(), "nft", "--file", "-")
}

// Delay holds up the frames on their way to an end, until Heal.
func (Fabric) Delay(to End, delay time.Duration) error { return netem(to, delay, "") }

// Reorder is Delay, except for one frame in every so many, which overtakes the others.
func (Fabric) Reorder(to End, delay time.Duration, every int) error {
	return netem(to, delay, fmt.Sprint("reorder 100% gap ", every))
}

func netem(to End, delay time.Duration, options string) error {
	tc := func(command string) error { return feed(command+"\n", "tc", "-batch", "-") }
	return untilHeal(
		tc(fmt.Sprintf("qdisc add dev %s root netem delay %dus %s", to.SwitchPort, delay.Microseconds(), options)),
		func() error { return tc("qdisc del dev " + to.SwitchPort + " root") })
}

// Unplug takes an end's link away, until Heal.
func (Fabric) Unplug(end End) error {
	set := func(state string) error { return feed("link set "+end.SwitchPort+" "+state+"\n", "ip", "-batch", "-") }
	return untilHeal(set("down"), func() error {
		return errors.Join(set("up"), awaitCarrier(end))
	})
}

// awaitCarrier is needed because the kernel acts on a link's return up to a second late.
func awaitCarrier(end End) error {
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		link, _ := os.ReadFile("/sys/class/net/" + end.Interface + "/operstate")
		bridged, _ := os.ReadFile("/sys/class/net/" + end.SwitchPort + "/brport/state")
		if string(link) == "up\n" && string(bridged) == "3\n" { // forwarding
			return nil
		}
	}
	return fmt.Errorf("%s did not get its link back", end.Interface)
}

// repairs undo the faults that are no rule of the switch.
var repairs []func() error

func untilHeal(err error, repair func() error) error {
	if err == nil {
		repairs = append(repairs, repair)
	}
	return err
}

// Heal ends every fault.
func (Fabric) Heal() error {
	err := feed("add table netdev lab\ndelete table netdev lab\n", "nft", "--file", "-")
	for _, repair := range repairs {
		err = errors.Join(err, repair())
	}
	repairs = nil
	return err
}
