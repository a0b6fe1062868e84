package rdma

import (
	"errors"
	"net/netip"
	"os"
	"reflect"
	"testing"

	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

const oddHost = `
pci/0000:3a:00.0/0000:3b:00.0/driver -> drivers/mlx5_core
pci/0000:3a:00.0/0000:3b:00.0/net/a_representor/phys_port_name=pf0vf0
pci/0000:3a:00.0/0000:3b:00.0/net/eth2/phys_port_name=p0
infiniband/mlx5_2/device -> pci/0000:3a:00.0/0000:3b:00.0
infiniband/mlx5_2/fw_ver=22.39.1002
infiniband/mlx5_2/ports/1/state=4: ACTIVE
infiniband/mlx5_2/ports/1/phys_state=5: LinkUp
infiniband/mlx5_2/ports/1/link_layer=Ethernet
infiniband/mlx5_2/ports/1/gids/0=0000:0000:0000:0000:0000:0000:0000:0000
infiniband/mlx5_2/ports/1/gids/2=0000:0000:0000:0000:0000:ffff:c000:0201
infiniband/mlx5_2/ports/1/gids/3=garbled
infiniband/mlx5_2/ports/1/gids/10=0000:0000:0000:0000:0000:ffff:c000:0201
infiniband/mlx5_2/ports/1/gid_attrs/types/2=IB/RoCE v1
infiniband/mlx5_2/ports/1/gid_attrs/types/10=RoCE v2
infiniband/mlx5_2/ports/1/gid_attrs/ndevs/10=bond0
infiniband/mlx5_2/ports/1/hw_counters/lifespan=10
infiniband/mlx5_2/ports/1/hw_counters/out_of_buffer=18446744073709551615
infiniband/mlx5_2/ports/1/counters/symbol_error=N/A (no PMA)
infiniband/mlx5_2/ports/1/counters/port_xmit_packets=30
infiniband/mlx5_2/ports/1/counters/port_rcv_packets=12
infiniband_verbs/abi_version=6
infiniband_verbs/uverbs7/ibdev=mlx5_2
infiniband/mlx5_10/device/physfn -> pci/0000:3a:00.0/0000:3b:00.0
infiniband/mlx5_10/device/net/ib0/dev_port=0
infiniband/mlx5_10/device/net/ib1/dev_port=1
infiniband/mlx5_10/ports/2/state=2: INIT
infiniband/mlx5_10/ports/2/link_layer=InfiniBand
infiniband/mlx5_10/ports/2/lid=0x1f
infiniband/mlx5_10/ports/2/gids/0=fe80:0000:0000:0000:0002:c903:0000:0001
infiniband/mlx5_10/ports/2/gids/1=fe80:0000:0000:0000:0000:0000:0000:0000
infiniband/gone -> nowhere
infiniband/soft/parent=eth9
infiniband/soft/device -> pci/0000:3a:00.0/0000:3b:00.0
infiniband/soft/ports/1/state=1: DOWN
`

func TestDevicesCarryOnPastOddities(t *testing.T) {
	makeTree(t, &classRoot, oddHost)
	got, err := Devices()
	must(t, err)
	if len(got) != 4 || len(got[1].Skipped) != 1 {
		t.Fatalf("want four devices, and one line on the garbled GID: %+v", got)
	}
	gid := func(text string) roce.GID { return roce.GIDFrom(netip.MustParseAddr(text)) }
	for i, want := range []Device{
		{Name: "gone", Skipped: []string{"the ports of gone: no such file or directory"}},
		{
			Name: "mlx5_2", Driver: "mlx5_core", Firmware: "22.39.1002", PCI: "0000:3b:00.0", Uverbs: "uverbs7", Skipped: got[1].Skipped,
			Ports: []Port{{
				Device: "mlx5_2", Number: 1, Up: true, State: "ACTIVE", PhysicalState: "LinkUp", Netdev: "eth2",
				GIDs: []GID{{2, gid("192.0.2.1"), "v1", ""}, {10, gid("192.0.2.1"), "v2", "bond0"}},
			}},
		},
		{Name: "mlx5_10", VF: true, Ports: []Port{{
			Device: "mlx5_10", Number: 2, State: "INIT", InfiniBand: true, LID: 31, Netdev: "ib1",
			GIDs: []GID{{0, gid("fe80::2:c903:0:1"), "ib", ""}},
		}}},
		{Name: "soft", Driver: "rxe", Software: true, Ports: []Port{{Device: "soft", Number: 1, State: "DOWN", Netdev: "eth9"}}},
	} {
		if !reflect.DeepEqual(got[i], want) {
			t.Errorf("got  %#v\nwant %#v", got[i], want)
		}
	}
	if addrs := got[1].Ports[0].addresses(); len(addrs) != 1 || !addrs[0].Is4() {
		t.Errorf("addresses %v, want 192.0.2.1 once", addrs)
	}
}

func TestNoDevicesIsNoError(t *testing.T) {
	makeTree(t, &classRoot, "net/lo/mtu=65536")
	if got, err := Devices(); got != nil || err != nil {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestCounters(t *testing.T) {
	makeTree(t, &classRoot, oddHost)
	port := Port{Device: "mlx5_2", Number: 1}
	for name, want := range map[string]uint64{"out_of_buffer": 1<<64 - 1, "port_xmit_packets": 30, "port_rcv_packets": 12} {
		if got, err := port.Counter(name); got != want || err != nil {
			t.Errorf("%s is %v, %v", name, got, err)
		}
	}
	for _, name := range []string{"lifespan", "absent", "", "../hw_counters/lifespan"} {
		if _, err := port.Counter(name); !errors.Is(err, os.ErrNotExist) {
			t.Errorf("counter %q: %v", name, err)
		}
	}
	const unreadable = `read counter symbol_error of mlx5_2:1: it reads "N/A (no PMA)"`
	if _, err := port.Counter("symbol_error"); err == nil || err.Error() != unreadable {
		t.Errorf("got %v, want %s", err, unreadable)
	}
	if known, unknown := port.Traffic(), (Port{Device: "soft", Number: 1}).Traffic(); known != packet.Exactly(42) || unknown.Known {
		t.Errorf("traffic %v and %v, want 42 and unknown", known, unknown)
	}
	if _, err := (Port{Device: "gone", Number: 1}).Counter("out_of_buffer"); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("counters of a device that is gone: %v", err)
	}
}
