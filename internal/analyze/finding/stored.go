package finding

import (
	"strings"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/host/qp"
	"github.com/rocecap/rocecap/internal/moment"
)

// stored is the evidence of a finding that was read from JSON: its sentences are all that is left.
type stored struct{ what, advice string }

func (s stored) Describe(*Finding) (what, advice string) { return s.what, s.advice }

// Restore gives a list that was read from JSON what stories and pages need, as far as the result has it.
func (l *List) Restore(r *conn.Result) {
	table := new(qp.Table)
	for i := range r.QPs {
		table.Add(&r.QPs[i], 0)
	}
	l.own, l.qps = newWitness(r, &capfile.Info{}, table, &traffic{}), r.QPs
	l.own.incident = l.Incident
	byID := map[int]*conn.Connection{}
	for _, c := range r.Connections {
		byID[c.ID] = c
	}
	for i := range l.Findings {
		f := &l.Findings[i]
		what := strings.TrimSuffix(strings.TrimSuffix(f.Summary, "."), f.FrameText(f.Frames...))
		if c := byID[f.Connection]; c != nil {
			if f.About = conn.SenderOf(c); f.Key() != c.Key(0) {
				f.About = f.About.Opposite()
			}
			what = strings.TrimPrefix(strings.TrimPrefix(what, c.Path(0)+": "), c.Path(1)+": ")
		}
		f.Evidence, f.end = stored{what, f.Advice}, moment.Later(f.Time, f.Until)
		if f.Kind == Link && f.Until.IsZero() {
			f.end = f.Time.Add(forever)
		}
		if f.Group < 0 || f.Group > len(l.Groups) {
			f.Group = 0
		} else if f.Group != 0 {
			l.Groups[f.Group-1].Members = append(l.Groups[f.Group-1].Members, f)
		}
	}
}
