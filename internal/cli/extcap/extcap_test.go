package extcap

import (
	"fmt"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/internal/capfile/output"
	"github.com/rocecap/rocecap/rdma"
)

func TestFoldersOfEachWireshark(t *testing.T) {
	const configuration = "Personal configuration:\t/home/a b/.config/wireshark\n"
	const former = "/home/a b/.config/wireshark/extcap"
	for report, want := range map[string]folders{
		configuration + "Extcap path:         \t/usr/lib/extcap\n": {personal: former, former: former, system: "/usr/lib/extcap"},
		configuration + "Personal Extcap path:\t/home/a b/.local/lib/wireshark/extcap\nGlobal Extcap path:  \t/usr/libexec/extcap\n": {
			personal: "/home/a b/.local/lib/wireshark/extcap", former: former, system: "/usr/libexec/extcap",
		},
		"": {},
	} {
		if got := parseFolders(report); got != want {
			t.Errorf("%q gives %+v, want %+v", report, got, want)
		}
	}
}

func TestAPortsNameComesBackUnchanged(t *testing.T) {
	for _, device := range []string{"mlx5_0", "netdev", "rxe-1", "a%41", "a} {b", "\xff\n", "é"} {
		port := rdma.Port{Device: device, Number: 2}
		line := sentence("interface", field{"value", interfaceOf(port)})
		name := strings.TrimSuffix(strings.TrimPrefix(line, "interface {value="), "}\n")
		if got, err := portOf(name); err != nil || got != port.String() {
			t.Errorf("%q comes back as %q, %v", port, got, err)
		}
	}
}

func TestOnlyWiresharksCallsAreTakenForThem(t *testing.T) {
	for line, want := range map[string]bool{
		"--extcap-interfaces --extcap-version=4.0": true, "--capture --extcap-interface x --fifo y": true,
		"": false, "--help": false, "--version": false, "capture -w --extcap-x": false, "extcap --extcap-dlts": false,
	} {
		if IsCall(strings.Fields(line)) != want {
			t.Errorf("IsCall(%q) is not %v", line, want)
		}
	}
}

func TestTheLossComesFirstAndAllFitsWhatWiresharkKeeps(t *testing.T) {
	var said notices
	for i := range 1000 {
		fmt.Fprintf(&said, "rocecap: warning %d\n", i)
	}
	var out strings.Builder
	said.report(&out, output.Totals{Dropped: 7})
	first, _, _ := strings.Cut(out.String(), "\n")
	if !strings.Contains(first, "7 dropped") || out.Len() > 900 || !strings.Contains(out.String(), "more messages") {
		t.Errorf("it says:\n%s", &out)
	}
}

func TestDoubtsAreSaidOnlyOfAnEmptyCapture(t *testing.T) {
	var said notices
	fmt.Fprintln(&said, "rocecap: mlx5_0:1: this is a virtual machine, whose NIC is often a VF")
	for written, want := range []bool{true, false} {
		var out strings.Builder
		if said.report(&out, output.Totals{Written: uint64(written)}); (out.Len() > 0) != want {
			t.Errorf("with %d frames it says %q", written, &out)
		}
	}
}
