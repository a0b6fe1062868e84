package suspect

import (
	"cmp"
	"encoding/binary"
	"math/bits"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/analyze/finding"
	"github.com/rocecap/rocecap/internal/daemon/fleet"
	"github.com/rocecap/rocecap/internal/daemon/incident/evidence"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/moment"
)

// records are all that the server holds.
type records struct {
	// reports are in order of time.
	reports []*report
	names   *fleet.HostNames
	daemons map[string]*fleet.Listed
	window  moment.Window
}

// report is one snapshot of one host, however many incidents it serves.
type report struct {
	*fleet.Part
	// origin is the report of the host that asked, if that is there. first is set if the snapshot was taken for this incident.
	origin *report
	first  bool
	// shift turns its host's times into the fleet's.
	shift time.Duration
}

func (r *report) at(t time.Time) time.Time { return t.Add(r.shift) }

func newRecords(incidents []fleet.Incident, hosts []fleet.Listed, window moment.Window) *records {
	f := &records{names: fleet.NamesOf(hosts), daemons: map[string]*fleet.Listed{}, window: window}
	for i := range hosts {
		if known := f.daemons[hosts[i].Host]; known == nil || known.Seen.Before(hosts[i].Seen) {
			f.daemons[hosts[i].Host] = &hosts[i]
		}
	}
	places := map[[3]string]int{}
	var asked []*report
	for _, in := range incidents {
		var origin *report
		for i := range in.Parts {
			p := &in.Parts[i]
			r := &report{Part: p, origin: origin, first: p.Evidence != nil || p.LocalID == p.ID}
			snapshot := [3]string{p.Node, p.Policy, p.LocalID}
			switch at, met := places[snapshot]; {
			case p.Role == fleet.RoleOperator:
			case !met:
				places[snapshot], f.reports = len(f.reports), append(f.reports, r)
			case r.first:
				f.reports[at] = r
			}
			if p.Role == fleet.RoleOrigin {
				origin = r
			} else if p.Role == fleet.RolePeer && origin != nil {
				asked = append(asked, r)
			}
		}
	}
	lineUpClocks(f.reports, asked)
	slices.SortStableFunc(f.reports, func(a, b *report) int { return a.at(a.Time).Compare(b.at(b.Time)) })
	return f
}

// observation is a fault as one host saw it.
type observation struct {
	*evidence.Fault
	span
	by *report
	// counts is set if it stands for an incident that is to be explained.
	counts bool
	// guessed is set if all that shows it is that the host asked the other address about some fault.
	guessed bool
	// leads is set if its report's verdict is about it.
	leads bool
}

// longestFault bounds what a fault's own times can add to an episode.
const longestFault = 10 * time.Minute

func (f *records) observations() (all []*observation) {
	for _, r := range f.reports {
		wanted := f.window.Holds(r.at(r.Time).UnixNano())
		told := r.faults()
		faults := slices.Concat(told, r.faultsByRequests(told))
		for i := range faults {
			o := &observation{Fault: &faults[i], by: r, guessed: i >= len(told), leads: i == 0}
			to := o.To
			if to.IsZero() && r.Evidence != nil {
				to = moment.Later(r.Evidence.To, r.Time)
			}
			to = moment.Earlier(moment.Later(to, o.From), o.From.Add(longestFault))
			o.span = span{r.at(o.From), r.at(to)}
			// A snapshot also holds older faults, which the incident that asked for it is not about.
			o.counts = wanted && (r.Role == fleet.RoleOrigin || r.origin == nil && r.Time.Sub(to) < episodeGap)
			if o.Severity.Worse(conn.Info) {
				all = append(all, o)
			}
		}
	}
	slices.SortStableFunc(all, func(a, b *observation) int { return a.from.Compare(b.from) })
	return all
}

// faults returns those of the evidence, or else of the verdict.
func (r *report) faults() []evidence.Fault {
	var faults []evidence.Fault
	if r.Evidence == nil {
		faults = r.faultsByVerdict()
	} else {
		faults = slices.Clip(r.Evidence.Faults[:min(len(r.Evidence.Faults), evidence.MaxFaults)])
	}
	if len(faults) == 0 && r.Role == fleet.RoleOrigin { // Something fired, such as a counter, and the capture shows no more.
		faults = append(faults, evidence.Fault{Severity: conn.Severity(r.Severity), From: r.Time, To: r.Time})
	}
	return slices.Clip(faults)
}

