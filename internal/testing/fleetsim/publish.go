package fleetsim

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/daemon/fleet"
	"github.com/rocecap/rocecap/internal/daemon/incident/evidence"
	"github.com/rocecap/rocecap/internal/flow"
)

const (
	policy   = "main"
	maxPeers = 8
)

func (h *host) node() string { return fmt.Sprintf("%016x", h.n+1) }

func (h *host) publishes() bool { return h.hasDaemon && !h.dead }

func (s *simulation) ports(h *host) (gids []netip.Addr, ports []fleet.Port) {
	for port := range s.Ports {
		gids = append(gids, Address(h.n, port))
		if !h.released {
			ports = append(ports, fleet.Port{Name: PortName(port), GIDs: gids[port : port+1]})
		}
	}
	return gids, ports
}

// publish gives each host that saw a fault one incident. A host that is asked takes one snapshot for all who ask.
func (s *simulation) publish() *Fleet {
	f, owners := &Fleet{}, map[netip.Addr]*host{}
	for _, h := range s.hosts {
		gids, ports := s.ports(h)
		for _, gid := range gids {
			owners[gid] = h
		}
		listed := fleet.Listed{State: fleet.HostUp, Seen: s.Start.Add(time.Hour), Presence: fleet.Presence{
			Schema: 1, Host: Name(h.n), Node: h.node(), Policies: []fleet.Policy{{Name: policy, State: "capturing", GIDs: gids, Ports: ports}},
		}}
		if h.dead {
			listed.State, listed.Seen = fleet.HostSilent, s.Start.Add(-s.upTo(30*time.Second))
		}
		if h.hasDaemon {
			f.Hosts = append(f.Hosts, listed)
		}
		slices.SortStableFunc(h.faults, func(a, b evidence.Fault) int { return a.From.Compare(b.From) })
	}
	snapshots := map[*host]fleet.Part{}
	for _, h := range s.hosts {
		if len(h.faults) == 0 || !h.publishes() {
			continue
		}
		fired := h.faults[0].From.Add(retrying / 2)
		id := fmt.Sprintf("%s-%08x", fired.Add(h.ahead).UTC().Format(capfile.IDTimeLayout), s.random.Uint32())
		parts := []fleet.Part{s.part(h, id, fleet.RoleOrigin, fired)}
		for _, gid := range h.peers(owners) {
			peer, answer := owners[gid], fleet.Answer{GID: gid, Outcome: fleet.Unanswered}
			if peer.publishes() {
				answer.Outcome, answer.Host, answer.Node, answer.Policies = fleet.Obeyed, Name(peer.n), peer.node(), []string{policy}
				p, shared := snapshots[peer]
				if !shared {
					p = s.part(peer, id, fleet.RolePeer, fired)
					snapshots[peer] = p
				} else {
					p.ID, p.Evidence = id, nil
				}
				if !slices.ContainsFunc(parts, func(other fleet.Part) bool { return other.Node == p.Node }) {
					parts = append(parts, p)
				}
			}
			parts[0].Asked = append(parts[0].Asked, answer)
		}
		if parts = slices.DeleteFunc(parts, func(fleet.Part) bool { return s.random.Float64() < s.Missing }); len(parts) > 0 {
			f.Incidents = append(f.Incidents, fleet.Incident{ID: id, Parts: parts})
		}
	}
	slices.SortFunc(f.Incidents, func(a, b fleet.Incident) int { return cmp.Compare(a.ID, b.ID) })
	return f
}

func (h *host) peers(owners map[netip.Addr]*host) (gids []netip.Addr) {
	for _, f := range h.faults {
		for _, gid := range []netip.Addr{f.Src.IP(), f.Dst.IP()} {
			if peer := owners[gid]; peer != nil && peer != h && len(gids) < maxPeers && !slices.Contains(gids, gid) {
				gids = append(gids, gid)
			}
		}
	}
	return gids
}

