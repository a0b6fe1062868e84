package analyze

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/testenv"
)

// ends is a set of the two files of a run.
type ends int

const (
	atRequester ends = 1 << iota
	atResponder
	atBoth = atRequester | atResponder
)

// recordedCauses is the table of testdata/softroce/README.md. The verdict of a file that holds the evidence has the severity,
// and its finding the cause, or else the kind.
var recordedCauses = map[string]struct {
	severity, cause, kind string
	shown                 ends
	// needsPayload says that the evidence is the ICRC.
	needsPayload bool
	// clean are the files in which nothing went wrong.
	clean ends
}{
	"healthy":             {clean: atBoth},
	"latency":             {severity: "warning", kind: "latency", shown: atRequester, clean: atResponder},
	"psn-ahead":           {severity: "error", cause: "psn-mismatch", shown: atBoth},
	"psn-behind":          {severity: "error", cause: "psn-mismatch", shown: atBoth},
	"psn-ahead-read":      {severity: "error", cause: "psn-mismatch", shown: atResponder},
	"mtu-send-larger":     {severity: "error", cause: "path-mtu", shown: atResponder},
	"mtu-write-smaller":   {severity: "error", cause: "path-mtu", shown: atResponder},
	"mtu-read-larger":     {severity: "error", cause: "path-mtu", shown: atRequester},
	"mtu-read-smaller":    {cause: "path-mtu", shown: atBoth},
	"gid-mismatch":        {severity: "error", cause: "gid-mismatch", shown: atResponder},
	"gid-mismatch-ipv6":   {severity: "error", cause: "gid-mismatch", shown: atResponder},
	"icrc-requests":       {severity: "error", cause: "icrc", shown: atResponder, needsPayload: true},
	"icrc-answers":        {severity: "error", cause: "icrc", shown: atRequester, needsPayload: true},
	"one-path":            {severity: "error", cause: "one-path", shown: atRequester, clean: atResponder},
	"one-path-back":       {severity: "error", cause: "one-path", shown: atRequester},
	"peer-in-init":        {severity: "error", cause: "peer-not-ready", shown: atResponder},
	"peer-killed":         {severity: "error", cause: "peer-gone", shown: atResponder},
	"peer-in-error":       {severity: "error", cause: "peer-gone", shown: atResponder},
	"no-receive":          {severity: "error", cause: "no-receive", shown: atBoth},
	"no-receive-write":    {severity: "error", cause: "no-receive", shown: atBoth},
	"never-resent":        {severity: "error", kind: "stall", shown: atRequester, clean: atResponder},
	"link-down-here":      {severity: "error", cause: "link-down", shown: atRequester, clean: atResponder},
	"link-down-there":     {severity: "error", cause: "link-down", shown: atResponder},
	"short-timeout":       {severity: "warning", cause: "short-timeout", shown: atRequester},
	"short-timeout-fatal": {cause: "short-timeout", shown: atRequester},
	"reordering":          {severity: "warning", cause: "reordering", shown: atResponder},
}

func TestRecordedCauses(t *testing.T) {
	binary, runs := testenv.Binary(t), testenv.SoftRoCECauses(t)
	if len(runs) != len(recordedCauses) {
		t.Errorf("there are %d recorded runs, and expectations for %d", len(runs), len(recordedCauses))
	}
	for name, want := range recordedCauses {
		check := func(view string, given ends, cut bool, args ...string) {
			t.Run(name+"/"+view, func(t *testing.T) {
				r := analyzeFiles(t, binary, args...)
				for _, f := range r.Findings {
					if f.Cause != "" && f.Cause != want.cause {
						t.Errorf("the wrong cause %s: %s", f.Cause, f.Summary)
					}
					if slices.Contains(f.RuledOut, want.cause) {
						t.Errorf("the true cause is ruled out: %s %s", f.Summary, f.Advice)
					}
				}
				if given&^want.clean == 0 && !strings.HasPrefix(r.Verdict, "ok: ") {
					t.Errorf("a false alarm: %s", r.Verdict)
				}
				if given&want.shown == 0 || cut && want.needsPayload {
					return
				}
				if !strings.HasPrefix(r.Verdict, want.severity) || !slices.ContainsFunc(slices.Concat(r.Findings, r.Groups), func(f reportedFinding) bool {
					return f.Severity != "info" && f.Cause == want.cause && (want.kind == "" || f.Kind == want.kind) && strings.Contains(r.Verdict, f.Summary)
				}) {
					t.Errorf("want %s %s%s, but the verdict is %s", want.severity, want.cause, want.kind, r.Verdict)
				}
			})
		}
		checkAll := func(prefix string, cut bool, requester, responder string) {
			check(prefix+"requester", atRequester, cut, requester)
			check(prefix+"responder", atResponder, cut, responder)
			check(prefix+"requester+peer", atBoth, cut, requester, "--peer", responder)
			check(prefix+"responder+peer", atBoth, cut, responder, "--peer", requester)
		}
		files := runs[name]
		// The daemon keeps only headers as it is.
		if checkAll("", false, files[0], files[1]); filepath.Ext(files[0]) == ".pcap" {
			checkAll("headers/", true, cutToHeaders(t, files[0]), cutToHeaders(t, files[1]))
		}
	}
}
