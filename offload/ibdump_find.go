package offload

import (
	"debug/buildinfo"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/rocecap/rocecap/internal/text"
)

// IBDumpVariable is set in the environment of the ibdump that rocecap runs. A rocecap that finds it set has been
// mistaken for ibdump, and must not go on.
const IBDumpVariable = "ROCECAP_RUNS_IBDUMP"

// ErrNotIBDump is how it then ends.
var ErrNotIBDump = errors.New("this ibdump is rocecap itself: put the folder of NVIDIA's ibdump first in PATH")

// findIBDump returns the first ibdump in PATH that is not rocecap, whose manual has people link it to that name.
func findIBDump() (string, error) {
	var own []string
	for _, folder := range filepath.SplitList(os.Getenv("PATH")) {
		// This runs as root, so the working folder must have no say.
		if !filepath.IsAbs(folder) {
			continue
		}
		path, err := exec.LookPath(filepath.Join(folder, "ibdump"))
		switch {
		case err != nil || slices.Contains(own, path):
		case isRocecap(path):
			own = append(own, path)
		default:
			return path, nil
		}
	}
	message := "NVIDIA's ibdump is not in PATH: install it, from MLNX_OFED, DOCA-OFED or github.com/Mellanox/ibdump"
	if len(own) > 0 {
		message += " (rocecap's own, at " + strings.Join(own, " and ") + ", cannot stand in here)"
	}
	return "", text.Error(message, exec.ErrNotFound)
}

var runsRocecap = regexp.MustCompile(`(?s)^#!.*\brocecap["']?[ \t]+ibdump\b`)

// isRocecap knows a link to any version of rocecap, a copy of one, and a script that plainly runs one.
func isRocecap(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	if theirs, err := buildinfo.Read(file); err == nil {
		ours, known := debug.ReadBuildInfo()
		return known && theirs.Path == ours.Path
	}
	head, _ := io.ReadAll(io.LimitReader(file, 16<<10))
	return runsRocecap.Match(head)
}
