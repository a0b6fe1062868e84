package suspect

import (
	"cmp"
	"slices"
	"sort"
	"time"

	"github.com/rocecap/rocecap/internal/daemon/fleet"
	"github.com/rocecap/rocecap/internal/daemon/incident/evidence"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/moment"
)

const (
	// episodeGap is the longest quiet time within an episode. A QP with NCCL's timeout takes half of it to fail.
	episodeGap = time.Minute
	// longestEpisode ends one in a fleet that is never quiet.
	longestEpisode = 15 * time.Minute
	// lastHeard is how long before it died a daemon was last heard from, at most.
	lastHeard = 2 * time.Minute
)

// episode is the faults that coincide, and what else is known of that time.
type episode struct {
	span
	names *fleet.HostNames
	// seenAt has the owners of addresses that no daemon lists, such as LIDs, by the frames that hosts sent and received.
	seenAt    map[flow.Addr]fleet.Owner
	hosts     map[string]*host
	byAddress map[flow.Addr]*port
	// failures are in order of their starts.
	failures []*failure
}

type host struct {
	name    string
	ports   []*port
	reports []*report
	// foreign is set for an address that no daemon is known to have, which is then the name.
	foreign bool
	// asked is set if another host asked for its end, and answered if it replied.
	asked, answered bool
	daemon          *fleet.Listed
	failures        []*failure
}

type port struct {
	host *host
	// name is "" if the daemon did not say, and address zero if only the name is known.
	name     string
	address  flow.Addr
	failures []*failure
	healthy  []health
}

// health is a time in which requests between a port and a peer were answered.
type health struct {
	span
	peer *port
	// weight is above 1 where the port's own list was cut, so that each entry stands for several.
	weight float64
}

func (f *records) episodes() (all []*episode) {
	for _, run := range runs(f.observations(), func(o *observation) span { return o.span }, episodeGap) {
		for len(run) > 0 {
			n := firstEpisode(run)
			if slices.ContainsFunc(run[:n], func(o *observation) bool { return o.counts }) {
				all = append(all, f.newEpisode(run[:n]))
			}
			run = run[n:]
		}
	}
	return all
}

// firstEpisode cuts a long run at the longest pause between two starts, so that no burst is cut in two.
func firstEpisode(run []*observation) int {
	after := func(d time.Duration) int {
		return sort.Search(len(run), func(i int) bool { return run[i].from.Sub(run[0].from) > d })
	}
	best := after(longestEpisode)
	pause := func(i int) time.Duration { return run[i].from.Sub(run[i-1].from) }
	for i, last := after(longestEpisode/2), best; i < last && last < len(run); i++ {
		if pause(i) > pause(best) {
			best = i
		}
	}
	return best
}

func (f *records) newEpisode(observed []*observation) *episode {
	e := &episode{span: observed[0].span, hosts: map[string]*host{}, byAddress: map[flow.Addr]*port{}, seenAt: map[flow.Addr]fleet.Owner{}}
	for _, o := range observed {
		e.span = e.with(o.span)
		e.noteOwnEnd(o)
	}
	from := func(t time.Time) int {
		return sort.Search(len(f.reports), func(i int) bool { return !f.reports[i].at(f.reports[i].Time).Before(t) })
	}
	reports := distinct(slices.Concat(f.reports[from(e.from.Add(-episodeGap)):from(e.to.Add(episodeGap))], each(observed, func(o *observation) *report { return o.by })))
	e.names = f.names.Then(each(reports, func(r *report) fleet.Part { return *r.Part })...)
	for _, r := range reports {
		e.addReport(r)
	}
	for _, h := range e.hosts {
		h.daemon = f.daemons[h.name]
	}
	e.addFailures(observed, f.window)
	return e
}

func (e *episode) noteOwnEnd(o *observation) {
	if o.End == "" || len(o.by.GIDs) == 0 { // A mirror port has no addresses.
		return
	}
	own, owner := o.Src, fleet.Owner{Host: o.by.Host, Port: o.Port}
	if o.End == evidence.Receiver {
		own = o.Dst
	}
	if _, isLID := own.LID(); !isLID {
		return
	}
	if known, ok := e.seenAt[own]; ok && known.Host != owner.Host {
		owner = fleet.Owner{}
	}
	e.seenAt[own] = owner
}

