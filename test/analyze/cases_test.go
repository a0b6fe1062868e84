package analyze

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/testenv"
)

// rightAnswer is what analyze must say of a file in testdata/cases. The answers are model-labelled.
type rightAnswer struct {
	// findings are the distinct errors and warnings, as "severity kind cause", with the verdict's first.
	findings string
	// words must be in the text, or with "!" must not.
	words []string
}

var rightAnswers = map[string]rightAnswer{
	"retry-count-zero.pcap":               {findings: "warning stall", words: []string{"PSN 140 to 143"}},
	"dc-retry-exceeded-ib.pcap":           {findings: "error stall", words: []string{"LID 703", "sent 8 times", "  DC ", "!RoCE", "!DSCP", "!GID"}},
	"pfc-storm.pcap":                      {findings: "warning stall pfc, warning pfc pfc", words: []string{"priority 3", "00:00:5e:00:53:03", "20:26:40.001"}},
	"path-mtu-mismatch-read.pcap":         {findings: "error stall path-mtu", words: []string{"at 1024 bytes", "frames of 4096"}},
	"stale-start-psn.pcap":                {findings: "error stall psn-mismatch", words: []string{"asks for PSN 0", "PSN 5000 to 5199"}},
	"psn-reused-after-read.pcap":          {findings: "error stall psn-mismatch", words: []string{"READ at PSN 900", "PSN 902", "!retransmission"}},
	"long-rtt-early-retransmit.pcap":      {findings: "warning retry short-timeout", words: []string{"9.9 ms", "30.0 ms", "!Findings:"}},
	"adaptive-routing-read-requests.pcap": {words: []string{"late frames", "!retransmission", "!lacks"}},
	"reorder-without-ooo-support.pcap":    {findings: "warning loss reordering", words: []string{"3 frames sent again", "3 retransmissions"}},
	"odp-rnr-on-write.pcap":               {findings: "warning rnr paging", words: []string{"!no receive posted"}},
	"roce-version-mismatch.pcap":          {findings: "error stall roce-version"},
	"pkey-mismatch.pcap":                  {findings: "error stall pkey", words: []string{"0x8001", "0x7fff", "!RoCE"}},
	"icrc-rewritten-small.pcap":           {findings: "error stall icrc, warning bad-icrc"},
	"ecmp-one-dead-path.pcap":             {findings: "error stall one-path", words: []string{"50002"}},
	"nvme-reject-hsqsize.pcap":            {findings: "error cm-reject", words: []string{"invalid queue size"}},
	"sampled-1-in-65536.pcap":             {words: []string{"of 1 connection", "sample of about 1 frame in", "0 warnings, 1 info"}},
	"sflow-datagrams.pcap":                {words: []string{"sFlow", "!bypass"}},
	"psn-ahead.pcapng":                    {findings: "error stall psn-mismatch", words: []string{"PSN 4096 sent 7 times", "!MTU too"}},
	"psn-behind.pcapng":                   {findings: "error stall psn-mismatch", words: []string{"asks for PSN 3996", "PSN 4096 sent 7 times"}},
	"init-resp.pcapng":                    {findings: "error stall peer-not-ready", words: []string{"INIT", "!capture at"}},
	"init-req.pcapng":                     {findings: "error stall", words: []string{"capture at 192.0.2.2"}},
	"kill-resp.pcapng":                    {findings: "error stall", words: []string{"arrive at 192.0.2.2 and get no answer", "!capture at"}},
	"nvme-incident.pcapng":                {findings: "error stall", words: []string{"PSN 3111826 sent 9 times"}},
	"slow.pcapng":                         {findings: "warning latency, warning loss", words: []string{"from 0.2 ms to 44.0 ms for 13.9 s, from 04:40:57.8"}},
	"mpi-ring.pcapng.zst":                 {},
}

func casePath(t *testing.T, name string) string {
	return filepath.Join(testenv.RepoDir(t), "testdata", "cases", name)
}

// headersOf returns a copy of a file without payloads. That keeps its comments, and leaves out what is not RoCE.
func headersOf(t *testing.T, name string) string {
	t.Helper()
	path, filter := filepath.Join(t.TempDir(), "headers.pcapng"), ""
	if name == "pfc-storm.pcap" {
		filter = "pfc or not pfc"
	}
	if out, err := exec.CommandContext(t.Context(), testenv.Binary(t), "read", casePath(t, name), "-f", filter, "--headers-only", "-w", path).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return path
}

func checkAnswer(t *testing.T, want string, args ...string) {
	t.Helper()
	r := analyzeFiles(t, testenv.Binary(t), args...)
	var got []string
	for _, f := range r.Findings {
		if line := strings.TrimSpace(fmt.Sprint(f.Severity, " ", f.Kind, " ", f.Cause)); f.Severity != "info" && !f.Earlier && !slices.Contains(got, line) {
			got = append(got, line)
		}
	}
	if r.Findings == nil {
		t.Error("findings is not a list")
	}
	severity, _, _ := strings.Cut(want+"ok", " ")
	if strings.Join(got, ", ") != want || !strings.HasPrefix(r.Verdict, severity+": ") {
		t.Errorf("found %q, not %q: %s", got, want, r.Verdict)
	}
}

func TestEveryCaseGetsItsRightAnswer(t *testing.T) {
	files, err := os.ReadDir(casePath(t, ""))
	if err != nil {
		t.Fatal(err)
	}
	for _, file := range files {
		name := file.Name()
		want, known := rightAnswers[name]
		if !known {
			if name != "README.md" {
				t.Errorf("%s has no right answer", name)
			}
			continue
		}
		t.Run(name, func(t *testing.T) {
			checkAnswer(t, want.findings, casePath(t, name))
			says(t, []string{"analyze", casePath(t, name)}, 0, want.words...)
			if name == "sflow-datagrams.pcap" {
				return
			}
			cut := headersOf(t, name)
			checkAnswer(t, want.findings, cut)
			says(t, []string{"analyze", cut}, 0, want.words...)
		})
	}
}

func TestTheOtherEndsFileNamesTheCause(t *testing.T) {
	requester, responder := casePath(t, "init-req.pcapng"), casePath(t, "init-resp.pcapng")
	checkAnswer(t, "error stall peer-not-ready", requester, "--peer", responder)
	checkAnswer(t, "error stall peer-not-ready", responder, "--peer", requester)
}