// The released wording of a verdict at the host that requests arrive at.
const (
	answeredWording   = "though it was answered each time"
	unansweredWording = "and get no answer, which rules out the path there"
	pausingWording    = "this host drains slowly"
)

// faultsByVerdict reads a summary from before there was evidence.
func (r *report) faultsByVerdict() []evidence.Fault {
	f := evidence.Fault{Severity: conn.Severity(r.Severity), Cause: finding.Cause(r.Cause), From: r.Time.Add(-slack), To: r.Time}
	key := cmp.Or(flow.FindKey(r.Verdict), flow.FindKey(r.Trigger))
	if f.Src, f.Dst, f.DstQPN = key.Src, key.Dst, key.QPN; !f.Severity.Worse(conn.Info) {
		return nil
	}
	// A peer's trouble with a third host may be from any time that its snapshot holds.
	if o := r.origin; o != nil && key != (flow.Key{}) && !slices.Contains(o.GIDs, f.Src.IP()) && !slices.Contains(o.GIDs, f.Dst.IP()) {
		return nil
	}
	switch {
	case f.Cause == finding.LinkDown:
		f.Saw = evidence.LinkDown
	case strings.Contains(r.Verdict, pausingWording):
		f.Pause, f.To = conn.Outgoing, r.Time.Add(atOnce)
	case strings.Contains(r.Verdict, answeredWording):
		f.Saw = evidence.Answered
	case strings.Contains(r.Verdict, unansweredWording):
		f.Saw = evidence.Unanswered
	}
	return []evidence.Fault{f}
}

// faultsByRequests gives an error whose peers the summary leaves out the addresses that were asked about it.
func (r *report) faultsByRequests(faults []evidence.Fault) (more []evidence.Fault) {
	told := func(gid flow.Addr) bool {
		return slices.ContainsFunc(faults, func(f evidence.Fault) bool { return f.Src == gid || f.Dst == gid })
	}
	// Without an error in a QP or a route, the addresses are merely those that were active last.
	vague := those(faults, func(f evidence.Fault) bool {
		return f.Severity == conn.Error && (f.NoFrames && f.Dst == flow.Addr{} || r.Evidence == nil && (f.Dst != flow.Addr{} || f.Saw != evidence.LinkDown))
	})
	for _, a := range r.Asked {
		peer := flow.Addr(a.GID.As16())
		if len(vague) == 0 || told(peer) {
			continue
		}
		// On a host with several rails, the port that is nearest by address is the one that talks to it.
		f, most := evidence.Fault{}, -1
		for _, one := range vague {
			for _, gid := range r.addressesOf(one.Port) {
				if own := flow.Addr(gid.As16()); commonBits(own, peer) > most {
					most = commonBits(own, peer)
					f = evidence.Fault{Src: own, Dst: peer, Kind: one.Kind, Severity: one.Severity, From: one.From, To: one.To, Port: one.Port, NoFrames: true}
				}
			}
		}
		if most >= 0 {
			more = append(more, f)
		}
	}
	return more
}

// addressesOf returns those of a port, or all the policy's if the port is unknown.
func (r *report) addressesOf(port string) []netip.Addr {
	if i := slices.IndexFunc(r.Ports, func(p fleet.Port) bool { return p.Name == port }); i >= 0 {
		return r.Ports[i].GIDs
	}
	return r.GIDs
}

func commonBits(a, b flow.Addr) int {
	if n := bits.LeadingZeros64(binary.BigEndian.Uint64(a[:]) ^ binary.BigEndian.Uint64(b[:])); n < 64 {
		return n
	}
	return 64 + bits.LeadingZeros64(binary.BigEndian.Uint64(a[8:])^binary.BigEndian.Uint64(b[8:]))
}

// watched reports whether the host captured all that its filter lets in, for a third of a fault at least. That holds two retries.
func (r *report) watched(s span) bool {
	e := r.Evidence
	if e == nil || !e.Complete || r.Watched <= 0 {
		return false
	}
	// A fault is dated to last beyond its last retry, so the end of it does not count.
	from, to := moment.Later(r.at(moment.Later(r.Time.Add(-r.Watched), e.LastLoss)), s.from), moment.Earlier(r.at(moment.Later(e.To, r.Time)), s.to.Add(-s.length()/4))
	return to.Sub(from) >= s.length()/3
}
