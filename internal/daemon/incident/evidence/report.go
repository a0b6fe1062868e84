package evidence

import (
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/analyze"
	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/analyze/finding"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/packet"
)

// Capture is what the writer of an incident knows of its file.
type Capture struct {
	From, To time.Time
	// LastLoss is when it last missed frames, or any time before From.
	LastLoss time.Time
	Filtered bool
}

// Of returns the evidence in the report on an incident, or nil without a report.
func Of(r *analyze.Report, c Capture) *Evidence {
	if r == nil {
		return nil
	}
	e := &Evidence{From: c.From, To: c.To, Filtered: c.Filtered}
	faults := faultsOf(r)
	var routes int
	e.Faults, routes = spread(faults, MaxFaults, func(f Fault) Fault { return Fault{Src: f.Src, Dst: f.Dst, Port: f.Port} })
	healthy := healthyOf(r, faults)
	own := func(p Pair) flow.Addr { return p.A }
	e.Healthy, _ = spread(healthy, MaxHealthy, own)
	e.FaultsOmitted, e.HealthyOmitted = len(faults)-len(e.Faults), len(healthy)-len(e.Healthy)
	if e.Complete = routes <= MaxFaults && judgedAll(r); e.Complete && c.LastLoss.After(c.From) {
		e.LastLoss = c.LastLoss.UTC()
	}
	return e
}

func judgedAll(r *analyze.Report) bool {
	return r.Forgotten == (conn.Forgotten{}) && r.Sampled == 0 && len(r.OmittedFindings) == 0 &&
		(r.Incident == nil || r.Incident.Blind == "" && r.Incident.Forgotten == "") &&
		!slices.ContainsFunc(r.Findings, func(f finding.Finding) bool {
			return f.Kind == finding.Unjudged || f.Kind == finding.Limit
		})
}

// spread keeps so many items, taking one of each key in turn. It also returns the number of keys.
func spread[T any, K comparable](items []T, most int, key func(T) K) (kept []T, keys int) {
	var rounds [][]T
	taken := map[K]int{}
	for _, item := range items {
		round := taken[key(item)]
		if taken[key(item)]++; round == len(rounds) {
			rounds = append(rounds, nil)
		}
		rounds[round] = append(rounds[round], item)
	}
	kept = slices.Concat(rounds...)
	return slices.Clone(kept[:min(len(kept), most)]), len(taken)
}

func faultsOf(r *analyze.Report) (faults []Fault) {
	own := ownAddresses(r)
	captured, routes := map[flow.Key]bool{}, map[flow.Route]bool{}
	for _, c := range r.Connections {
		captured[c.Key(0)], captured[c.Key(1)] = true, true
		routes[c.Key(0).Route], routes[c.Key(1).Route] = true, true
	}
	places := map[Fault]int{}
	add := func(f Fault) {
		if f.End == "" && own[f.Src] != own[f.Dst] {
			f.End = map[bool]End{true: Sender, false: Receiver}[own[f.Src]]
		}
		alike := f
		alike.From, alike.To, alike.Worked = time.Time{}, time.Time{}, time.Time{}
		if i, ok := places[alike]; !ok {
			places[alike], faults = len(faults), append(faults, f)
		} else if first := &faults[i]; f.From.Before(first.From) {
			first.From = f.From
		} else if !first.To.IsZero() && (f.To.IsZero() || f.To.After(first.To)) {
			first.To = f.To
		}
	}
	for i := range r.Faults() {
		found := &r.Findings[i]
		if found.Earlier || found.Time.IsZero() {
			continue
		}
		f := faultOf(found)
		f.NoFrames = found.Kind == finding.QPError && !captured[found.Key()]
		if len(found.SlowRoutes) == 0 {
			add(f)
		}
		for _, slow := range found.SlowRoutes {
			// The timeline also has peers whose frames the capture no longer holds, and an upload leaves those out.
			if routes[slow.Route()] {
				f.Src, f.Dst, f.From, f.To = slow.Src, slow.Dst, slow.From.UTC(), slow.To.UTC()
				add(f)
			}
		}
	}
	return faults
}

func faultOf(found *finding.Finding) Fault {
	seen := found.Seen()
	f := Fault{
		Src: found.Src, Dst: found.Dst, SrcQPN: seen.LocalQPN, DstQPN: found.Key().QPN, Kind: found.Kind, Cause: found.Cause, Severity: found.Severity,
		From: found.Time.UTC(), To: seen.End.UTC(), Port: seen.Port, Pause: seen.Pause,
	}
	if c, from := found.About.Connection(); c != nil {
		f.SrcQPN = c.Key(1 - from).QPN
		// Only at the sender does an answer in the capture show that it arrived.
		if seen.Outbound && answered(c) {
			f.Worked = c.Start.UTC()
		}
	}
	if found.Owner != nil {
		f.Owner, f.PID = text.Owner(*found.Owner), found.Owner.PID
	}
	switch {
	case seen.Outbound:
		f.End = Sender
	case seen.Inbound:
		f.End = Receiver
	}
	switch {
	case found.Cause == finding.LinkDown:
		f.Saw = LinkDown
	case seen.Answered:
		f.Saw = Answered
	case seen.Unanswered:
		f.Saw = Unanswered
	}
	return f
}

// ownAddresses returns those that the QP table shows to be the host's.
func ownAddresses(r *analyze.Report) map[flow.Addr]bool {
	own := map[flow.Addr]bool{}
	for _, c := range r.Connections {
		for _, end := range c.Ends {
			if end.Owner != nil && *end.Owner != (packet.Owner{}) {
				own[end.Address] = true
			}
		}
	}
	return own
}
