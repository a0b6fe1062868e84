package extcap

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"

	"github.com/rocecap/rocecap/internal/host/netlab"
	"github.com/rocecap/rocecap/internal/testing/proc"
	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/roce"
)

// frame is an RC send of 54 bytes of headers, 200 of payload and the ICRC.
func frame(qpn, psn uint32) []byte {
	b := roce.Builder{
		SrcMAC: [6]byte{2, 5: 9}, Src: roce.GIDFrom(netip.MustParseAddr("192.0.2.9")),
		DstMAC: [6]byte{2, 5: 1}, Dst: roce.GIDFrom(netip.MustParseAddr("192.0.2.1")),
		Opcode: roce.OpSendOnly, PKey: 0xffff, QPN: qpn, PSN: psn, Payload: make([]byte, 200),
	}
	return b.Append(nil)
}

// inERSPAN wraps a frame as a switch does in ERSPAN type I.
func inERSPAN(inner []byte) []byte {
	length := 20 + 4 + len(inner)
	return slices.Concat([]byte{2, 0, 0, 0, 9, 1, 2, 0, 0, 0, 9, 2, 8, 0},
		[]byte{0x45, 0, byte(length >> 8), byte(length), 0, 0, 0, 0, 64, 47, 0, 0, 203, 0, 113, 1, 203, 0, 113, 2}, []byte{0, 0, 0x88, 0xbe}, inner)
}

func threeQPs() [][]byte {
	return [][]byte{frame(0x11, 1), frame(0x12, 2), frame(0x13, 3), frame(0x12, 4)}
}

// wire is a veth pair, whose near end is captured.
type wire struct {
	*user
	net *netlab.Net
}

func newWire(t *testing.T) wire {
	t.Helper()
	testenv.Root(t)
	net, err := netlab.New(netlab.Options{})
	must(t, err)
	t.Cleanup(func() { net.Close() })
	return wire{newUser(t, net.Start), net}
}

// capture takes options as NAME:VALUE.
func (w wire) capture(filter string, options ...string) *process {
	args := []string{"-i", "rocecap-netdev", "-f", filter, "-o", "extcap.rocecap_netdev.netdev:" + netlab.Near}
	for _, option := range options {
		args = append(args, "-o", "extcap.rocecap_netdev."+option)
	}
	return w.tshark(args...)
}

func (w wire) send(frames ...[]byte) {
	sender, err := w.net.Sender(netlab.Far)
	must(w.t, err)
	defer sender.Close()
	must(w.t, sender.Send(frames...))
}

// attached reports whether the near end has a program on any hook, or is promiscuous.
func (w wire) attached() (found bool) {
	must(w.t, w.net.Do(func() error {
		near, err := netlink.LinkByName(netlab.Near)
		if err != nil {
			return err
		}
		attrs := near.Attrs()
		found = attrs.Promisc > 0 || attrs.Xdp != nil && attrs.Xdp.Attached
		for parent, tcx := range map[uint32]ebpf.AttachType{
			netlink.HANDLE_MIN_INGRESS: ebpf.AttachTCXIngress, netlink.HANDLE_MIN_EGRESS: ebpf.AttachTCXEgress,
		} {
			filters, err := netlink.FilterList(near, parent)
			if err != nil {
				return err
			}
			programs, noTCX := link.QueryPrograms(link.QueryOptions{Target: attrs.Index, Attach: tcx})
			found = found || len(filters) > 0 || noTCX == nil && len(programs.Programs) > 0
		}
		return nil
	}))
	return found
}

func (w wire) wantAttached(want bool) {
	w.t.Helper()
	if w.attached() != want {
		w.t.Fatalf("attached is %v, want %v", !want, want)
	}
}

func (w wire) awaitDetached() {
	w.t.Helper()
	proc.Eventually(w.t, "the programs to come off", func() bool { return !w.attached() })
}
