package analyze

import (
	"flag"
	"fmt"
	"hash/crc32"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/internal/analyze"
	"github.com/rocecap/rocecap/internal/analyze/finding"
	"github.com/rocecap/rocecap/internal/testing/rcsim"
)

var (
	runs        = flag.Uint64("runs", 24, "how many seeds TestCauses tries of each scenario")
	firstSeed   = flag.Uint64("seed", 0, "the first of them")
	showUnnamed = flag.Bool("unnamed", false, "fail each of its runs whose cause is in the files and is not named")
)

// leastNamed is the share of evident causes that the analysis must name, over all scenarios.
const leastNamed = 0.95

// tally counts the analyses of one cause.
type tally struct{ all, evident, named int }

// TestCauses runs every scenario, and analyzes the requester's capture, the responder's, and both together.
func TestCauses(t *testing.T) {
	dir, tallies, complete := t.TempDir(), map[finding.Cause]*tally{}, true
	for _, s := range scenarios {
		if s.cause != "" && tallies[s.cause] == nil {
			tallies[s.cause] = &tally{}
		}
		t.Run(s.name, func(t *testing.T) {
			for i := range *runs {
				s.try(t, dir, *firstSeed+i, tallies[s.cause])
			}
		})
		complete = complete && (s.cause == "" || tallies[s.cause].evident > 0)
	}
	table, total := tabulate(tallies)
	t.Logf("of the causes whose evidence is in the files, these are named:\n%s", table)
	if complete && float64(total.named) < leastNamed*float64(total.evident) {
		t.Errorf("%d of %d causes are named, which is under %.0f%%; -unnamed lists the rest", total.named, total.evident, 100*leastNamed)
	}
}

func (s scenario) try(t *testing.T, dir string, seed uint64, count *tally) {
	random := rand.New(rand.NewPCG(seed, uint64(crc32.ChecksumIEEE([]byte(s.name)))))
	config := s.configure(seed, random)
	run := rcsim.Run(config)
	paths := writeViews(t, run, dir)
	first := oneOf(random, sides...)
	for _, given := range [][]rcsim.Side{{rcsim.A}, {rcsim.B}, {first, first.Other()}} {
		options := analyze.Options{Paths: []string{paths[given[0]]}}
		if len(given) == 2 {
			options.Peer = []string{paths[given[1]]}
		}
		command := strings.Join(append(options.Paths, options.Peer...), " --peer ")
		command = fmt.Sprintf("seed %d, analyze %s", seed, strings.ReplaceAll(command, dir+string(filepath.Separator), ""))
		report, err := analyze.Run(options)
		if err != nil && len(given) == 2 && !shareFrames(run) {
			continue
		} else if err != nil {
			t.Errorf("%s: %v", command, err)
			continue
		}
		j := judge{sight: &sight{Result: run, config: config, sides: given}, scenario: s}
		j.evident = s.shows != nil && s.shows(j.sight)
		err = j.objection(report)
		if count != nil {
			count.add(j.evident, j.names(report))
		}
		if err == nil && *showUnnamed && j.evident && !j.names(report) {
			err = fmt.Errorf("unnamed %s: %s", s.cause, report.Verdict)
		}
		if err != nil {
			t.Errorf("%s: %v\n%+v", command, err, config)
			keepRun(t, run, config, fmt.Sprintf("%s-%d", s.name, seed))
		}
	}
}

// shareFrames reports whether the two captures have enough frames in common to be compared.
func shareFrames(run *rcsim.Result) bool {
	sent := map[fact]bool{}
	for _, f := range run.Views[rcsim.A].Facts {
		f.At = 0
		sent[f] = true
	}
	return slices.ContainsFunc(run.Views[rcsim.B].Facts, func(f fact) bool {
		f.At = 0
		return sent[f]
	})
}

func writeViews(t *testing.T, run *rcsim.Result, dir string) (paths [2]string) {
	t.Helper()
	for _, side := range sides {
		paths[side] = filepath.Join(dir, fmt.Sprintf("%c.pcapng", 'a'+side))
		if err := run.Views[side].Write(paths[side]); err != nil {
			t.Fatal(err)
		}
	}
	return paths
}

func keepRun(t *testing.T, run *rcsim.Result, config rcsim.Config, name string) {
	t.Helper()
	if *keep == "" {
		return
	}
	dir := filepath.Join(*keep, name)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		t.Fatal(err)
	}
	writeViews(t, run, dir)
	if err := os.WriteFile(filepath.Join(dir, "truth.txt"), fmt.Appendf(nil, "%+v\n%+v\n", config, *run.Truth), 0o644); err != nil {
		t.Fatal(err)
	}
}

func (t *tally) add(evident, named bool) {
	t.all++
	if evident {
		t.evident++
	}
	if evident && named {
		t.named++
	}
}

func tabulate(tallies map[finding.Cause]*tally) (table string, total tally) {
	var rows strings.Builder
	row := func(name finding.Cause, t tally) {
		if t.evident > 0 {
			fmt.Fprintf(&rows, "%-15s %5.1f%%  %d of %d, in %d analyses\n", name, 100*float64(t.named)/float64(t.evident), t.named, t.evident, t.all)
		}
	}
	for _, cause := range slices.Sorted(maps.Keys(tallies)) {
		t := *tallies[cause]
		row(cause, t)
		total = tally{total.all + t.all, total.evident + t.evident, total.named + t.named}
	}
	row("all", total)
	return rows.String(), total
}
