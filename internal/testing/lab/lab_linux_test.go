package lab

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rocecap/rocecap/internal/testing/testenv"
)

func TestGuest(t *testing.T) {
	for _, program := range []string{"ip", "rdma", "nft", "rping"} {
		testenv.Program(t, program)
	}
	Run(t, Test{
		Kernels: []Kernel{Linux612}, NeedsTraffic: true,
		Guest: func(t *testing.T) {
			t.Run("isolation", testIsolation)
			t.Run("fabric", testFabric)
			t.Run("traffic", testTraffic)
			if err := os.WriteFile(filepath.Join(Exchange, "note"), []byte("from the guest"), 0o644); err != nil {
				t.Fatal(err)
			}
		},
		Host: func(t *testing.T, exchange string) {
			if note, err := os.ReadFile(filepath.Join(exchange, "note")); string(note) != "from the guest" {
				t.Errorf("the guest left %q, %v", note, err)
			}
		},
	})
}

func testIsolation(t *testing.T) {
	if err := unix.Access("doc.go", unix.W_OK); !errors.Is(err, unix.EROFS) {
		t.Errorf("write access to a host file: %v, want a read-only file system", err)
	}
	if cards, _ := filepath.Glob("/sys/class/net/*/device"); len(cards) > 0 {
		t.Errorf("the guest has network cards: %v", cards)
	}
}

func testFabric(t *testing.T) {
	fabric, err := StartFabric()
	if err != nil {
		t.Fatal(err)
	}
	// lostToB is how many more frames entered the switch from A than left it for B while rping ran.
	lostToB := func() int {
		before := frameCount(t, A.SwitchPort, "rx") - frameCount(t, B.SwitchPort, "tx")
		if err := fabric.Rping(t.Context(), 3); err != nil {
			t.Fatal(err)
		}
		return frameCount(t, A.SwitchPort, "rx") - frameCount(t, B.SwitchPort, "tx") - before
	}
	// Frames 0 and 1 are the connection manager's, which is slow to retry; frame 2 is the first send.
	if err := fabric.Drop(A, 2); err != nil {
		t.Fatal(err)
	}
	if lost := lostToB(); lost != 1 {
		t.Errorf("the switch lost %d frames, want 1", lost)
	}
	if err := errors.Join(fabric.Drop(A), fabric.Heal()); err != nil {
		t.Fatal(err)
	}
	if lost := lostToB(); lost != 0 {
		t.Errorf("the healed switch lost %d frames", lost)
	}
}

func frameCount(t *testing.T, port, direction string) int {
	text, err := os.ReadFile("/sys/class/net/" + port + "/statistics/" + direction + "_packets")
	if err != nil {
		t.Fatal(err)
	}
	count, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil {
		t.Fatal(err)
	}
	return count
}

func TestBootReportsStatusAndOutput(t *testing.T) {
	if testing.Short() {
		t.Skip("boots a guest, which -short leaves out")
	}
	if err := Check(); err != nil {
		testenv.Unavailable(t, err.Error())
	}
	image, err := Linux61.Fetch()
	if err != nil {
		testenv.Unavailable(t, err.Error())
	}
	const awkward = `it's $HOME, "as typed"`
	var out strings.Builder
	status, err := image.Boot(t.Context(), Job{
		Command: []string{"sh", "-c", `uname -r; echo "$0" >&2; exit 7`, awkward},
		Dir:     "/", Output: &out, Exchange: t.TempDir(),
	})
	if want := image.Release + "\n" + awkward + "\n"; err != nil || status != 7 || out.String() != want {
		t.Errorf("got status %d, output %q, error %v; want 7 and %q", status, &out, err, want)
	}
}
