package analyze

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/internal/analyze"
	"github.com/rocecap/rocecap/internal/testing/testenv"
)

func TestReportedFailuresGetTheirCauseAndNoIdleAdvice(t *testing.T) {
	onEthernetOnly := []string{"!GID", "!RoCE", "!UDP", "!PFC", "!MTU"}
	for _, c := range []struct {
		// files is a case, and after a space the other end's.
		files string
		// want is the lead's severity, kind and cause.
		want string
		says []string
	}{
		{"retry-count-zero.pcap", "warning stall", []string{"PSN 140 to 143", "retry count"}},
		{"odp-rnr-on-write.pcap", "warning rnr paging", []string{"on-demand paging", "!receive was posted"}},
		{"roce-version-mismatch.pcap", "error stall roce-version", []string{"192.0.2.1 sends v1", "!MTU"}},
		{"pkey-mismatch.pcap", "error stall pkey", append(onEthernetOnly, "0x8001", "0x7fff")},
		{"icrc-rewritten-small.pcap", "error stall icrc", []string{"!MTU"}},
		{"ecmp-one-dead-path.pcap", "error stall one-path", []string{"port 50002", "QP at the peer", "!GID", "!MTU"}},
		{"init-resp.pcapng", "error stall peer-not-ready", []string{"INIT", "!capture at"}},
		{"init-req.pcapng", "error stall", []string{"capture at 192.0.2.2", "not yet ready"}},
		{"init-req.pcapng init-resp.pcapng", "error stall peer-not-ready", []string{"rcx-resp", "!capture at"}},
		{"init-resp.pcapng init-req.pcapng", "error stall peer-not-ready", []string{"!capture at"}},
		{"kill-resp.pcapng", "error stall", []string{"arrive at 192.0.2.2 and get no answer", "!capture at", "!GID", "!MTU"}},
		{"nvme-incident.pcapng", "error stall", []string{"nvme_rdma", "PSN 3111826", "!GID"}},
	} {
		t.Run(c.files, func(t *testing.T) {
			var whole, cut []string
			for name := range strings.FieldsSeq(c.files) {
				path, headers := filepath.Join("..", "..", "testdata", "cases", name), filepath.Join(t.TempDir(), "headers.pcapng")
				if out, err := exec.CommandContext(t.Context(), testenv.Binary(t), "read", "--headers-only", "-w", headers, path).CombinedOutput(); err != nil {
					t.Fatalf("%v: %s", err, out)
				}
				whole, cut = append(whole, path), append(cut, headers)
			}
			for _, paths := range [][]string{whole, cut} {
				r, err := analyze.Run(analyze.Options{Paths: paths[:1], Peer: paths[1:]})
				if err != nil || r.Lead() == nil {
					t.Fatal(err, r)
				}
				want, lead := c.want, r.Lead()
				got := strings.TrimSpace(string(lead.Severity) + " " + string(lead.Kind) + " " + string(lead.Cause))
				if got != want || slices.ContainsFunc(c.says, func(words string) bool {
					words, absent := strings.CutPrefix(words, "!")
					return strings.Contains(r.Verdict, words) == absent
				}) {
					t.Errorf("want %s and %q, but %s has %s: %s", want, c.says, paths, got, r.Verdict)
				}
			}
		})
	}
}
