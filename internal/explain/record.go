package explain

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/analyze"
	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/analyze/finding"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/daemon/fleet"
	"github.com/rocecap/rocecap/internal/daemon/store"
	"github.com/rocecap/rocecap/internal/daemon/trigger"
	"github.com/rocecap/rocecap/internal/explain/joblog"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/host/counters"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/packet"
)

// record is what one host kept of some time: an incident, its summary in the fleet, routine recordings or the journal.
type record struct {
	id, host, policy string
	time             time.Time
	verdict          string
	cause            finding.Cause
	// stored is nil unless it is an incident in the directory, and part unless it is a summary in the fleet.
	stored *store.Listed
	part   *fleet.Part

	// faults are in the order of the analysis, which has the weightiest first.
	faults []fault
	// pairs are all its connections, with or without a fault.
	pairs []pair
	// pids are those that it knows to own QPs.
	pids map[int]bool
	// asked is set if nothing fired, and fired has the flows that did, the first one first.
	asked bool
	fired []flow.Key
}

// contents is what a record is made from.
type contents struct {
	findings    []finding.Finding
	connections []connection
	qps         []packet.QP
	triggers    []capfile.Trigger
	// ports are those that the triggers watched.
	ports []string
	// from is when the frames begin.
	from time.Time
	// omitted is set if the analysis had no room to list all its findings.
	omitted bool
}

func contentsOf(r *analyze.Report) contents {
	c := contents{findings: r.Findings, omitted: len(r.OmittedFindings) > 0}
	if r.Incident != nil {
		c.triggers = r.Incident.Triggers
	}
	if r.Result != nil {
		c.qps, c.from = r.QPs, r.Start
		for _, one := range r.Connections {
			c.connections = append(c.connections, connection{one.ID, one.Ends, one.Port, one.Start, one.End, one.Severity})
		}
	}
	return c
}

func (r *record) fill(c contents) *record {
	table, byID, framed := tableOf(c.qps), map[int]pair{}, map[*packet.QP]pair{}
	for i := range c.connections {
		p := table.pairOf(&c.connections[i])
		byID[p.connection], framed[p.qp], r.pairs = p, p, append(r.pairs, p)
	}
	failures := map[int][]fault{}
	for i := range c.findings {
		if f, ok := faultOf(&c.findings[i], byID); ok {
			if r.faults = append(r.faults, f); f.severity == conn.Error && f.connection != 0 {
				failures[f.connection] = append(failures[f.connection], f)
			}
		}
	}
	for i := range c.connections {
		if one := &c.connections[i]; c.omitted && one.Severity == conn.Error && failures[one.ID] == nil {
			r.faults = append(r.faults, fault{pair: byID[one.ID], severity: conn.Error, from: one.End, to: one.End})
		}
	}
	r.pids = map[int]bool{}
	for i := range c.qps {
		q := &c.qps[i]
		p, hasFrames := framed[q]
		if r.pids[q.PID] = true; !hasFrames {
			if p = pairOfQP(q); q.LQPN > 1 {
				r.pairs = append(r.pairs, p)
			}
		} else if p.ends[0].qpn != q.LQPN || !p.ends[0].own {
			p = p.reversed()
		}
		// The frames say how a QP failed. Its entry must not then pass for any other kind of failure.
		if change, failed := q.Failure(); failed && !slices.ContainsFunc(failures[p.connection], func(f fault) bool { return f.overlaps(change.Time, change.Time) }) {
			r.faults = append(r.faults, fault{pair: p, kind: kindOfFailure(change.Cause), severity: conn.Error, from: change.Time, to: change.Time,
				summary: text.QP(q) + " " + text.Failure(change.Cause) + ".", earlier: len(c.triggers) > 0 && c.triggers[0].Time.Sub(change.Time) > sameTime})
		}
	}
	r.addTriggers(c)
	return r
}

func kindOfFailure(cause string) finding.Kind {
	switch cause {
	case packet.CauseAccess:
		return finding.RemoteAccess
	case packet.CauseInvalidRequest:
		return finding.InvalidRequest
	}
	return finding.QPError
}

