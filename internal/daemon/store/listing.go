package store

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/rocecap/rocecap/internal/text"
)

// OfPolicy keeps one policy's incidents. A policy without a folder is an error,
// so that a mistyped name does not pass for a quiet night.
func OfPolicy(listed []Listed, directory, policy string) ([]Listed, error) {
	entries, _ := os.ReadDir(directory) // the listing has just read it
	var names []string
	for _, entry := range entries {
		if entry.IsDir() && entry.Name()[0] != '.' {
			names = append(names, entry.Name())
		}
	}
	if !slices.Contains(names, policy) {
		return nil, fmt.Errorf("%q has no policy %s; it has: %s",
			directory, text.Quote(policy), text.Line(cmp.Or(strings.Join(names, ", "), "none")))
	}
	return slices.DeleteFunc(listed, func(l Listed) bool { return l.Policy != policy }), nil
}

// WriteText gives each incident three lines, since a verdict and a path each fill one.
func WriteText(w io.Writer, listed []Listed) error {
	var out text.Page
	for _, l := range listed {
		out.Linef("%s  %s  %s  %s", text.Cell(l.Time, 0), l.Policy, cmp.Or(l.Severity, "-"), cmp.Or(l.Trigger, "-"))
		out.Linef("  %s", cmp.Or(text.Local(l.Verdict, l.Time), "-"))
		out.Linef("  %s", cmp.Or(l.Path, l.JSONPath+" (the capture is gone)"))
	}
	return out.Print(w)
}
