package finding

import (
	"slices"

	"github.com/rocecap/rocecap/internal/analyze/conn"
)

// leadWithTheLargest keeps a stray finding from leading a verdict ahead of many of its kind. An incident's trigger chooses for it.
func (l *List) leadWithTheLargest() {
	const muchLarger = 4
	lead := l.Lead()
	if lead == nil || l.Incident != nil {
		return
	}
	count := func(f *Finding) uint64 {
		if f.Group == 0 {
			return 1
		}
		return l.Groups[f.Group-1].Count
	}
	best, most := 0, muchLarger*count(lead)
	for i := range l.Faults() {
		f := &l.Findings[i]
		if f.Kind == lead.Kind && f.Severity == lead.Severity && (f.Cause != "" || lead.Cause == "") && count(f) > most {
			best, most = i, count(f)
		}
	}
	first := l.Findings[best]
	copy(l.Findings[1:], l.Findings[:best])
	l.Findings[0] = first
}

// Problems returns each group and each finding that is in none, in the order of the findings.
func (l *List) Problems() (all []Group) {
	for i := range l.Findings {
		if f := &l.Findings[i]; f.Group == 0 || l.Groups[f.Group-1].Members[0] == f {
			all = append(all, l.ProblemOf(f))
		}
	}
	for _, g := range l.Groups {
		if len(g.Members) == 0 {
			all = append(all, g)
		}
	}
	rank := func(g *Group) int {
		if g.Earlier || g.Severity == conn.Info {
			return g.Severity.Rank()
		}
		return g.Severity.Rank() + conn.Error.Rank()
	}
	slices.SortStableFunc(all, func(x, y Group) int { return rank(&y) - rank(&x) })
	return all
}

// ProblemOf returns a finding's group, or else the finding as a group of one whose summary has its time.
func (l *List) ProblemOf(f *Finding) Group {
	if f.Group != 0 {
		return l.Groups[f.Group-1]
	}
	return alone(f)
}

func alone(f *Finding) Group {
	return Group{Kind: f.Kind, Severity: f.Severity, Cause: f.Cause, Summary: f.TimedSummary(), Advice: f.Advice,
		Count: 1, Time: f.Time, Earlier: f.Earlier, Members: []*Finding{f}}
}
