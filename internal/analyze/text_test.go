package analyze

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/testenv"
)

func sample(t *testing.T, name string) string {
	return filepath.Join(testenv.RepoDir(t), "testdata", "softroce", name)
}

func TestTextLeadsWithTheVerdict(t *testing.T) {
	report, err := Run(Options{Paths: []string{sample(t, "08-blackhole.pcap")}, Peer: []string{sample(t, "08-blackhole.responder-view.pcap")}})
	if err != nil {
		t.Fatal(err)
	}
	var text strings.Builder
	if err := report.WriteText(&text, false); err != nil {
		t.Fatal(err)
	}
	first, rest, _ := strings.Cut(text.String(), "\n")
	if !strings.HasPrefix(first, "error: QP 0x14 192.0.2.1 -> 192.0.2.2 QP 0x18: PSN 4101 sent 7 times") {
		t.Errorf("the first line is %q", first)
	}
	for _, want := range []string{"17 frames, 17 RoCE", "6 SENDs", "6 retransmissions", "5 ACKs", "retry interval: median"} {
		if !strings.Contains(rest, want) {
			t.Errorf("the text lacks %q:\n%s", want, rest)
		}
	}
	if len(report.Lost) != 7 {
		t.Errorf("lost %v, want 7 copies of one frame", report.Lost)
	}
}

func TestACorruptFileKeepsTheFramesBeforeTheDamage(t *testing.T) {
	content, err := os.ReadFile(sample(t, "08-blackhole.pcap"))
	if err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(t.TempDir(), "damaged.pcap")
	if err := os.WriteFile(path, append(content, strings.Repeat("\xff", 100)...), 0o600); err != nil {
		t.Fatal(err)
	}
	report, err := Run(Options{Paths: []string{path}})
	if err == nil || !strings.Contains(err.Error(), "7446") || report == nil || report.Frames != 17 {
		t.Errorf("got %+v and %v, want 17 frames and the offset 7446", report, err)
	}
}