func (s *simulation) part(h *host, id, role string, fired time.Time) fleet.Part {
	own := func(t time.Time) time.Time {
		if t.IsZero() {
			return t
		}
		return t.Add(h.ahead).UTC()
	}
	p := fleet.Part{
		Schema: 1, ID: id, LocalID: id, Role: role, Host: Name(h.n), Node: h.node(), Policy: policy, Time: own(fired), Capture: &fleet.Capture{Bytes: 1 << 20},
		Trigger: "another host asked for this end", Verdict: "info: The capture shows no sign of a fault.", Severity: "info", Stored: fired.Add(after + s.upTo(time.Second)),
	}
	if p.GIDs, p.Ports = s.ports(h); role == fleet.RolePeer {
		p.Watched = before
	}
	if s.random.Float64() < s.Late {
		p.Stored = p.Stored.Add(s.upTo(20 * time.Minute))
	}
	if len(h.faults) > 0 {
		lead := &h.faults[0]
		p.Severity, p.Cause, p.Verdict = string(lead.Severity), string(lead.Cause), verdict(lead)
		if role == fleet.RoleOrigin {
			p.Trigger = "event " + string(lead.Kind)
		}
	}
	if h.released {
		return p
	}
	p.Sent = own(p.Stored.Add(-s.upTo(30 * time.Millisecond)))
	e := &evidence.Evidence{From: own(fired.Add(-before)), To: own(fired.Add(after)), Complete: len(h.faults) <= evidence.MaxFaults, HealthyOmitted: h.healthyPairs - len(h.healthy)}
	for _, f := range h.faults[:min(len(h.faults), evidence.MaxFaults)] {
		f.From, f.To = own(f.From), own(f.To)
		e.Faults = append(e.Faults, f)
	}
	for _, pair := range h.healthy {
		pair.Since, pair.Until = own(pair.Since), own(pair.Until)
		e.Healthy = append(e.Healthy, pair)
	}
	e.FaultsOmitted, p.Evidence = len(h.faults)-len(e.Faults), e
	return p
}

func verdict(f *evidence.Fault) string {
	key := flow.Key{Route: f.Route(), QPN: f.DstQPN}
	switch {
	case f.Pause != "":
		return "warning: this host drains slowly, and sends PFC pauses."
	case f.Src == flow.Addr{}:
		return "error: The link of " + f.Port + " went down."
	case f.Saw == evidence.Answered:
		return fmt.Sprintf("%s: %s: PSN 5 sent 7 times in 3.3 s, though it was answered each time.", f.Severity, key)
	}
	return fmt.Sprintf("%s: %s: PSN 5 sent 7 times in 3.3 s, never answered.", f.Severity, key)
}

// Publish creates the stores on a server and fills them, by the subjects that docs/fleet.md gives. It uploads no capture.
// The summaries are dated as sent now, each by its host's clock.
func (f *Fleet) Publish(ctx context.Context, url string) error {
	settings, err := config.NewFleet("", url)
	if err != nil {
		return err
	}
	client, err := fleet.Dial(settings)
	if err != nil {
		return err
	}
	defer client.Close()
	if err := client.Setup(ctx); err != nil {
		return err
	}
	conn, err := nats.Connect(url)
	if err != nil {
		return err
	}
	defer conn.Close()
	js, err := jetstream.New(conn)
	if err != nil {
		return err
	}
	send := func(subject string, data []byte, err error) error {
		if err == nil {
			_, err = js.Publish(ctx, subject, data)
		}
		return err
	}
	for _, h := range f.Hosts {
		data, err := json.Marshal(h.Presence)
		if err := send("$KV.rocecap-hosts."+h.Node+"."+h.Host, data, err); err != nil {
			return err
		}
	}
	for _, in := range f.Incidents {
		for _, p := range in.Parts {
			if !p.Sent.IsZero() {
				p.Sent = time.Now().Add(p.Sent.Sub(p.Stored))
			}
			p.Stored = time.Time{}
			data, err := json.Marshal(p)
			if err := send("rocecap.incident."+strings.ReplaceAll(p.ID, ".", "=")+"."+p.Node+"."+p.Policy, data, err); err != nil {
				return err
			}
		}
	}
	return nil
}
