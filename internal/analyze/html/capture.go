package html

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/rocecap/rocecap/internal/analyze/finding"

	"github.com/rocecap/rocecap/internal/analyze"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/text"
)

const (
	maxCautions = 3
	maxNotes    = 50
)

// fileName leaves out the folder: a report gets passed around.
func fileName(f capfile.FileInfo) string {
	if f.Path == capfile.Stdin {
		return "standard input"
	}
	return filepath.Base(f.Path)
}

func captureName(r *analyze.Report) string {
	var parts []string
	if len(r.Files) > 0 {
		name := fileName(r.Files[0])
		if len(r.Files) > 1 {
			name += " and " + plural(len(r.Files)-1, "more file")
		}
		parts = append(parts, name)
	}
	if !r.Start.IsZero() {
		parts = append(parts, text.Date(r.Start))
	}
	if parts == nil && r.Story != nil {
		return arrows(r.Story.Subject)
	}
	return strings.Join(parts, " · ")
}

func captureCards(r *analyze.Report) []card {
	out := card{Lead: "The capture does not say whether it lost frames, so a missing frame alone is not blamed on the network."}
	switch dropped := r.CaptureDropped; {
	case dropped.Known && dropped.N == 0:
		out.Lead = "By its own count, the capture lost no frame."
	case dropped.Known:
		out.Lead = "The capture itself lost " + plural(dropped.N, "frame") + ". That is not the network's loss."
	}
	if r.Copies > 0 {
		out.Lead += " It holds " + plural(r.Copies, "frame") + " more than once."
	}
	if others := r.OthersText(); others != "" {
		out.Lead += " " + others
	}
	files := newTable("", "File", "Format", "Written by", "State", "#Frames", "#Of an unknown link type")
	for _, f := range r.Files {
		state := ""
		if f.CutShort {
			state = "cut short"
		} else if f.Format == "" {
			state = "not read"
		}
		files.add(fileName(f), strings.TrimSpace(f.Format+" "+f.Compression), f.Application, state, count(f.Frames), unlessZero(f.Unsupported))
	}
	gaps := newTable("Gaps in the capture", "What is missing")
	comments := newTable("Comments in the file", "Text")
	gaps.cellLimit, comments.cellLimit = maxText, maxText
	for _, f := range r.Findings {
		if f.Kind == finding.CaptureGap {
			gaps.add(arrows(f.Summary))
		}
	}
	for _, comment := range r.Comments {
		comments.add(comment)
	}
	out.Tables = []*table{files.dropEmptyColumns(), gaps, comments}
	out.Notes = slices.Concat(r.Warnings, r.Notes)
	if more := len(out.Notes) - maxNotes; more > 0 {
		out.Notes = append(out.Notes[:maxNotes], "And "+count(more)+" more: see rocecap analyze --json.")
	}
	return []card{out}
}
