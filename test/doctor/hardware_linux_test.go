package doctor

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/standin"
	"github.com/rocecap/rocecap/internal/testing/testenv"
)

// This shows that the check runs and can say no. It is no evidence about hardware.
func TestHardwareCheckOnTheStandIn(t *testing.T) {
	program := filepath.Join(t.TempDir(), "hardware-check")
	if out, err := exec.Command("go", "build", "-o", program, "github.com/rocecap/rocecap/scripts/hardware-check").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	// With no address, the port is sent no rping.
	devices := connectX5(func(d *standin.Device) { d.Ports[0].GIDs = nil })
	for want, failures := range map[string][]standin.Failure{
		`opens +confirmed +it opened`:       nil,
		`opens +CONTRADICTED .*File exists`: {{Call: "ibv_create_flow", Errno: syscall.EEXIST}},
	} {
		h := boot(t, standin.Host{Devices: devices, Failures: failures}, false)
		path := filepath.Join(t.TempDir(), "report.txt")
		command := []string{program, "-rocecap", testenv.Binary(t), "-device", "mlx5_0", "-report", path, "-intrusive", "rss"}
		o := h.run(command...)
		report, err := os.ReadFile(path)
		must(t, err)
		for _, line := range []string{want, `both-ways +open +needs PEER`, `flap +not run`, `rss +CONTRADICTED .*ibv_create_wq`, `may not be the system's`} {
			if !regexp.MustCompile(line).Match(report) {
				t.Errorf("no %q in:\n%s", line, report)
			}
		}
		if o.status != 0 || !strings.HasPrefix(o.stdout, "This opens sniffers on mlx5_0:1") {
			t.Errorf("%+v", o)
		}
		if again := h.run(command...); again.status != 1 {
			t.Errorf("a second run replaced the report: %+v", again)
		}
	}
}
