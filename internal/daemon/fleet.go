package daemon

import (
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/daemon/fleet"
	"github.com/rocecap/rocecap/internal/daemon/incident"
	"github.com/rocecap/rocecap/internal/daemon/trigger"
	"github.com/rocecap/rocecap/rdma"
)

// fleetHost is all that other hosts can have a daemon do.
type fleetHost struct{ daemon *Daemon }

func (h fleetHost) Policies() (all []fleet.Policy) {
	for _, t := range h.daemon.currentTaps() {
		t.mu.Lock()
		label := t.label
		t.mu.Unlock()
		var gids []netip.Addr
		if label != "" && !t.mirror {
			gids = addressesOf(label)
		}
		t.mu.Lock()
		for _, p := range t.policies() {
			listed := fleet.Policy{Name: p.Name, GIDs: gids}
			if listed.State, _ = p.state(); p.Recorder != nil {
				listed.Before = p.Recorder.Before
			}
			all = append(all, listed)
		}
		t.mu.Unlock()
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
	slices.SortFunc(gids, netip.Addr.Compare)
	return slices.Compact(gids)
}

func (h fleetHost) Snapshot(name string, ask fleet.Ask) *fleet.Snapshot {
	for _, t := range h.daemon.currentTaps() {
		if snapshot := t.answer(name, ask); snapshot != nil {
			return snapshot
		}
	}
	return nil
}

// answer starts a snapshot for another host. It bypasses the gate, so that the request does not arm the policy,
// lengthen its own incidents or start a cooldown.
func (t *tap) answer(name string, ask fleet.Ask) *fleet.Snapshot {
	t.mu.Lock()
	defer t.mu.Unlock()
	i := slices.IndexFunc(t.slots[:], func(p *policy) bool { return p != nil && p.Name == name && p.recorder != nil })
	if i < 0 {
		return nil
	}
	p := t.slots[i]
	if !p.active && p.recorder.Stats().Oldest == 0 {
		return nil
	}
	open := p.startWriting(trigger.Firing{Kind: trigger.KindFleet, Name: ask.Host, Time: ask.Fault, Count: 1}, ask.From, ask.ID)
	open.until = time.Now().Add(p.Recorder.After)
	p.answers = append(p.answers, open)
	snapshot := &fleet.Snapshot{Until: open.until, CutShort: open.cutShort.Load, Wait: func() (*incident.Incident, error) {
		<-open.done
		return open.written, open.err
	}}
	if p.active {
		snapshot.Since = p.activeSince
	}
	return snapshot
}

// endAnswers ends the snapshots for other hosts that are due.
func (p *policy) endAnswers(due func(until time.Time) bool) {
	p.answers = slices.DeleteFunc(p.answers, func(open *openIncident) bool {
		if !due(open.until) {
			return false
		}
		open.cutShort.Store(time.Now().Before(open.until))
		p.finishWriting(open, incident.Ending{})
		return true
	})
}
