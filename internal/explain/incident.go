package explain

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/rocecap/rocecap/internal/analyze"
	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/analyze/story"
	"github.com/rocecap/rocecap/internal/text"
)

// tellIncident answers with an incident, and with a clue with the fault that it matched. It reports false, and leaves the
// answer as it was, if the capture shows that the fault was only assumed.
func (in *inquiry) tellIncident(ctx context.Context, c *clue, m *match) bool {
	before, r := *in.Answer, m.record
	in.Basis, in.Incident, in.Host, in.Policy, in.Time = Incident, new(r.id), r.host, r.policy, r.time.UTC()
	in.Verdict, in.Cause = r.verdict, r.cause
	report := in.fromFleet(ctx, m)
	if report == nil && r.stored != nil {
		report = in.fromDirectory(r)
	}
	switch {
	case c != nil && report != nil:
		if !in.focus(report, c, m) && m.fault.assumed {
			*in.Answer = before
			return false
		}
	case c != nil && !m.fault.assumed && m.fault.summary != r.verdict && m.fault != &r.faults[0]:
		in.Verdict, in.Cause = string(m.fault.severity)+": "+m.fault.summary, ""
	case c != nil && m.fault.assumed:
		in.note("Without the capture, nothing confirms that this connection is among those that failed.")
	case report != nil && report.Lead() == nil && report.Incident != nil && r.stored != nil:
		report.Verdict = r.verdict // It starts with who asked for the incident.
	}
	if report != nil {
		if r.stored != nil && (len(in.Ends) == 0 || in.Ends[0].Path == r.stored.Path) {
			in.followUp(report)
		}
		in.take(report)
	}
	if c != nil {
		in.Time, in.Reasons = m.fault.from.UTC(), m.reasons(c)
		in.tellOfOthers(c, m)
	}
	return true
}

// tellOfOthers says if the connection is one of several.
func (in *inquiry) tellOfOthers(c *clue, m *match) {
	if n := in.alike(c, m); n > 1 && c.isError() {
		in.Reasons = append(in.Reasons, text.Count(n, "connection")+" of the incident fit equally well, and this is the first.")
	} else if in.Report != nil && in.Report.Lead() != nil && in.Report.Lead().Group != 0 && c.namesConnection() {
		group := &in.Report.Groups[in.Report.Lead().Group-1]
		in.Reasons = append(in.Reasons, fmt.Sprintf("It is one of %d findings alike, on %s.", group.Count, text.Count(max(group.QPs, 1), "QP")))
	}
}

// alike counts the connections of a match's record that fit as well as it does.
func (in *inquiry) alike(c *clue, best *match) int {
	seen := map[[2]end]bool{}
	for i := range best.record.faults {
		m := match{record: best.record, fault: &best.record.faults[i]}
		m.fit, m.through = in.fitFault(c, m.record, m.fault)
		if m.fitTime(c); better(&m, best) == 0 && !m.fault.isZero() && !m.fault.assumed && !seen[m.fault.reversed().ends] {
			seen[m.fault.ends] = true
		}
	}
	return len(seen)
}

// fromDirectory returns nil if only the verdict is left.
func (in *inquiry) fromDirectory(r *record) *analyze.Report {
	report, err := analyzeIncident(r.stored)
	if err == nil {
		in.Ends = []End{{r.host, r.stored.Path}}
		for _, warning := range report.Warnings {
			in.note("%s.", warning)
		}
		return report
	}
	if stored, _ := in.stored.storedReport(r.stored); stored != nil {
		in.note("This is from the analysis that was stored with the incident: %v.", err)
		return stored
	}
	if report == nil {
		in.note("Only the incident's verdict is left: %v, and its JSON file has no analysis.", err)
	} else {
		in.note("The capture is damaged: %v.", err)
	}
	return report
}

// focus makes a report tell of the fault that was matched, and reports whether it has that. The report is not the one that
// the match was made with: it is newer, or from both ends.
func (in *inquiry) focus(report *analyze.Report, c *clue, m *match) bool {
	fresh, bare := new(record).fill(contentsOf(report)), c.ofConnection()
	var found []match
	for i := range fresh.faults {
		one := match{record: fresh, fault: &fresh.faults[i]}
		one.fit, one.through = in.fitFault(bare, fresh, one.fault)
		sameKind := m.fault.kind == "" || one.fault.kind == m.fault.kind || !m.fault.isZero()
		if !one.ruledOut() && sameKind && one.fault.mayBe(m.through) && (!one.fault.isZero() || m.fault.isZero()) && (!m.fault.trigger || one.fault.overlaps(m.fault.from, m.fault.to)) {
			found = append(found, one)
		}
	}
	then := func(one match) int {
		if one.fault.overlaps(m.fault.from, m.fault.to) {
			return 0
		}
		return 1
	}
	// Both directions of a connection can fail.
	reversed := func(one match) int {
		if one.fault.route() == m.fault.route() {
			return 0
		}
		return 1
	}
	slices.SortStableFunc(found, func(x, y match) int {
		return cmp.Or(then(x)-then(y), y.fault.severity.Rank()-x.fault.severity.Rank(), y.identifiers()-x.identifiers(), reversed(x)-reversed(y))
	})
	if len(found) == 0 {
		if p := fresh.find(m.through); p != nil {
			report.Focus(subjectOf(report, nil, p))
		}
		return false
	}
	f, through := found[0].fault, found[0].through
	if f.isZero() {
		through = cmp.Or(fresh.find(m.through), through)
	}
	verdict, unrelated := report.Verdict, report.Lead() != nil
	focusOn(report, c, f, through)
	switch {
	case !f.trigger || f.severity == conn.Info && unrelated:
	case unrelated:
		report.Verdict = string(f.severity) + ": " + f.summary + ". The frames show no failure at that time."
	default:
		report.Verdict = verdict
	}
	return true
}

// focusOn leaves a verdict on many connections as it is, unless the clue names one.
func focusOn(report *analyze.Report, c *clue, f *fault, p *pair) {
	if f.finding == nil || f.finding != report.Lead() || c.namesConnection() {
		report.Focus(subjectOf(report, f, p))
	}
}

// find returns the record's account of a connection, or nil.
func (r *record) find(p *pair) *pair {
	if i := slices.IndexFunc(r.pairs, func(known pair) bool { return !p.isZero() && known.mayBe(p) }); i >= 0 {
		return &r.pairs[i]
	}
	return nil
}

// subjectOf takes a fault, which may be nil, and a connection of the report's own record.
func subjectOf(report *analyze.Report, f *fault, p *pair) (s story.Subject) {
	if f != nil && f.finding != nil {
		if s.Finding = f.finding; !f.isZero() {
			return s
		}
	}
	if i := slices.IndexFunc(report.Connections, func(c *conn.Connection) bool { return c.ID == p.connection }); i >= 0 {
		s.Connection = report.Connections[i]
	}
	s.QP = p.qp
	return s
}

// take makes a report's verdict the answer.
func (in *inquiry) take(report *analyze.Report) {
	in.Report, in.Verdict, in.Cause, in.Story = report, report.Verdict, report.Cause(), report.Story
	lead := report.Lead()
	if lead == nil {
		return
	}
	for _, address := range []netip.Addr{lead.Src.IP(), lead.Dst.IP()} {
		if host := in.names.Owner(address).Host; host != "" {
			if in.Hosts == nil {
				in.Hosts = map[netip.Addr]string{}
			}
			in.Hosts[address] = host
		}
	}
}
