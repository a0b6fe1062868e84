package monitor

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/analyze"
	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/analyze/finding"
	"github.com/rocecap/rocecap/internal/analyze/story"
	"github.com/rocecap/rocecap/packet"
)

// maxFindings is how many a Diagnosis lists.
const maxFindings = 20

// Diagnosis is what analyze makes of one connection in the recent past of its port.
type Diagnosis struct {
	// Findings has the worst first. More counts those that are left out.
	Findings []Finding
	More     int
	// Frames is how many of the connection's were still kept, and From the time of the first.
	Frames uint64
	From   time.Time
	// MTU is the path MTU that CM or the frames show, or 0.
	MTU int
	Err error
}

// Finding has the sentences of one, with their times in UTC.
type Finding struct {
	Kind     finding.Kind
	Severity conn.Severity
	Time     time.Time
	// Weighing names the cause, or those that are ruled out.
	Summary, Weighing, Advice string
}

// Diagnose analyzes the recent past of the connections' ports, once for each. Any goroutine may call it.
func (m *Monitor) Diagnose(connections []Connection) map[Key]*Diagnosis {
	all := map[Key]*Diagnosis{}
	for _, p := range m.ports {
		var report *analyze.Report
		var err error
		for i := range connections {
			c := &connections[i]
			if c.Port != p.name {
				continue
			}
			if report == nil && err == nil {
				report, err = m.analyze(p)
			}
			if all[c.Key()] = (&Diagnosis{Err: err}); err == nil {
				all[c.Key()] = diagnosis(report, c)
			}
		}
	}
	return all
}

// analyze passes a snapshot through a pipe, so that nothing is written to a disk.
func (m *Monitor) analyze(p *port) (*analyze.Report, error) {
	past, err := m.openPast([]*port{p})
	if errors.Is(err, errNoPast) {
		return analyze.OfHost(nil, nil, nil)
	}
	defer past.close()
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	written := make(chan error)
	go func() {
		_, err := past.write(w)
		written <- errors.Join(err, w.Close())
	}()
	report, err := analyze.Run(analyze.Options{Paths: []string{fmt.Sprint("/dev/fd/", r.Fd())}})
	_, _ = io.Copy(io.Discard, r) // An analysis that failed has left the rest unread.
	return report, errors.Join(err, <-written, r.Close())
}

func (c *Connection) failedQP() *packet.QP {
	for _, end := range c.Ends {
		if c.Failure != nil && end.QP != nil {
			if _, failed := end.QP.Failure(); failed {
				return end.QP
			}
		}
	}
	return nil
}

func diagnosis(r *analyze.Report, c *Connection) *Diagnosis {
	d := &Diagnosis{}
	subject := story.Subject{QP: c.failedQP()}
	ids := map[int]bool{}
	matches := slices.DeleteFunc(slices.Clone(r.Connections), func(other *conn.Connection) bool { return !c.is(other) })
	slices.SortFunc(matches, func(a, b *conn.Connection) int { return a.Start.Compare(b.Start) })
	for _, other := range matches {
		// An earlier connection had the same QPNs. One at the same time is the other direction, unpaired.
		if other.End.Before(matches[len(matches)-1].Start) {
			continue
		}
		if d.Frames == 0 || other.Start.Before(d.From) {
			d.From = other.Start
		}
		d.Frames, d.MTU = d.Frames+other.Directions[0].Frames+other.Directions[1].Frames, max(d.MTU, other.MTU)
		ids[other.ID], subject.Connection = true, other
	}
	// That may be about the QP, a link or a pause, and so have no connection.
	found := []*finding.Finding{r.Complete(subject, r.Result).Finding}
	for i := range r.Findings {
		if f := &r.Findings[i]; ids[f.Connection] && f != found[0] {
			found = append(found, f)
		}
	}
	found = slices.DeleteFunc(found, func(f *finding.Finding) bool { return f == nil })
	d.More = max(len(found)-maxFindings, 0)
	for _, f := range found[:len(found)-d.More] {
		// The user has no file in which to look up the frames.
		summary := strings.Replace(f.Summary, f.FrameText(f.Frames...), "", 1)
		alone := *f
		alone.Group = 0
		problem := r.ProblemOf(&alone)
		d.Findings = append(d.Findings, Finding{f.Kind, f.Severity, f.Time, summary, problem.WeighingText(), f.Advice})
	}
	return d
}

// is reports whether an analyzed connection has the same ends, and is no other one that took their QPNs.
func (c *Connection) is(other *conn.Connection) bool {
	if c.Failure != nil && c.Ended && other.Start.After(c.Failure.Time) {
		return false
	}
	var ends [2]End
	for i, end := range other.Ends {
		ends[i] = End{Address: new(end.Address.String()), QPN: end.QPN}
	}
	return c.Continues(&Connection{Port: c.Port, Ends: ends})
}
