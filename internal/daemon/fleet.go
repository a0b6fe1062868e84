package daemon

import (
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/daemon/control"
	"github.com/rocecap/rocecap/internal/daemon/fleet"
	"github.com/rocecap/rocecap/internal/daemon/incident"
	"github.com/rocecap/rocecap/internal/daemon/trigger"
	"github.com/rocecap/rocecap/rdma"
)

// fleetHost is all that other hosts can have a daemon do.
type fleetHost struct{ daemon *Daemon }

func (h fleetHost) Policies() (all []fleet.Policy) {
	addresses := map[*tap][]netip.Addr{}
	for _, t := range h.daemon.currentTaps() {
		if label := t.currentLabel(); label != "" && !t.mirror {
			addresses[t] = addressesOf(label)
			t.mu.Lock()
			t.addresses = addresses[t]
			t.mu.Unlock()
		}
	}
	for _, p := range h.daemon.currentPolicies() {
		listed := fleet.Policy{Name: p.name, State: p.status().State}
		if c := p.currentConfig(); c.Recorder != nil {
			listed.Before = c.Recorder.Before
		}
		for _, r := range p.currentRails() {
			if gids := addresses[r.tap]; len(gids) > 0 {
				listed.GIDs = append(listed.GIDs, gids...)
				listed.Ports = append(listed.Ports, fleet.Port{Name: r.tap.currentLabel(), GIDs: gids})
			}
		}
		slices.SortFunc(listed.GIDs, netip.Addr.Compare)
		listed.GIDs = slices.Compact(listed.GIDs)
		all = append(all, listed)
	}
	return all
}

// addressesOf returns a port's GIDs or, for a netdev with no RDMA device, its IP addresses.
func addressesOf(label string) (gids []netip.Addr) {
	target, err := rdma.Resolve(label)
	if err != nil { // the policy's state says so
		return nil
	}
	for _, entry := range target.Port.GIDs {
		gids = append(gids, entry.GID.Addr().Unmap())
	}
	if netdev, err := net.InterfaceByName(target.Netdev); err == nil && target.Device == nil {
		addresses, _ := netdev.Addrs() // as above
		for _, address := range addresses {
			if prefix, err := netip.ParsePrefix(address.String()); err == nil {
				gids = append(gids, prefix.Addr().Unmap())
			}
		}
	}
	slices.SortFunc(gids, netip.Addr.Compare) // IPv4 comes first and link-local last, so a list that is cut keeps those in use.
	return slices.Compact(gids)
}

func (h fleetHost) Snapshot(name string, ask fleet.Ask) *fleet.Snapshot {
	for _, p := range h.daemon.currentPolicies() {
		if p.name == name {
			return p.answer(ask)
		}
	}
	return nil
}

// answer starts a snapshot of all the policy's ports for another host, since one serves the requests for any of them.
// It bypasses the gate, so that the request does not arm the policy, lengthen its own incidents or start a cooldown.
func (p *policy) answer(ask fleet.Ask) *fleet.Snapshot {
	rails, since, asked := p.railsWithPast(ask.GID)
	p.mu.Lock()
	defer p.mu.Unlock()
	if rails = slices.DeleteFunc(p.recording(), func(r *rail) bool { return !slices.Contains(rails, r) }); len(rails) == 0 {
		return nil
	}
	open := p.startIncident(trigger.Firing{Kind: trigger.KindFleet, Name: ask.Host, Time: ask.Fault, Count: 1}, ask.From)
	open.id, open.until = ask.ID, time.Now().Add(p.config.Recorder.After)
	for _, r := range rails {
		open.invite(r)
	}
	close(open.closed)
	return &fleet.Snapshot{Since: since, Until: open.until, CutShort: open.cutShort.Load, Wait: func() (*incident.Incident, error) {
		if <-open.done; len(open.written) == 0 {
			return nil, open.err
		}
		// There are several if there was no room to join the ports.
		i := slices.IndexFunc(open.written, func(in *incident.Incident) bool { return slices.Contains(in.Ports, asked) })
		return open.written[max(i, 0)], nil
	}}
}

// railsWithPast returns the rails that have something to show, since when each address has been captured, and the
// port that has the given one.
func (p *policy) railsWithPast(gid netip.Addr) (rails []*rail, since map[netip.Addr]time.Time, port string) {
	since = map[netip.Addr]time.Time{}
	for _, r := range p.currentRails() {
		r.tap.mu.Lock()
		if r.recorder != nil && (r.active || r.recorder.Stats().Oldest != 0) {
			rails = append(rails, r)
		}
		if state, _ := r.state(); state == control.Capturing {
			for _, address := range r.tap.addresses {
				since[address] = r.activeSince
			}
		}
		if slices.Contains(r.tap.addresses, gid) {
			port = r.tap.label
		}
		r.tap.mu.Unlock()
	}
	return rails, since, port
}