func (e *episode) addReport(r *report) {
	own := e.host(r.Host)
	own.reports = append(own.reports, r)
	for _, a := range r.Asked {
		h := e.portAt(a.GID.As16()).host
		h.asked = h.asked || a.Outcome == fleet.Unanswered
		h.answered = h.answered || a.Outcome != fleet.Unanswered && a.Outcome != fleet.Unasked
	}
	if r.Evidence == nil {
		return
	}
	listed := r.Evidence.Healthy[:min(len(r.Evidence.Healthy), evidence.MaxHealthy)]
	for _, pair := range listed {
		ends := [2]*port{e.portAt(pair.A), e.portAt(pair.B)}
		for i, p := range ends {
			h := health{span{r.at(pair.Since), r.at(pair.Until)}, ends[1-i], 1}
			if p.host == own {
				h.weight += float64(max(r.Evidence.HealthyOmitted, 0)) / float64(len(listed))
			}
			if p.host != h.peer.host { // Traffic within a host may never reach the wire.
				p.healthy = append(p.healthy, h)
			}
		}
	}
}

func (e *episode) host(name string) *host {
	if e.hosts[name] == nil {
		e.hosts[name] = &host{name: name}
	}
	return e.hosts[name]
}

func (e *episode) portAt(address flow.Addr) *port {
	if p := e.byAddress[address]; p != nil {
		return p
	}
	owner := cmp.Or(e.names.Owner(address.IP()), e.seenAt[address])
	h := e.host(cmp.Or(owner.Host, address.String()))
	h.foreign = owner.Host == ""
	e.byAddress[address] = h.port(owner.Port, address)
	return e.byAddress[address]
}

// port finds one by its name or, without one, by its address.
func (h *host) port(name string, address flow.Addr) *port {
	i := slices.IndexFunc(h.ports, func(p *port) bool { return p.name == name && (name != "" || p.address == address) })
	if i < 0 {
		i, h.ports = len(h.ports), append(h.ports, &port{host: h, name: name})
	}
	h.ports[i].address = cmp.Or(h.ports[i].address, address)
	return h.ports[i]
}

// portOf returns the port of a fault that has no route. It has neither name nor address if it may be any of the host's.
func (e *episode) portOf(o *observation) *port {
	h, gids := e.host(o.by.Host), o.by.addressesOf(o.Port)
	if len(o.by.Ports) == 1 || slices.ContainsFunc(o.by.Ports, func(p fleet.Port) bool { return p.Name == o.Port }) {
		if len(gids) > 0 && e.portAt(gids[0].As16()).host == h {
			return e.portAt(gids[0].As16())
		}
	}
	return h.port(o.Port, flow.Addr{})
}

func (p *port) vague() bool { return p.address == flow.Addr{} }

// silent reports whether the host's daemon, which ran until then, neither answered nor published anything.
func (h *host) silent(at time.Time) bool {
	d := h.daemon
	return d != nil && h.asked && !h.answered && at.Sub(d.Seen) < lastHeard && (!d.Stopped || d.Seen.After(at)) &&
		!slices.ContainsFunc(h.reports, func(r *report) bool { return r.at(r.Time).After(at) })
}

// healthyPeers returns the ports with which requests were answered during a fault, less some, and how many they stand for.
func (p *port) healthyPeers(during span, except map[*port]bool) (peers []*port, count float64) {
	weight, weighted := 1.0, map[*port]bool{}
	for _, h := range p.healthy {
		if h.covers(during) && !except[h.peer] {
			if peers = append(peers, h.peer); h.weight > 1 {
				weight, weighted[h.peer] = max(weight, h.weight), true
			}
		}
	}
	peers = distinct(peers)
	return peers, max(float64(len(peers)), weight*float64(len(weighted)))
}

// leastOverlap is how long a pair must have outlived the start of a fault. The clocks are lined up no better.
const leastOverlap = 100 * time.Millisecond

func (h *health) covers(fault span) bool {
	return h.to.After(moment.Later(fault.middle(), fault.from.Add(leastOverlap))) && !h.from.After(fault.to)
}
