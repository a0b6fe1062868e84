package fleet

import (
	"context"
	"net/netip"
	"time"

	"github.com/rocecap/rocecap/internal/version"
)

const (
	// heartbeat is how often a host announces itself, and looks for new addresses.
	heartbeat = 30 * time.Second
	// maxShown bounds the addresses of a policy that a message lists. All are answered for.
	maxShown = 32
)

func (m *Member) survey() []Policy {
	policies := m.host.Policies()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.policies = policies
	return policies
}

// subscribe listens on a subject for each address, so that a request reaches only the host that it is for.
func (s *session) subscribe() {
	wanted := map[netip.Addr]bool{}
	for _, p := range s.survey() {
		for _, gid := range p.GIDs {
			wanted[gid] = true
		}
	}
	for gid, subscription := range s.subscriptions {
		if !wanted[gid] {
			_ = subscription.Unsubscribe() // it fails only with the connection, as subscribing does
			delete(s.subscriptions, gid)
		}
	}
	for gid := range wanted {
		if s.subscriptions[gid] != nil {
			continue
		}
		if subscription, err := s.conn.ChanSubscribe(s.names.ask(gid), s.requests); err == nil {
			s.subscriptions[gid] = subscription
		}
	}
}

func (s *session) announce(ctx context.Context) {
	for failures := 0; ; s.subscribe() {
		err := s.withStores(ctx, exchangeTimeout, func(ctx context.Context, opened *stores) error { return s.putPresence(ctx, opened, false) })
		s.reportStoring(ctx, announcing, err)
		pause := heartbeat
		if failures++; err == nil {
			failures = 0
		} else {
			pause = backOff(failures)
		}
		if !s.toSurvey.wait(ctx, pause) {
			return
		}
	}
}

func (s *session) putPresence(ctx context.Context, opened *stores, stopped bool) error {
	s.mu.Lock()
	p := Presence{Schema: schema, Host: s.name, Node: s.node, Version: version.String(), Stopped: stopped, Pending: s.outbox.pending()}
	for _, policy := range s.policies {
		p.Policies = append(p.Policies, policy.shown())
	}
	s.mu.Unlock()
	_, err := opened.hosts.Put(ctx, s.node+"."+token(s.name), encode(&p))
	return err
}

// shown returns the policy as a message lists it.
func (p *Policy) shown() Policy {
	first := func(gids []netip.Addr, n int) []netip.Addr {
		return append([]netip.Addr{}, gids[:min(len(gids), n)]...)
	}
	listed := Policy{Name: p.Name, State: p.State, GIDs: first(p.GIDs, maxShown)}
	for _, port := range p.Ports[:min(len(p.Ports), maxShown)] {
		listed.Ports = append(listed.Ports, Port{port.Name, first(port.GIDs, max(2*maxShown/len(p.Ports), 2))})
	}
	return listed
}

// announceStop is called when the workers have ended.
func (s *session) announceStop() {
	if opened := s.opened.Load(); opened != nil {
		ctx, cancel := context.WithTimeout(context.Background(), closeTimeout/2)
		defer cancel()
		_ = s.putPresence(ctx, opened, true) // otherwise the host is soon listed as silent
	}
}
