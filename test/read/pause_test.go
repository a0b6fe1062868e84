package read

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/testenv"
)

func TestPauseFramesLIDsAndPSNs(t *testing.T) {
	cases := filepath.Join(testenv.RepoDir(t), "testdata", "cases")
	storm, shared := filepath.Join(cases, "pfc-storm.pcap"), filepath.Join(t.TempDir(), "shared.pcapng")
	read(t, storm, "-f", "pfc or not pfc", "--headers-only", "-w", shared)
	for _, path := range []string{storm, shared} {
		for filter, want := range map[string]int{"": 104, "not qpn 5": 104, "pfc": 2000, "pfc or psn 180-183": 2004, "lid 703": 0} {
			if got := len(lines(t, path, "-f", filter)); got != want {
				t.Errorf("%s: %q selects %d frames, want %d", path, filter, got, want)
			}
		}
	}
	for flag, want := range map[string]string{
		"--json=false": "105 2026-05-28 20:26:40.001010000 pfc 00:00:5e:00:53:03 priority 3 pause 65535 quanta\n",
		"--json": `{"frame":105,"time":"2026-05-28T20:26:40.001010000Z","len":60,"version":"pfc","src":"00:00:5e:00:53:03","op":"PFC",` +
			`"pauses":[{"priority":3,"quanta":65535}]}` + "\n",
	} {
		if got := read(t, storm, "-f", "pfc", "-c", "1", flag).out; got != want {
			t.Errorf("got %swant %s", got, want)
		}
	}
	native := filepath.Join(cases, "dc-retry-exceeded-ib.pcap")
	if out := read(t, native, "-f", "dst lid 703").out; strings.Count(out, "lid 5 > lid 703") != 8 || strings.Contains(out, "dscp") {
		t.Errorf("got %s", out)
	}
	if r := read(t, native, "-f", "src lid 703"); r.out != "" || !strings.Contains(r.messages, "8 InfiniBand frames") {
		t.Errorf("got %+v", r)
	}
}
