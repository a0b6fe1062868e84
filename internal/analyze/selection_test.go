package analyze

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/analyze/finding"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/moment"
)

func recordedCaptures(t *testing.T) (paths []string) {
	for _, pattern := range []string{"softroce/*.pcap", "softroce/causes/*.pcap*", "cases/*.pcap*", "formats/directory-v1"} {
		found, _ := filepath.Glob(filepath.Join("..", "..", "testdata", pattern))
		paths = append(paths, found...)
	}
	if len(paths) < 50 {
		t.Fatalf("only %d captures", len(paths))
	}
	return paths
}

func mustRun(t *testing.T, options Options) *Report {
	t.Helper()
	r, err := Run(options)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

// wantNoNewFault checks that a part of a capture shows no fault, and no cause, that the whole lacks. A failed QP is the journal's word.
func wantNoNewFault(t *testing.T, what string, whole, part *Report) {
	t.Helper()
	for _, f := range part.Findings {
		if f.Severity != conn.Info && f.QPN != nil && f.Kind != finding.QPError && !slices.ContainsFunc(whole.Findings, func(g finding.Finding) bool {
			return g.Key() == f.Key() && (f.Cause == "" || f.Cause == g.Cause) && !f.Severity.Worse(g.Severity) && f.Kind == g.Kind
		}) {
			t.Errorf("%s: %s [%s %s] %.200s\nThe whole: %.150s", what, f.Severity, f.Kind, f.Cause, f.Summary, whole.Verdict)
			return
		}
	}
}

func TestAWindowCausesNoFault(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, path := range recordedCaptures(t) {
		whole := mustRun(t, Options{Paths: []string{path}})
		var times []time.Time
		_ = capfile.Scan(path, func(at int64) bool {
			times = append(times, time.Unix(0, at))
			return true
		})
		for i := 0; i < 30 && len(times) > 0; i++ {
			from, to := random.IntN(len(times)), random.IntN(len(times))
			from, to = min(from, to), max(from, to)
			switch i % 3 {
			case 0:
				from = 0
			case 1:
				to = len(times) - 1
			}
			part := mustRun(t, Options{Paths: []string{path}, Times: moment.Exactly(moment.Between(times[from], times[to]))})
			wantNoNewFault(t, fmt.Sprintf("%s, frames %d to %d of %d", filepath.Base(path), from+1, to+1, len(times)), whole, part)
		}
	}
}

func TestAFilterCausesNoFault(t *testing.T) {
	for _, path := range recordedCaptures(t) {
		whole := mustRun(t, Options{Paths: []string{path}})
		texts := []string{"nak", "nak or cm", "not cm", "cm", "op write", "not op read", "not op ack", "not nak"}
		if len(whole.Connections) > 0 {
			key := whole.Connections[0].Key(0)
			texts = append(texts, fmt.Sprint("qpn ", key.QPN))
			if key.Src.IP().IsValid() {
				texts = append(texts, "src gid "+key.Src.String(), "dst gid "+key.Src.String())
			}
		}
		for _, text := range texts {
			f, err := filter.Parse(text)
			if err != nil {
				t.Fatal(err)
			}
			wantNoNewFault(t, filepath.Base(path)+" -f "+text, whole, mustRun(t, Options{Paths: []string{path}, Filter: f}))
		}
	}
}
