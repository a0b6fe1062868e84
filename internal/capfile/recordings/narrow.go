package recordings

import (
	"slices"
	"time"

	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/moment"
	"github.com/rocecap/rocecap/packet"
)

// narrowTimes leaves in info what was known during the window.
func narrowTimes(info *capfile.Info, w moment.Window) {
	if w == moment.Always {
		return
	}
	info.End = min(info.End, w.Until)
	info.Trailing = capfile.Metadata{} // Gaps and QPs have all of it.
	info.QPs = slices.DeleteFunc(info.QPs, func(q packet.QP) bool { return !q.Created.IsZero() && q.Created.UnixNano() > w.Until })
	for i := range info.QPs {
		rewind(&info.QPs[i], w.Until)
	}
	info.LinksDown = slices.DeleteFunc(info.LinksDown, func(down capfile.LinkDown) bool {
		outage := moment.Between(down.From, down.To)
		return !w.Overlaps(outage.Since, outage.Until)
	})
	for i := range info.Counters {
		samples := &info.Counters[i].Samples
		*samples = slices.DeleteFunc(*samples, func(s capfile.Sample) bool { return !w.Holds(s.Time) })
	}
	for i := range info.Timelines {
		info.Timelines[i] = within(info.Timelines[i], w)
	}
	info.Timelines = slices.DeleteFunc(info.Timelines, func(t capfile.Timeline) bool { return t.Seconds == 0 })
}

// rewind undoes what happened to a QP after a time.
func rewind(q *packet.QP, until int64) {
	if !q.Destroyed.IsZero() && q.Destroyed.UnixNano() > until {
		q.Destroyed = time.Time{}
	}
	if i := slices.IndexFunc(q.States, func(change packet.StateChange) bool { return change.Time.UnixNano() > until }); i >= 0 {
		if q.States, q.State = q.States[:i], ""; i > 0 {
			q.State = q.States[i-1].State
		}
	}
}

// keepTriggers also drops the incidents that have none left.
func keepTriggers(info *capfile.Info, keep func(capfile.Trigger) bool) {
	for i := range info.Incidents {
		triggers := &info.Incidents[i].Triggers
		*triggers = slices.DeleteFunc(*triggers, func(t capfile.Trigger) bool { return !keep(t) })
	}
	info.Incidents = slices.DeleteFunc(info.Incidents, func(in capfile.Incident) bool { return len(in.Triggers) == 0 })
}

// within returns the seconds of a timeline that the window touches.
func within(t capfile.Timeline, w moment.Window) capfile.Timeline {
	from, seconds := 0, 0
	for i := t.Seconds - 1; i >= 0; i-- {
		if at := t.Start.Add(time.Duration(i) * time.Second); w.Overlaps(at.UnixNano(), at.Add(time.Second-1).UnixNano()) {
			from, seconds = i, seconds+1
		}
	}
	cut := func(series ...*capfile.PerSecond) {
		for _, p := range series {
			values := make([]packet.Count, seconds)
			for i := range values {
				values[i] = p.At(from + i)
			}
			*p = capfile.Trimmed(values)
		}
	}
	t.Start, t.Seconds = t.Start.Add(time.Duration(from)*time.Second), seconds
	cut(&t.LinkDown)
	for i := range t.Series {
		cut(&t.Series[i].PerSecond)
	}
	for i := range t.Peers {
		p := &t.Peers[i]
		cut(&p.Bytes, &p.Latency, &p.Retransmissions, &p.CNPs)
	}
	t.Slowdowns = slices.DeleteFunc(t.Slowdowns, func(s capfile.Slowdown) bool { return !w.Overlaps(s.From.UnixNano(), s.To.UnixNano()) })
	return t
}

// narrowFlows leaves out the triggers, failed QPs and peers that the filter rules out.
func narrowFlows(info *capfile.Info, f *filter.Filter) {
	m := NewFlowMatcher(f, info.QPs)
	if !m.Decides() {
		return
	}
	keepTriggers(info, func(t capfile.Trigger) bool { return t.Flow == flow.Key{} || m.Flow(t.Flow) })
	info.QPs = slices.DeleteFunc(info.QPs, func(q packet.QP) bool {
		_, failed := q.Failure()
		return failed && !m.QP(&q)
	})
	for i := range info.Timelines {
		info.Timelines[i] = info.Timelines[i].OnlyPeers(m.Route)
	}
}
