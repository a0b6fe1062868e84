package html

import (
	"slices"
	"strings"

	"github.com/rocecap/rocecap/internal/analyze"
	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/analyze/finding"
)

// Findings past this many go in a table, so that the pictures stay near the top.
const maxSpelledOut = 6

type findingView struct {
	Tone, Label     string
	Summary, Advice string
	Link            string
}

func verdict(r *analyze.Report) findingView {
	if f := r.Lead(); f != nil {
		return findingView{Tone: string(f.Severity), Label: string(f.Severity) + " · " + string(f.Kind), Summary: arrows(f.Summary), Advice: f.Advice + r.Caveat(f)}
	}
	if summary, fired := strings.CutPrefix(r.Verdict, "warning: "); fired {
		return findingView{Tone: "warning", Label: "warning · trigger", Summary: arrows(summary)}
	}
	summary := strings.TrimPrefix(r.Verdict, "ok: ")
	if summary != "" {
		summary = strings.ToUpper(summary[:1]) + summary[1:]
	}
	if r.RoCEFrames == 0 {
		return findingView{Tone: "info", Label: "no RoCE", Summary: summary}
	}
	return findingView{Tone: "ok", Label: "ok", Summary: summary}
}

// triggers says what made the incident, if the capture is one.
func triggers(r *analyze.Report) (lines []string) {
	if r.Incident == nil {
		return nil
	}
	all := r.Incident.Triggers
	for _, t := range all[:min(len(all), maxSpelledOut)] {
		lines = append(lines, t.Time.UTC().Format("2006-01-02 15:04:05.000 MST")+": "+arrows(t.Text))
	}
	if rest := len(all) - len(lines); rest > 0 {
		lines = append(lines, "and "+count(rest)+" more")
	}
	return lines
}

// kindOf is the finding's kind, and whether it is from before the trigger.
func kindOf(f *finding.Finding) string {
	if f.Earlier {
		return string(f.Kind) + " · earlier"
	}
	return string(f.Kind)
}

func arrows(s string) string { return strings.ReplaceAll(s, " -> ", " → ") }

func headline(r *analyze.Report) []figure {
	sum := r.Total
	lost := figure{Name: "Lost by the capture", Value: "unknown"}
	if r.CaptureDropped.Known {
		lost = alarm(lost.Name, r.CaptureDropped.N, "warning")
	}
	return []figure{
		alarm("Errors", r.Count(conn.Error), "error"),
		alarm("Warnings", r.Count(conn.Warning), "warning"),
		{Name: "Connections", Value: count(r.ConnectionCount())},
		{Name: "RoCE frames", Value: count(r.RoCEFrames)},
		{Name: "Duration", Value: duration(r.End.Sub(r.Start))},
		{Name: "Payload", Value: size(r.Payload)},
		alarm("Frames resent", sum.Retransmissions, "warning"),
		alarm("NAKs", sum.NAKs, "warning"),
		alarm("RNR NAKs", sum.RNRs, "warning"),
		{Name: "CNPs", Value: count(sum.CNPs)},
		lost,
	}
}

// findings spells out the first findings, and puts all in a table if there are more.
func findings(r *analyze.Report, charted []*conn.Connection) (first []findingView, all *table) {
	advised := map[string]bool{verdict(r).Advice: true}
	for _, f := range r.Findings[:min(len(r.Findings), maxSpelledOut)] {
		view := findingView{Tone: string(f.Severity), Label: kindOf(&f), Summary: arrows(strings.TrimSpace(f.Summary + " " + f.KeyText()))}
		if !advised[f.Advice] {
			view.Advice, advised[f.Advice] = f.Advice, true
		}
		if slices.ContainsFunc(charted, func(c *conn.Connection) bool { return c.ID == f.Connection }) {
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
		connection := ""
		if f.Connection != 0 {
			connection = number(f.Connection)
		}
		all.add(string(f.Severity), kindOf(&f), connection, arrows(f.Summary), f.Advice)
	}
	for _, n := range r.OmittedFindings {
		all.Omitted += int(n)
	}
	return first, all
}
