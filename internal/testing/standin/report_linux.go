package standin

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// Report is what the programs of a machine have done with libibverbs.
type Report struct {
	// Violations are the rules that were broken.
	Violations []string
	// Leaks are the objects that are still alive, such as "1 QP".
	Leaks []string
	// Calls are the calls made that can fail, each once, in order of first use.
	Calls []string
	// Depth is how many buffers were posted when the latest flow was made.
	Depth int
	// Pinned is the size of the latest memory region, and PinnedFrom how many CPUs the thread that pinned it could run on.
	Pinned, PinnedFrom int
}

// Report reads the library's journal.
func (m *Machine) Report() (Report, error) {
	journal, err := os.ReadFile(filepath.Join(m.dir, "journal"))
	if err != nil {
		return Report{}, err
	}
	var r Report
	alive := map[string]int{}
	for line := range strings.Lines(string(journal)) {
		switch kind, rest, _ := strings.Cut(strings.TrimSpace(line), " "); kind {
		case "violation":
			r.Violations = append(r.Violations, rest)
		case "made":
			alive[rest]++
		case "freed":
			alive[rest]--
		case "call":
			if !slices.Contains(r.Calls, rest) {
				r.Calls = append(r.Calls, rest)
			}
		case "pinned":
			if _, err := fmt.Sscan(rest, &r.Pinned, &r.PinnedFrom); err != nil {
				return Report{}, err
			}
		case "depth":
			if r.Depth, err = strconv.Atoi(rest); err != nil {
				return Report{}, err
			}
		}
	}
	for _, object := range slices.Sorted(maps.Keys(alive)) {
		if alive[object] != 0 {
			r.Leaks = append(r.Leaks, fmt.Sprint(alive[object], " ", object))
		}
	}
	return r, nil
}

// Check returns an error if the report has a violation or a leak.
func (m *Machine) Check() error {
	r, err := m.Report()
	if err == nil && len(r.Violations)+len(r.Leaks) > 0 {
		err = fmt.Errorf("libibverbs was misused: violations %q, leaks %q", r.Violations, r.Leaks)
	}
	return err
}
