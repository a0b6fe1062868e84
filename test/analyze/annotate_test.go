package analyze

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/testenv"
)

func TestAnnotatedCopyHasEveryFrameAndEachFindingOnItsOwn(t *testing.T) {
	type result struct {
		Verdict  string
		Findings []struct {
			Summary string
			Frames  []int
		}
	}
	annotate := func(from, to string) (r result) {
		out, err := exec.Command(testenv.Binary(t), "analyze", "--json", from, "--annotate", to).Output()
		if err != nil || json.Unmarshal(out, &r) != nil {
			t.Fatalf("%s: %v", from, err)
		}
		return r
	}
	// These have loss, an incident with context and a journal, and frames that are not RoCE.
	for _, path := range []string{
		filepath.Join(testenv.RepoDir(t), "testdata", "softroce", "06a-loss-seqnak.pcap"), casePath(t, "nvme-incident.pcapng"), casePath(t, "pfc-storm.pcap"),
	} {
		once, twice := filepath.Join(t.TempDir(), "once.pcapng"), filepath.Join(t.TempDir(), "twice.pcapng")
		found := annotate(path, once)
		if again := annotate(once, twice); again.Verdict != found.Verdict {
			t.Errorf("%s: the copy's verdict is %q, and not %q", path, again.Verdict, found.Verdict)
		}
		frames := func(path string) string {
			return testenv.Tshark(t, "-r", path, "-o", "frame.generate_md5_hash:true", "-T", "fields", "-e", "frame.time_epoch", "-e", "frame.len", "-e", "frame.md5_hash")
		}
		if frames(twice) != frames(path) {
			t.Errorf("%s: the copy has other frames", path)
		}
		var want []string
		for _, f := range found.Findings {
			for _, frame := range f.Frames {
				want = append(want, fmt.Sprint(frame, " ", f.Summary))
			}
		}
		for line := range strings.Lines(testenv.Tshark(t, "-r", twice, "-Y", `frame.comment contains "rocecap finding"`, "-T", "fields", "-E", "aggregator=|", "-e", "frame.number", "-e", "frame.comment")) {
			number, comments, _ := strings.Cut(line, "\t")
			for comment := range strings.SplitSeq(comments, "|") {
				i := slices.IndexFunc(want, func(w string) bool {
					summary, ok := strings.CutPrefix(w, number+" ")
					return ok && strings.Contains(comment, summary)
				})
				if i >= 0 {
					want = slices.Delete(want, i, i+1)
				} else if strings.HasPrefix(comment, "rocecap finding") {
					t.Errorf("%s: frame %s has a comment too many: %s", path, number, comment)
				}
			}
		}
		if len(want) > 0 || len(found.Findings) == 0 {
			t.Errorf("%s: of %d findings, the copy lacks %q", path, len(found.Findings), want)
		}
	}
}

func TestAnnotateNeverReplacesItsInput(t *testing.T) {
	whole, err := os.ReadFile(casePath(t, "pfc-storm.pcap"))
	folder := t.TempDir()
	path := filepath.Join(folder, "in.pcap")
	if err != nil || os.WriteFile(path, whole, 0o600) != nil {
		t.Fatal(err)
	}
	for want, args := range map[string][]string{
		"would overwrite": {path, "--annotate", path},
		"of its own":      {folder, "--annotate", path},
		"save stdin":      {"-", "--annotate", path},
		"name of a file":  {path, "--annotate", "-"},
		"the same file":   {path, "--annotate", path + "2", "--html", path + "2"},
	} {
		cmd := exec.Command(testenv.Binary(t), append([]string{"analyze"}, args...)...)
		said, _ := cmd.CombinedOutput()
		if now, _ := os.ReadFile(path); cmd.ProcessState.ExitCode() != 2 || !strings.Contains(string(said), want) || !slices.Equal(now, whole) {
			t.Errorf("%q: status %d, and %s", args, cmd.ProcessState.ExitCode(), said)
		}
	}
}
