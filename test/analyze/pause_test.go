package analyze

import (
	"path/filepath"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/testenv"
)

func TestAStormLeadsTheVerdict(t *testing.T) {
	whole, folder := filepath.Join(testenv.RepoDir(t), "testdata", "cases", "pfc-storm.pcap"), t.TempDir()
	headers, alone := filepath.Join(folder, "headers.pcapng"), filepath.Join(folder, "alone.pcapng")
	says(t, []string{"read", whole, "-f", "pfc or not pfc", "--headers-only", "-w", headers}, 0)
	says(t, []string{"read", whole, "-f", "pfc", "-w", alone}, 0)
	const storm = "a PFC storm stopped priority 3: 00:00:5e:00:53:03 paused it with 2000 frames, for 100% of 2.0 s, from 20:26:40.001 to 20:26:42.000 UTC"
	for _, path := range []string{whole, headers} {
		says(t, []string{"analyze", path}, 0, "\nwarning: QP 0x111 192.0.2.1 -> 192.0.2.2 QP 0x222: "+storm, "a WRITE of QP 0x111", "hung as long, 2.0 s")
	}
	says(t, []string{"analyze", alone}, 0, "\nwarning: "+storm)
}
