package report

import (
	"slices"
	"strings"

	"github.com/rocecap/rocecap/internal/analysis"
	"github.com/rocecap/rocecap/internal/diagnosis"
)

// Findings past this many go in a table, so that the pictures stay near the top.
const maxSpelledOut = 6

type finding struct {
	Tone, Label     string
	Summary, Advice string
	Frames, Link    string
}

func verdict(r *analysis.Result) finding {
	if len(r.Findings) > 0 && r.Findings[0].Severity != analysis.Info {
		f := r.Findings[0]
		return finding{Tone: string(f.Severity), Label: string(f.Severity) + " · " + string(f.Kind), Summary: arrows(f.Summary), Advice: f.Advice}
	}
	summary := strings.TrimPrefix(r.Verdict, "ok: ")
	if summary != "" {
		summary = strings.ToUpper(summary[:1]) + summary[1:]
	}
	if r.RoCEFrames == 0 {
		return finding{Tone: "info", Label: "no RoCE", Summary: summary}
	}
	return finding{Tone: "ok", Label: "ok", Summary: summary}
}

func arrows(s string) string { return strings.ReplaceAll(s, " -> ", " → ") }

func headline(r *diagnosis.Report) []figure {
	var sum analysis.Direction
	for _, c := range r.Connections {
		add(&sum, c)
	}
	lost := figure{Name: "Lost by the capture", Value: "unknown"}
	if r.CaptureDropped.Known {
		lost = alarm(lost.Name, r.CaptureDropped.N, "warning")
	}
	return []figure{
		alarm("Errors", r.Count(analysis.Error), "error"),
		alarm("Warnings", r.Count(analysis.Warning), "warning"),
		{Name: "Connections", Value: count(uint64(len(r.Connections)) + r.OmittedConnections)},
		{Name: "RoCE frames", Value: count(r.RoCEFrames)},
		{Name: "Duration", Value: duration(r.End.Sub(r.Start))},
		{Name: "Payload", Value: size(sum.Bytes)},
		alarm("Frames resent", sum.Retransmissions, "warning"),
		alarm("NAKs", sum.NAKs, "warning"),
		alarm("RNR NAKs", sum.RNRs, "warning"),
		{Name: "CNPs", Value: count(sum.CNPs)},
		lost,
	}
}

// findings spells out the first findings, and puts all in a table if there are more.
func findings(r *analysis.Result, charted []*analysis.Connection) (first []finding, all *table) {
	advised := map[string]bool{verdict(r).Advice: true}
	for _, f := range r.Findings[:min(len(r.Findings), maxSpelledOut)] {
		view := finding{Tone: string(f.Severity), Label: string(f.Kind), Summary: arrows(f.Summary)}
		if !strings.Contains(f.Summary, "(frame") {
			view.Frames = frameList(f.Frames)
			if f.Side != "" {
				view.Frames += " of the peer's capture"
			}
		}
		if !advised[f.Advice] {
			view.Advice, advised[f.Advice] = f.Advice, true
		}
		if slices.ContainsFunc(charted, func(c *analysis.Connection) bool { return c.ID == f.Connection }) {
			view.Link = anchor(f.Connection)
		}
		first = append(first, view)
	}
	if len(first) == len(r.Findings) {
		return first, nil
	}
	all = newTable("", "Severity", "Kind", "#Connection", "What happened", "Advice")
	all.room, all.cellLimit = largeTable/4, maxText
	for _, f := range r.Findings {
		all.add(string(f.Severity), string(f.Kind), connectionNumber(f.Connection), arrows(f.Summary), f.Advice)
	}
	for _, n := range r.OmittedFindings {
		all.Omitted += int(n)
	}
	return first, all
}

func connectionNumber(id int) string {
	if id == 0 {
		return ""
	}
	return number(id)
}
