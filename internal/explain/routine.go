package explain

import (
	"cmp"
	"context"
	"errors"
	"os"
	"time"

	"github.com/rocecap/rocecap/internal/analyze"
	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/capfile/recordings"
	"github.com/rocecap/rocecap/internal/moment"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/packet"
)

const (
	// lookBack and lookAhead are the time around an error that is read, beyond its precision. They hold the retries, and what was healthy before.
	lookBack, lookAhead = 90 * time.Second, 30 * time.Second
)

// routine is what the daemon keeps without a trigger.
type routine struct {
	// from and to are the time in question, or zero.
	from, to  time.Time
	qps       []packet.QP
	timelines []capfile.Timeline
	// set is nil without routine files, and report without any frame of that time.
	set    *recordings.Set
	report *analyze.Report
}

// withoutIncident answers from the routine files, the journal and the timeline. It returns the faults that fit equally well, if several do.
func (in *inquiry) withoutIncident(ctx context.Context, c *clue) (rivals []match) {
	in.Time, in.Verdict = c.Time.UTC(), "No incident in "+in.places()+" fits."
	if in.Directory == "" {
		in.notKeptInFleet(c)
		return nil
	}
	var k routine
	if k.qps = in.readJournal(ctx, c); c.dated() {
		k.from, k.to = c.Window()
	}
	journal := in.ownRecord().fill(contents{qps: k.qps})
	failed := in.rank(c, []*record{journal})
	if !c.dated() && failed.best != nil {
		k.from, k.to = failed.best.fault.from, failed.best.fault.to
	}
	if k.from.IsZero() && len(failed.rivals) > 0 {
		return failed.rivals
	}
	recorded := in.ownRecord()
	k.set = in.findRecordings()
	if !k.from.IsZero() {
		in.Time = cmp.Or(in.Time, k.from.UTC())
		device := c.Device
		if failed.best != nil {
			device = failed.best.through.ends[0].device
		}
		in.readTimelines(ctx, device, &k)
		if in.readRecordings(&k); k.report != nil {
			recorded.fill(contentsOf(k.report))
		}
	}
	seen := in.rank(c, []*record{recorded})
	if len(seen.rivals) > 0 && !c.isError() && !c.namesConnection() {
		seen.best = &seen.rivals[0] // Any of them answers what happened then, and the first is the weightiest.
	}
	switch {
	case seen.best != nil && (failed.best == nil || better(seen.best, failed.best) <= 0 || seen.best.fault.severity == conn.Error && seen.best.through.mayBe(failed.best.through)):
		in.Basis = Recordings
		in.tellRoutine(k.report, c, seen.best, &k)
	case failed.best != nil:
		in.Basis = Journal
		if k.report == nil || len(k.report.Connections) == 0 || recorded.find(failed.best.through) == nil {
			in.notKept(c, &k, journal)
			k.report, _ = analyze.OfHost(k.qps, k.timelines, nil) // Without it the fault's own summary is the verdict.
		}
		in.tellRoutine(k.report, c, failed.best, &k)
	case len(seen.rivals) > 0:
		return seen.rivals
	case len(failed.rivals) > 0:
		return failed.rivals
	default:
		in.tellNoFault(c, &k, recorded, journal)
	}
	return nil
}

// ownRecord returns an empty record of the directory's host.
func (in *inquiry) ownRecord() *record {
	r := &record{}
	if n := len(in.stored.listed); in.Daemon != nil {
		r.host, _ = os.Hostname() // It is only an aid.
	} else if n > 0 {
		for _, latest := range in.stored.add(nil, &in.stored.listed[n-1], nil) {
			r.host = latest.host
		}
	}
	return r
}

func (in *inquiry) tellRoutine(report *analyze.Report, c *clue, m *match, k *routine) {
	in.Time, in.Host, in.Reasons = m.fault.from.UTC(), m.record.host, m.reasons(c)
	if in.Verdict = string(m.fault.severity) + ": " + m.fault.summary; report == nil {
		return
	}
	if len(report.Timelines) == 0 {
		report.Timelines = k.timelines
	}
	focusOn(report, c, m.fault, m.through)
	in.take(report)
	if in.Fleet != nil {
		in.note("The verdict is from one end only: without an incident, the other host was not asked for its frames.")
	}
}