// aboutTheCapture are the kinds of finding that tell of no fault of the traffic.
var aboutTheCapture = []finding.Kind{finding.CaptureGap, finding.Cut, finding.Limit, finding.Unjudged}

func faultOf(found *finding.Finding, pairs map[int]pair) (fault, bool) {
	// One finding tells of all an owner's failed QPs. The QP table has each.
	own := found.Kind == finding.QPError && found.Side == ""
	if own || found.Severity == conn.Info || found.Time.IsZero() || slices.Contains(aboutTheCapture, found.Kind) {
		return fault{}, false
	}
	f := fault{kind: found.Kind, severity: found.Severity, from: found.Time, to: cmp.Or(found.Until, found.Time),
		summary: found.Summary, finding: found, earlier: found.Earlier}
	p, listed := pairs[found.Connection]
	switch key := found.Key(); {
	case !listed:
		f.ends = [2]end{{address: key.Src}, {address: key.Dst, qpn: key.QPN}}
	case p.ends[0].address != key.Src || joblog.Differ(p.ends[1].qpn, key.QPN):
		f.pair = p.reversed()
	default:
		f.pair = p
	}
	return f, true
}

// addTriggers adds a fault for each trigger that no failure accounts for, as on a port whose frames are not captured.
func (r *record) addTriggers(c contents) {
	found := r.faults
	r.asked = len(c.triggers) > 0
	for _, t := range c.triggers {
		key := cmp.Or(t.Flow, flow.FindKey(t.Text))
		if r.asked = r.asked && t.Asked; key != (flow.Key{}) {
			r.fired = append(r.fired, key)
		}
		f := fault{severity: conn.Warning, from: t.Time, to: t.Time, summary: t.Text, trigger: true}
		if f.kind, f.fatal = failureOf(t.Text); t.Asked {
			f.severity, f.from = conn.Info, cmp.Or(c.from, t.Time)
		} else if slices.ContainsFunc(found, func(known fault) bool { return known.severity == conn.Error && known.overlaps(t.Time, t.Time) }) {
			continue
		}
		if key.QPN > 1 {
			f.ends = [2]end{{address: key.Src}, {address: key.Dst, qpn: key.QPN}}
			if slices.ContainsFunc(found, func(known fault) bool {
				return !known.isZero() && known.mayBe(&f.pair) && known.overlaps(t.Time, t.Time)
			}) {
				continue
			}
		}
		r.faults = append(r.faults, f)
	}
	if len(c.ports) != 1 {
		return
	}
	for i := range r.faults {
		if f := &r.faults[i]; f.isZero() {
			f.ends[0].own = true
			f.ends[0].device, f.ends[0].port = splitPort(c.ports[0])
		}
	}
}

// failureOf reports whether a trigger's text tells of failed work, and of which kind if a counter's name says so.
func failureOf(fired string) (kind finding.Kind, fatal bool) {
	for word := range strings.FieldsSeq(fired) {
		if name := strings.Trim(word, ":,()"); counters.ClassOf(name) == counters.Fatal {
			if s := statusOf(strings.ReplaceAll(name, "_", " ")); s != nil {
				kind = s.kinds[0]
			}
			return kind, true
		}
	}
	event, isEvent := strings.CutPrefix(fired, trigger.KindEvent+" ")
	return "", isEvent && !strings.HasPrefix(event, config.EventLatency)
}

// fillFromVerdict is for a record of which only the verdict is left.
func (r *record) fillFromVerdict(severity conn.Severity) *record {
	f := fault{severity: severity, from: r.time.Add(-sameTime), to: r.time, summary: r.verdict}
	if severity == conn.Warning {
		f.kind, f.fatal = failureOf(strings.TrimPrefix(r.verdict, string(severity)+": "))
	}
	if key := flow.FindKey(r.verdict); key != (flow.Key{}) {
		f.ends = [2]end{{address: key.Src}, {address: key.Dst, qpn: key.QPN}}
	}
	r.faults = append(r.faults, f)
	return r
}
