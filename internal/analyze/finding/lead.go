package finding

import (
	"cmp"
	"slices"

	"github.com/rocecap/rocecap/internal/analyze/conn"
)

// weight orders equally grave findings for the verdict: one that says why, then a symptom, then a side remark.
func (f *Finding) weight() int {
	if gone, ok := f.why.(departed); ok && gone.failedUnasked() {
		return 1 // Whatever failed the peer's QP says more, if the capture has that.
	}
	switch {
	case f.aside || f.Kind == DSCPMismatch || f.Kind == Limit:
		return 2
	case f.why != nil || slices.Contains([]Kind{MTU, RemoteAccess, InvalidRequest, RemoteOperation, CMReject}, f.Kind):
		return 0
	default:
		return 1
	}
}

// putCauseFirst moves the finding that says most to the front, from among those that are as grave as the first.
// In an incident it keeps to the faults that the trigger is about.
func (l *List) putCauseFirst() {
	if l.Lead() == nil {
		return
	}
	rivals := l.Faults()
	if i := slices.IndexFunc(rivals, func(f Finding) bool { return f.Earlier || f.Severity != rivals[0].Severity }); i >= 0 {
		rivals = rivals[:i]
	}
	// named has the causes of the failures, with "" for one that has none.
	named := map[Cause]bool{}
	for i := range rivals {
		if f := &rivals[i]; f.failure != nil && f.why != nil {
			named[f.why.cause()] = true
		} else if f.failure != nil {
			named[""] = true
		}
	}
	best := 0
	for i := range rivals {
		f := &rivals[i]
		// Pauses that explain none of the failures are beside the point.
		f.aside = f.Kind == Link && named[LinkDown] || f.Kind == BadICRC && named[ICRC] ||
			f.Kind == PFC && f.Severity == conn.Error && len(named) > 0 && !named[Paused]
		if outweighs(f, &rivals[best]) {
			best = i
		}
	}
	lead := rivals[best]
	copy(rivals[1:], rivals[:best])
	rivals[0] = lead
}

// SaysMoreThan reports whether a finding should take the place of the other end's about the same event.
func (f *Finding) SaysMoreThan(twin *Finding) bool {
	return f.Severity.Worse(twin.Severity) || f.Kind == Retry && twin.Kind == Retry && f.why != nil && twin.why == nil
}

func outweighs(x, y *Finding) bool {
	if x.aside != y.aside {
		return y.aside
	}
	return cmp.Or(cmp.Compare(x.relation, y.relation), x.weight()-y.weight()) < 0
}
