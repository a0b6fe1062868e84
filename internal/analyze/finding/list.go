package finding

import (
	"cmp"
	"slices"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/packet"
)

// List is the findings of a capture. Its sentences are empty until Word is called.
type List struct {
	// Verdict is one line: the first finding with its advice, or that nothing is wrong.
	Verdict string `json:"verdict"`
	// Incident is nil unless the capture is one.
	Incident *capfile.Incident `json:"incident,omitempty"`
	// Findings are in order of severity, then of their first frame. In an incident, the faults that it is about come first.
	Findings []Finding `json:"findings"`
	// Groups each tell once of findings that are one problem.
	Groups []Group `json:"groups,omitempty"`
	// OmittedFindings counts, by kind, those past the limit of the list.
	OmittedFindings map[Kind]uint64 `json:"omitted_findings,omitempty"`
	// Notes say what limits the analysis of this capture.
	Notes []string `json:"notes,omitempty"`

	omitted map[class]uint64
	filters captureFilters
	qps     []packet.QP
	// own is what the capture's files say, and other what those of the other end do.
	own, other *witness
	pairing    Pairing
	fresh      lastPoll
	unlisted   unlisted
	// focus is nil unless somebody has asked about one subject.
	focus *Subject
}

// CountOmitted takes on what another list of the same events leaves out. Both may tell of each, so the larger count stands.
func (l *List) CountOmitted(other *List) {
	for c, n := range other.omitted {
		l.omitted[c] = max(l.omitted[c], n)
	}
}

func (l *List) sort() {
	slices.SortStableFunc(l.Findings, func(x, y Finding) int {
		return cmp.Or(y.Severity.Rank()-x.Severity.Rank(), cmp.Compare(x.firstFrame(), y.firstFrame()), cmp.Compare(x.Kind, y.Kind))
	})
}

// Count returns how many findings have the severity, listed or not.
func (l *List) Count(s conn.Severity) uint64 {
	var n uint64
	for c, omitted := range l.omitted {
		if c.severity == s {
			n += omitted
		}
	}
	for i := range l.Findings {
		if l.Findings[i].Severity == s {
			n++
		}
	}
	return n
}

// Faults returns the errors and the warnings, which come first.
func (l *List) Faults() []Finding {
	if i := slices.IndexFunc(l.Findings, func(f Finding) bool { return f.Severity == conn.Info }); i >= 0 {
		return l.Findings[:i]
	}
	return l.Findings
}

// Lead returns the finding that the verdict tells of, or nil.
func (l *List) Lead() *Finding {
	if l.focus != nil {
		return l.focus.Finding
	}
	if faults := l.Faults(); len(faults) > 0 && !faults[0].Earlier {
		return &faults[0]
	}
	return nil
}

// Cause returns that of the verdict, or none.
func (l *List) Cause() Cause {
	if lead := l.Lead(); lead != nil {
		return lead.Cause
	}
	return ""
}

// PutLeadFirst moves the connection that the verdict tells of to the front.
func (l *List) PutLeadFirst(connections []*conn.Connection) {
	lead := l.leadConnection()
	if i := slices.IndexFunc(connections, func(c *conn.Connection) bool { return c.ID == lead }); i > 0 {
		first := connections[i]
		copy(connections[1:], connections[:i])
		connections[0] = first
	}
}
