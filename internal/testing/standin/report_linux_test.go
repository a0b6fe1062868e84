package standin

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// The program is linked against the real library, so it also proves the stand-in's symbol versions.
func TestMisuseIsReported(t *testing.T) {
	needTools(t)
	program := filepath.Join(t.TempDir(), "misuse")
	if out, err := exec.Command("cc", "-O2", "-o", program, "testdata/misuse.c", "-libverbs").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	m, err := Boot(Host{Devices: []Device{ConnectX5(0)}})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = m.Close() }()
	if out, err := output(t, m, program); err != nil || out != "" {
		t.Fatalf("%v\n%s", err, out)
	}
	report, err := m.Report()
	if err != nil {
		t.Fatal(err)
	}
	want := []string{
		"max_qp_wr", "can overrun", "in RESET", "from state 0 to 2", "to INIT: mask", "size 0", "buffers posted", "lkey",
		"outside its MR", "queue is full", "ibv_end_poll without", "still posted", "flow is still alive", "overran",
		"not acknowledged", "objects are still alive",
	}
	if !slices.EqualFunc(report.Violations, want, strings.Contains) {
		t.Errorf("violations %q, want %q", report.Violations, want)
	}
	if want := []string{"1 MR", "1 PD", "1 channel", "1 context", "1 device list"}; !slices.Equal(report.Leaks, want) {
		t.Errorf("leaks %q, want %q", report.Leaks, want)
	}
	if m.Check() == nil {
		t.Error("Check found nothing wrong")
	}
}
