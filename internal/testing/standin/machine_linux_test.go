package standin

import (
	"os"
	"os/exec"
	"strings"
	"testing"
)

func output(t *testing.T, m *Machine, name string, args ...string) (string, error) {
	t.Helper()
	var out strings.Builder
	cmd := exec.Command(name, args...)
	cmd.Stdout, cmd.Stderr = &out, &out
	err := m.Run(cmd)
	return out.String(), err
}

func TestHostIsSeenOnlyFromInside(t *testing.T) {
	device := ConnectX5(0)
	device.Name = "madeup_0"
	m := ForTest(t, Host{Devices: []Device{device}})
	if err := m.SetCounter("madeup_0", 1, "counters/port_rcv_packets", 7); err != nil {
		t.Fatal(err)
	}
	got, err := output(t, m, "sh", "-ec", `cd /sys/class/infiniband/madeup_0; test -c /dev/infiniband/uverbs0
		cat ports/1/gids/1 ports/1/counters/port_rcv_packets /sys/class/net/eth0/address; basename $(readlink device/driver)`)
	if want := "0000:0000:0000:0000:0000:ffff:c000:0201\n7\n02:00:00:00:00:01\nmlx5_core\n"; err != nil || got != want {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
	if _, err := os.Stat("/sys/class/infiniband/madeup_0"); err == nil {
		t.Error("the device is visible outside")
	}
}

func TestNoLibraryHidesTheInstalledOne(t *testing.T) {
	m := ForTest(t, Host{NoLibrary: true})
	if got, _ := output(t, m, "env", "LD_PRELOAD="+libraryName, "true"); !strings.Contains(got, "cannot open shared object file") {
		t.Errorf("the loader said %q", got)
	}
}
