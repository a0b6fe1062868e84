package lab

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// End is one port of a host on the fabric.
type End struct {
	Host       string
	Device     string // the RDMA device
	Interface  string // the netdev under it
	Address    string
	SwitchPort string // the switch's netdev that it plugs into
}

// The fabric is Soft-RoCE devices and a switch that can lose frames. A and B are always there, and Plug adds the others.
//
//	node-a  rxe0 on ra ── sa ┐        ┌ sc ── rc under rxe2  node-c
//	                         ├ switch ┼ sd ── rd under rxe3  node-d
//	node-b  rxe1 on rb ── sb ┘        └ se ── re under rxe4  node-d
var (
	A  = newEnd("node-a", 1)
	B  = newEnd("node-b", 2)
	C  = newEnd("node-c", 3)
	D  = newEnd("node-d", 4)
	D2 = newEnd("node-d", 5)
)

func newEnd(host string, number int) End {
	letter := string(rune('a' + number - 1))
	return End{
		Host: host, Device: fmt.Sprint("rxe", number-1), Interface: "r" + letter, SwitchPort: "s" + letter,
		Address: fmt.Sprint(ipv4Prefix, number),
	}
}

const ipv4Prefix = "192.0.2."

// number is the last digit of the end's addresses, and names its routing table.
func (e End) number() string { return strings.TrimPrefix(e.Address, ipv4Prefix) }

func (e End) mac() string { return "02:00:00:00:00:0" + e.number() }

// fabricMTU has room for RoCE's largest path MTU.
const fabricMTU = 4200

// Fabric joins the ends. It lasts as long as the guest.
type Fabric struct{}

// StartFabric builds the guest's fabric on the first call.
func StartFabric() (Fabric, error) { return Fabric{}, buildFabric() }

var buildFabric = sync.OnceValue(func() error {
	if !InGuest() {
		return errors.New("the fabric rewrites the routing rules, so it is built only in a guest")
	}
	if _, err := output("", "modprobe", "--all", "veth", "bridge", "crc32_generic", "rdma_rxe", "rdma_ucm"); err != nil {
		return err
	}
	// All addresses are this kernel's own, yet each must be accepted as a sender and answered for on one link only.
	for _, setting := range []string{"all/accept_local", "all/arp_ignore"} {
		if err := os.WriteFile("/proc/sys/net/ipv4/conf/"+setting, []byte("1"), 0); err != nil {
			return err
		}
	}
	// Soft-RoCE lives in the first network namespace only, where the local table would short-cut the wire.
	// So that table moves behind the rules of each end.
	const commands = `rule add pref 300 lookup local
rule del pref 0
link add switch type bridge mcast_snooping 0
link set switch addrgenmode none
link set switch up
`
	if err := feed(commands, "ip", "-batch", "-"); err != nil {
		return err
	}
	return Fabric{}.Plug(A, B)
})

var plugged []End

// Plug adds those of the ends that are not on the switch yet. Each reaches every other by IPv4.
func (Fabric) Plug(ends ...End) error {
	var wiring, devices strings.Builder
	for _, end := range ends {
		if slices.Contains(plugged, end) {
			continue
		}
		wiring.WriteString(end.wiring())
		for _, peer := range plugged {
			wiring.WriteString(end.route(peer) + peer.route(end))
		}
		fmt.Fprintf(&devices, "link add %s type rxe netdev %s\n", end.Device, end.Interface)
		plugged = append(plugged, end)
	}
	if err := feed(wiring.String(), "ip", "-batch", "-"); err != nil {
		return err
	}
	return feed(devices.String(), "rdma", "-b", "-")
}

// address returns one of the end's four: 192.0.2.N and 2001:db8::N, and as second ones the same with 1N.
func (e End) address(ipv6, second bool) string {
	prefix, host := ipv4Prefix, e.number()
	if ipv6 {
		prefix = "2001:db8::"
	}
	if second {
		host = "1" + host
	}
	return prefix + host
}

// addAddresses waits for a workload that needs them, so that other tests find one address on each end, at GID index 1.
var addAddresses = sync.OnceValue(func() error {
	second := A.address(false, true)
	ipv4 := fmt.Sprintf("address add %[1]s/24 dev %[2]s\nrule add pref 200 from %[1]s to %[3]s lookup 1\n", second, A.Interface, B.Address)
	ipv6 := "rule add pref 300 lookup local\nrule del pref 0\n" + A.ipv6Wiring(B) + B.ipv6Wiring(A)
	return errors.Join(feed(ipv4, "ip", "-batch", "-"), feed(ipv6, "ip", "-6", "-batch", "-"))
})

func (e End) ipv6Wiring(peer End) string {
	return strings.NewReplacer(
		"NETDEV", e.Interface, "FIRST_IP", e.address(true, false), "SECOND_IP", e.address(true, true),
		"PEER_MAC", peer.mac(), "PEER_IP", peer.address(true, false), "TABLE", e.number(),
	).Replace(`address add FIRST_IP/64 dev NETDEV nodad
address add SECOND_IP/64 dev NETDEV nodad
neighbour add PEER_IP dev NETDEV lladdr PEER_MAC nud permanent
route add PEER_IP dev NETDEV table TABLE
rule add pref 100 iif NETDEV lookup local
rule add pref 200 from FIRST_IP to PEER_IP lookup TABLE
rule add pref 200 from SECOND_IP to PEER_IP lookup TABLE
`)
}

func (e End) wiring() string {
	return strings.NewReplacer(
		"NETDEV", e.Interface, "PORT", e.SwitchPort, "OWN_MAC", e.mac(), "OWN_IP", e.Address, "MTU", strconv.Itoa(fabricMTU),
	).Replace(`link add NETDEV address OWN_MAC mtu MTU type veth peer name PORT mtu MTU
link set PORT addrgenmode none
link set NETDEV addrgenmode none
link set PORT up master switch
link set NETDEV up
address add OWN_IP/24 dev NETDEV
rule add pref 100 iif NETDEV lookup local
`)
}

func (e End) route(peer End) string {
	return strings.NewReplacer(
		"NETDEV", e.Interface, "OWN_IP", e.Address, "PEER_MAC", peer.mac(), "PEER_IP", peer.Address, "TABLE", e.number(),
	).Replace(`neighbour add PEER_IP dev NETDEV lladdr PEER_MAC nud permanent
route add PEER_IP dev NETDEV table TABLE
rule add pref 200 from OWN_IP to PEER_IP lookup TABLE
`)
}

func feed(input, program string, args ...string) error {
	cmd := exec.Command(program, args...)
	cmd.Stdin = strings.NewReader(input)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", program, err, out)
	}
	return nil
}
