package extcap

import (
	"encoding/binary"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/standin"
	"github.com/rocecap/rocecap/internal/testing/testenv"
)

// withDevices also fails the test if a flow or any other verbs object outlives it.
func withDevices(t *testing.T, devices ...standin.Device) (*user, *standin.Machine) {
	t.Helper()
	t.Parallel()
	machine := standin.ForTest(t, standin.Host{Devices: devices})
	return newUser(t, machine.Start).installed(), machine
}

func feeding(device standin.Device, frames ...[]byte) standin.Device {
	device.Ports[0].Feed = standin.Feed{Frames: frames}
	return device
}

func (u *user) listed() []string {
	return regexp.MustCompile(`rocecap-.*`).FindAllString(u.start("tshark", "-D").exits(0).Stdout(), -1)
}

func TestPortsAreListedAndNoneIsOpened(t *testing.T) {
	twoPorts := standin.ConnectX3(0)
	twoPorts.Ports = append(twoPorts.Ports, standin.Port{Netdev: "eth7", MTU: 1500})
	u, machine := withDevices(t, twoPorts, standin.ConnectX5(0))
	want := []string{
		"rocecap-mlx4_0-1 (InfiniBand mlx4_0:1, capturing can slow RDMA)",
		"rocecap-mlx4_0-2 (RoCE mlx4_0:2 on eth7, capturing can slow RDMA)",
		"rocecap-mlx5_0-1 (RoCE mlx5_0:1 on eth0, capturing can slow RDMA)",
		"rocecap-netdev (RoCE on a netdev or mirror port)",
	}
	if got := u.listed(); !slices.Equal(got, want) {
		t.Errorf("tshark lists %q, want %q", got, want)
	}
	links := u.start("tshark", "-L", "-i", "rocecap-mlx4_0-1", "-i", "rocecap-mlx4_0-2").exits(0).Stdout()
	if !regexp.MustCompile(`(?s)mlx4_0-1.*ERF.*mlx4_0-2.*EN10MB`).MatchString(links) {
		t.Errorf("the link types are:\n%s", links)
	}
	if report, err := machine.Report(); err != nil || slices.Contains(report.Calls, "ibv_open_device") {
		t.Errorf("listing made the calls %q, %v", report.Calls, err)
	}
}

func TestAHostWithoutRDMAIsSilent(t *testing.T) {
	u, _ := withDevices(t)
	for _, call := range [][]string{{u.rocecap}, {u.rocecap, "extcap"}} {
		p := u.start(append(call, "--extcap-interfaces", "--extcap-version=4.4")...).exits(0)
		if !regexp.MustCompile(`^extcap \{version=.*\ninterface \{value=rocecap-netdev\}.*\n$`).MatchString(p.Stdout()) || p.Stderr() != "" {
			t.Errorf("it lists %q", p.Stdout())
		}
	}
}

func TestNamesStayText(t *testing.T) {
	device := feeding(standin.ConnectX5(0), frame(0x11, 7))
	device.Name, device.Ports[0].Netdev = "a}{value=b-2", "e}{display=x"
	u, _ := withDevices(t, device)
	const name = "rocecap-a%7D%7Bvalue=b-2-1"
	if got, want := u.listed()[0], name+` (RoCE a\x7d\x7bvalue=b-2:1 on e\x7d\x7bdisplay=x, capturing can slow RDMA)`; got != want {
		t.Errorf("tshark lists %s, want %s", got, want)
	}
	u.tshark("-i", name, "-c", "1").quietly().shows("7\t258\n")
	netdevs := u.start(u.rocecap, "--extcap-config", "--extcap-interface", "rocecap-netdev", "--extcap-reload-option", "netdev").exits(0).Stdout()
	wantText(t, netdevs, `value {arg=0}{value=e%7D%7Bdisplay=x}{display=e\x7d\x7bdisplay=x}`)
}

func TestAHardwarePortWithFilterAndSnapOptions(t *testing.T) {
	u, _ := withDevices(t, feeding(standin.ConnectX5(0), threeQPs()...))
	u.tshark("-i", "rocecap-mlx5_0-1", "-c", "2", "-o", "extcap.rocecap_mlx5_0_1.filter:qpn 0x12", "-o", "extcap.rocecap_mlx5_0_1.snap:headers").
		quietly().shows("2\t54\n4\t54\n")
}

func TestTheHandshakeComesAsContext(t *testing.T) {
	frames := testenv.Frames(t, filepath.Join(testenv.RepoDir(t), "testdata/softroce/14-rping-cm.pcap"))
	u, _ := withDevices(t, feeding(standin.ConnectX5(0), append(frames, frame(0x4242, 4242))...))
	tshark := u.tshark("-i", "rocecap-mlx5_0-1", "-f", "op write or qpn 0x4242", "-e", "infiniband.mad.attributeid", "-e", "frame.comment")
	tshark.await("the last frame", func() bool { return strings.Contains(tshark.Stdout(), "4242\t258") })
	shown := tshark.signal(syscall.SIGINT).quietly().Stdout()
	if !regexp.MustCompile(`^.*\t0x0010\tcontext .*\n.*\t0x0013\tcontext `).MatchString(shown) {
		t.Errorf("the frames do not start with a REQ and a REP as context:\n%s", shown)
	}
}

func TestInfiniBand(t *testing.T) {
	send := make([]byte, 8+12+64+4+2)
	copy(send, []byte{0, 2, 0, 1, 0, byte(len(send) / 4), 0, 9, 4, 0, 0xff, 0xff, 0, 0, 0, 0x12})
	binary.BigEndian.PutUint32(send[16:], 77)
	u, _ := withDevices(t, feeding(standin.ConnectX3(0), send))
	u.tshark("-i", "rocecap-mlx4_0-1", "-c", "1", "-e", "infiniband.lrh.slid").quietly().shows("77\t90\t9\n")
}

func TestAPortThatIsDownIsRefused(t *testing.T) {
	device := standin.ConnectX3(0)
	device.Ports[0].Down = true
	u, _ := withDevices(t, device)
	u.tshark("-i", "rocecap-mlx4_0-1").refuses("mlx4_0:1 is down", "cable")
}

func TestTsharkShowsAGap(t *testing.T) {
	device := feeding(standin.ConnectX5(0), frame(0x11, 1), frame(0x11, 2))
	device.Ports[0].Feed.Events = []standin.Event{{After: 1, Kind: standin.Oversize}}
	u, _ := withDevices(t, device)
	wantText(t, u.tshark("-i", "rocecap-mlx5_0-1", "-c", "2").ends().Stderr(), "the capture, not the network, lost frames", "oversize")
}
