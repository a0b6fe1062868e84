package html

import (
	"slices"
	"strings"

	"github.com/rocecap/rocecap/internal/analyze"
	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/analyze/finding"
	"github.com/rocecap/rocecap/internal/text"
)

// Findings past this many go in a table, so that the pictures stay near the top.
const maxSpelledOut = 6

type findingView struct {
	Tone, Label     string
	Summary, Advice string
	// Example is one finding of a group.
	Example string
	Link    string
}

// kindOf is the kind and the cause, and whether it is from before the trigger.
func kindOf(p *finding.Group) string {
	label := string(p.Kind)
	if p.Cause != "" && string(p.Cause) != label {
		label += " · cause: " + string(p.Cause)
	}
	if p.Earlier {
		label += " · earlier"
	}
	return label
}

func arrows(s string) string { return strings.ReplaceAll(s, " -> ", " → ") }

func headline(r *analyze.Report) []figure {
	if r.Frames == 0 && r.Story != nil {
		return nil // They would all be 0, which says nothing of the network.
	}
	sum := r.Total
	lost := figure{Name: "Lost by the capture", Value: "unknown"}
	if r.CaptureDropped.Known {
		lost = alarm(lost.Name, r.CaptureDropped.N, "warning")
	}
	return []figure{
		alarm("Errors", r.Count(conn.Error), "error"),
		alarm("Warnings", r.Count(conn.Warning), "warning"),
		{Name: "Connections", Value: count(r.ConnectionCount())},
		{Name: r.Protocol() + " frames", Value: count(r.RoCEFrames)},
		{Name: "Duration", Value: duration(r.End.Sub(r.Start))},
		{Name: "Payload", Value: size(r.Payload)},
		alarm("Frames resent", sum.Retransmissions, "warning"),
		alarm("NAKs", sum.NAKs, "warning"),
		alarm("RNR NAKs", sum.RNRs, "warning"),
		{Name: "CNPs", Value: count(sum.CNPs)},
		lost,
	}
}

// findings spells out the first problems, and puts all groups and findings in tables if there is more to tell.
func findings(r *analyze.Report, charted []*conn.Connection) (first []findingView, tables []*table) {
	advised, problems := map[string]bool{verdict(r).Advice: true}, r.Problems()
	if len(r.Findings) == 1 && len(r.Groups)+len(r.OmittedFindings) == 0 && r.Lead() == &r.Findings[0] {
		return nil, nil // The verdict has said it all.
	}
	for _, p := range problems[:min(len(problems), maxSpelledOut)] {
		view := findingView{Tone: string(p.Severity), Label: kindOf(&p), Summary: arrows(p.Headline()), Example: arrows(p.Example())}
		if !advised[p.Advice] {
			view.Advice, advised[p.Advice] = p.Advice, true
		}
		if p.ID != 0 {
			view.Label += " · group " + number(p.ID) + ", " + plural(p.Count, "finding")
		} else {
			view.Summary = strings.TrimSpace(view.Summary + " " + p.Members[0].KeyText())
		}
		if len(p.Members) > 0 && slices.ContainsFunc(charted, func(c *conn.Connection) bool { return c.ID == p.Members[0].Connection }) {
			view.Link = anchor(p.Members[0].Connection)
		}
		first = append(first, view)
	}
	if len(r.Groups) == 0 && len(first) == len(r.Findings) {
		return first, nil
	}
	if len(first) < len(problems) {
		tables = append(tables, groupTable(r.Groups))
	}
	return first, append(tables, findingTable(r))
}

func groupTable(groups []finding.Group) *table {
	t := newTable("Groups", "#Group", "Severity", "Kind", "#Findings", "#QPs", "What happened")
	t.room, t.cellLimit = largeTable/16, maxText
	for _, g := range groups {
		qps := ""
		if g.QPs > 0 {
			qps = count(g.QPs)
		}
		t.add(number(g.ID), string(g.Severity), kindOf(&g), count(g.Count), qps, arrows(g.Headline()))
	}
	return t
}

func findingTable(r *analyze.Report) *table {
	t := newTable("", "Severity", "Kind", "Time", "#Group", "#Connection", "What happened", "Advice")
	t.room, t.cellLimit = largeTable/4, maxText
	id := func(n int) string {
		if n == 0 {
			return ""
		}
		return number(n)
	}
	for _, f := range r.Findings {
		at := ""
		if !f.Time.IsZero() {
			at = text.Clock(f.Time)
		}
		t.add(string(f.Severity), kindOf(&finding.Group{Kind: f.Kind, Cause: f.Cause, Earlier: f.Earlier}), at, id(f.Group), id(f.Connection),
			arrows(strings.TrimSpace(f.Summary+" "+f.KeyText())), f.Advice)
	}
	for _, n := range r.OmittedFindings {
		t.Omitted += int(n)
	}
	return t.dropEmptyColumns()
}
