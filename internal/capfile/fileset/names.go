package fileset

import (
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/lestrrat-go/strftime"

	"github.com/rocecap/rocecap/internal/text"
)

// stampLayout is in UTC, so that names sort by time also across a change of the zone's offset.
const stampLayout = "20060102T150405.000000Z"

// Names makes the files' names from the one that the user gave.
type Names struct {
	// folder is the part of the path ahead of any pattern, and pattern the rest.
	folder, pattern string
	stem            *strftime.Strftime
	extension       string
	// stamped says that every name has a stamp. Otherwise only those have one that would repeat another.
	stamped bool

	lastStem string
	lastTime time.Time
}

// ParseNames reads a path, which may have strftime's patterns. bySize says that files can follow each other at any moment.
func ParseNames(path string, bySize bool) (*Names, error) {
	fixed, _, hasPattern := strings.Cut(path, "%")
	folder, _ := filepath.Split(fixed)
	n := &Names{folder: filepath.Clean(folder), pattern: path[len(folder):], stamped: bySize || !hasPattern}
	if _, base := filepath.Split(path); base == "" || base == "." || base == ".." {
		return nil, fmt.Errorf("%s is a folder: name the files too, as in %s", text.Quote(path), text.Line(filepath.Join(path, "roce.pcapng")))
	}
	if extension := filepath.Ext(n.pattern); !strings.Contains(extension, "%") {
		n.extension = extension
	}
	var err error
	if n.stem, err = strftime.New(strings.TrimSuffix(n.pattern, n.extension), strftime.WithUnixSeconds('s')); err != nil {
		return nil, fmt.Errorf("%s has a %% that starts no strftime pattern: use such as %%Y%%m%%d-%%H%%M%%S, and %%%% for the sign itself", text.Quote(path))
	}
	return n, nil
}

// next returns the name, within the folder, of a file that starts then. If that is taken, another call gives another.
func (n *Names) next(start time.Time) string {
	// Names keep their order when the clock is set back.
	if start = start.Truncate(time.Microsecond); !start.After(n.lastTime) {
		start = n.lastTime.Add(time.Microsecond)
	}
	stem := n.stem.FormatString(start.Local())
	repeats := stem == n.lastStem
	n.lastStem, n.lastTime = stem, start
	if n.stamped || repeats {
		stem += "_" + start.UTC().Format(stampLayout) // "_" sorts after the "." of a name without a stamp.
	}
	return filepath.Clean(stem + n.extension)
}

// glob matches every name that next can give, among others.
func (n *Names) glob() string {
	example := filepath.Clean(n.stem.FormatString(time.Now()) + "_" + n.extension)
	return strings.Repeat("*/", strings.Count(example, string(filepath.Separator))) + "*"
}
