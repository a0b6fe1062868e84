package doctor

import (
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"

	"github.com/rocecap/rocecap/internal/testing/mockibdump"
	"github.com/rocecap/rocecap/internal/testing/standin"
)

func (h host) wantVerdicts(want string, args ...string) (target, outcome) {
	h.t.Helper()
	targets, o := h.doctor(args...)
	if got := targets[0].verdicts(); got != want {
		h.t.Errorf("doctor %v:\n got %s\nwant %s\n%s", args, got, want, o.stdout)
	}
	return targets[0], o
}

func (h host) addVeth() {
	h.t.Helper()
	must(h.t, h.Do(func() error {
		veth := &netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "plain0", TxQLen: -1}, PeerName: "plain1"}
		if err := netlink.LinkAdd(veth); err != nil {
			return err
		}
		return netlink.LinkSetUp(veth)
	}))
}

func TestOnlyAProbeTouchesTheDevice(t *testing.T) {
	h := boot(t, standin.Host{Devices: connectX5()}, false)
	flows := func() int {
		progress, err := h.Progress("mlx5_0", 1)
		must(t, err)
		return progress.Flows
	}
	for _, args := range [][]string{{}, {"mlx5_0"}, {"mlx5_0:1"}, {"eth0"}, {"-d", "eth0"}, {"-i", "mlx5_0"}} {
		got, o := h.wantVerdicts("verbs=ready sniffer-flag=absent tc=blind xdp=blind packet=blind", args...)
		if o.status != 0 || o.stderr != "" || got.Auto != "verbs" || got.Device != "mlx5_0" || got.Netdev != "eth0" {
			t.Errorf("doctor %v: %+v", args, o)
		}
	}
	wantAll(t, h.rocecap("doctor").stdout, "mlx5_0:1 (netdev eth0", "auto takes verbs", "cannot see the port's own RDMA", "--probe")
	report, err := h.Report()
	must(t, err)
	if flows() != 0 || len(report.Calls) != 0 {
		t.Fatalf("plain doctor made %d flows and the calls %v", flows(), report.Calls)
	}

	// The made-up device's QPs cannot be listed, so XDP might break some.
	_, o := h.wantVerdicts("verbs=works* sniffer-flag=absent tc=blind* xdp=blind packet=blind*", "--probe", "mlx5_0")
	wantAll(t, o.stderr, "opening source verbs")
	if flows() != 1 {
		t.Errorf("a probe made %d flows", flows())
	}
	_, o = h.wantVerdicts("verbs=works* sniffer-flag=absent tc=blind* xdp=blind* packet=blind*", "--probe", "--force", "mlx5_0")
	wantAll(t, o.stderr, "may drop the carrier")
}

func TestExitStatus(t *testing.T) {
	broken := standin.ConnectX5(1)
	broken.NoNode = true
	h := boot(t, standin.Host{Devices: append(connectX5(), broken)}, false)
	for args, want := range map[string]int{"": 0, "mlx5_0": 0, "mlx5_1": 1, "mlx5_0 mlx5_1": 1, "mlx5_0 nothing": 1, "--force": 2, "-B x": 2} {
		if o := h.rocecap(strings.Fields("doctor " + args)...); o.status != want {
			t.Errorf("doctor %s: %+v, want status %d", args, o, want)
		}
	}
	if o := boot(t, standin.Host{Devices: []standin.Device{broken}}, false).rocecap("doctor"); o.status != 1 {
		t.Errorf("with no device that can be captured: %+v", o)
	}
	if o := h.rocecap("doctor", "a\x1b[2J\nb"); strings.Contains(o.stdout+o.stderr, "\x1b") || strings.Count(o.stderr, "\n") != 1 {
		t.Errorf("a name did not stay text: %+v", o)
	}
}

func TestAHostWithNoRDMADevice(t *testing.T) {
	h := boot(t, standin.Host{}, false)
	if o := h.rocecap("doctor"); o.status != 1 || !strings.Contains(o.stderr, "nothing to capture on") {
		t.Errorf("with no interface either: %+v", o)
	}
	h.addVeth()
	wantAll(t, h.rocecap("doctor").stdout, "no RDMA device", "plain0", "auto takes tc")
	h.wantVerdicts("verbs=absent sniffer-flag=absent tc=works* xdp=ready packet=works*", "--probe")
	h.wantVerdicts("verbs=absent sniffer-flag=absent tc=works* xdp=works* packet=works*", "--probe", "plain0")
	down, _ := h.doctor("plain1")
	wantAll(t, strings.Join(down[0].Warnings, "\n"), "ip link set plain1 up")

	pass, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.XDP, Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, 2), asm.Return()}})
	must(t, err)
	defer pass.Close()
	var other link.Link
	must(t, h.Do(func() error {
		netdev, err := netlink.LinkByName("plain0")
		if err == nil {
			other, err = link.AttachXDP(link.XDPOptions{Program: pass, Interface: netdev.Attrs().Index})
		}
		return err
	}))
	defer other.Close()
	got, _ := h.wantVerdicts("verbs=absent sniffer-flag=absent tc=ready xdp=blocked packet=ready")
	wantAll(t, h.rocecap("capture", "-i", "plain0", "--source", "xdp", "--duration", "1s").stderr, got.Sources[3].Detail)

	h.prefix = without("-all,+net_raw")
	if got, o := h.wantVerdicts("verbs=absent sniffer-flag=absent tc=blocked xdp=blocked packet=ready"); got.Auto != "packet" || o.status != 0 {
		t.Errorf("without BPF: %+v", o)
	}
	h.prefix = without("-all")
	_, o := h.wantVerdicts("verbs=absent sniffer-flag=absent tc=blocked xdp=blocked packet=blocked")
	if capture := h.rocecap("capture", "-i", "plain0", "--duration", "1s"); o.status != 1 || o.lastLine() != capture.lastLine() {
		t.Errorf("without privileges, doctor gives %+v and capture %+v", o, capture)
	}
}

func TestWhatEachPortWillGet(t *testing.T) {
	infiniBand, unplugged := standin.ConnectX5(1), standin.ConnectX5(2)
	infiniBand.Ports[0], unplugged.NoNode = standin.Port{InfiniBand: true, LID: 1}, true
	mock := mockibdump.Build(t)
	made := standin.Host{Devices: append(connectX5(), infiniBand, unplugged, standin.ConnectX3(0))}
	h := boot(t, made, false, append([]string{"env"}, mock.Env()...)...)
	for _, args := range [][]string{{}, {"--probe"}} {
		targets, o := h.doctor(args...)
		wantAll(t, o.stdout, `"from": "listing"`, "the module ib_core is not loaded")
		for i, want := range []string{"whole: only mlx5", "headers: cross PCIe", "none: settles for source none", "none: keeps trying"} {
			get, detail, _ := strings.Cut(want, ": ")
			if got := targets[i].Frames; got.Get != get || len(args) == 0 && !strings.Contains(got.Detail, detail) {
				t.Errorf("doctor %v: %s gets %+v, want %s", args, targets[i].Name, got, want)
			}
		}
		if !strings.HasSuffix(targets[2].verdicts(), " ibdump=ready") || strings.Contains(targets[1].verdicts(), "ibdump") {
			t.Errorf("ibdump is for InfiniBand only, and is not probed: %+v", targets)
		}
	}
	if log, _ := mock.Log(); len(log) > 0 {
		t.Errorf("doctor ran ibdump: %q", log)
	}
}
