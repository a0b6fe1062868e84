package store

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/plaintext"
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
			directory, plaintext.Quote(policy), plaintext.Line(cmp.Or(strings.Join(names, ", "), "none")))
	}
	return slices.DeleteFunc(listed, func(l Listed) bool { return l.Policy != policy }), nil
}

// WriteJSON writes a listing as an array, even if it is empty.
func WriteJSON(w io.Writer, listed []Listed) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(append([]Listed{}, listed...))
}

// WriteText gives each incident three lines, since a verdict and a path each fill one.
func WriteText(w io.Writer, listed []Listed) error {
	text := func(s string) string { return plaintext.Line(cmp.Or(s, "-")) }
	for _, l := range listed {
		_, err := fmt.Fprintf(w, "%s  %s  %s  %s\n  %s\n  %s\n", l.Time.Format(time.RFC3339), text(l.Policy), text(l.Severity),
			text(l.Trigger), text(l.Verdict), text(cmp.Or(l.Path, l.JSONPath+" (the capture is gone)")))
		if err != nil {
			return err
		}
	}
	return nil
}