// tellNoFault says what there is of a time in which nothing that was kept shows the fault.
func (in *inquiry) tellNoFault(c *clue, k *routine, recorded, journal *record) {
	report, p := k.report, in.identify(c, k, recorded)
	if p == nil {
		in.notKept(c, k, journal)
		if p = in.identify(c, k, journal); p != nil {
			report, _ = analyze.OfHost(k.qps, k.timelines, nil) // The verdict below serves without it.
		}
	} else {
		in.notKeptInFrames(c, k)
	}
	switch alarm := alarmOf(k); {
	case p != nil && report != nil:
		report.Focus(subjectOf(report, nil, p))
		in.take(report)
		in.Cause = ""
		if in.Verdict = "No incident fits, and nothing that was kept shows that error. Of its connection: " + report.Verdict; !c.isError() {
			in.Basis, in.Verdict = map[bool]Basis{true: Recordings, false: Journal}[report == k.report], report.Verdict
		}
		if alarm != "" && c.isError() && report != k.report {
			in.Basis, in.Verdict = Timeline, alarm
		}
	case alarm != "" && !c.namesConnection():
		in.Basis, in.Verdict = Timeline, alarm
		if in.Report = report; report == nil {
			in.Report, _ = analyze.OfHost(nil, k.timelines, nil) // It is only for the page.
		}
	case report != nil && !c.isError() && !c.namesConnection() && k.covers():
		in.Basis = Recordings
		if in.take(report); report.Lead() != nil {
			in.Reasons = []string{"No fault is within a minute of that time. This is the verdict on the frames around it."}
		}
	case k.from.IsZero():
		in.Verdict = "No incident in " + in.places() + " fits, and no failed QP in the journal."
	case report != nil && k.covers():
		in.Verdict = "No incident in " + in.places() + " fits, and the recordings of that time have no such fault."
	default:
		in.Verdict = "No incident in " + in.places() + " fits, and no routine recording has " + text.Date(in.Time) + "."
	}
}

// covers reports whether the frames reach the time in question.
func (k *routine) covers() bool {
	return k.report != nil && k.from.Sub(k.report.End) <= usualLag && k.report.Start.Sub(k.to) <= sameTime
}

// identify returns the connection that a clue names, or nil.
func (in *inquiry) identify(c *clue, k *routine, r *record) (found *pair) {
	best := 0
	for i := range r.pairs {
		p := &r.pairs[i]
		f := in.fitPair(c, r, p, false)
		if !k.from.IsZero() && !f.ruledOut() && f.identifiers() > 0 && f.score() > best && p.livesAt(k.from.Add(-usualLag), k.to) {
			best, found = f.score(), p
		}
	}
	return found
}

// findRecordings returns nil without routine files.
func (in *inquiry) findRecordings() *recordings.Set {
	set, err := recordings.Find([]string{in.Directory})
	if err != nil {
		if !errors.Is(err, recordings.ErrNoCaptures) {
			in.note("The recordings cannot be read: %v.", err)
		}
		return nil
	}
	if set.LeaveOutIncidents(); len(set.Paths()) == 0 {
		return nil
	}
	return set
}

func (in *inquiry) readRecordings(k *routine) {
	if k.set == nil {
		return
	}
	report, err := analyze.Run(analyze.Options{Paths: k.set.Paths(), Times: k.times()})
	if err != nil {
		in.note("The recordings cannot be read to the end: %v.", err)
	}
	if report != nil && report.RoCEFrames > 0 {
		k.report = report
	}
}

func (k *routine) times() moment.Range {
	return moment.Range{Since: moment.At(k.from.Add(-lookBack)), Until: moment.At(k.to.Add(lookAhead))}
}
