package monitor

import (
	"context"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/host/journal"
)

const (
	// briefListing is how long the first sample waits for a listing, which on most hosts is enough.
	briefListing = 250 * time.Millisecond
	// slowListing is how long the last sample does.
	slowListing = 5 * time.Second
	listingPoll = 10 * time.Millisecond
)

func (m *Monitor) followQPs() {
	for _, p := range m.ports {
		if device := p.target.Device; device != nil {
			p.following = journal.Follow(&p.host, device.Name)
		}
	}
	m.awaitListings(briefListing, (*port).isListed)
}

func (m *Monitor) stopFollowingQPs() {
	for _, p := range m.ports {
		if p.following != nil {
			p.following.Close()
			p.following = nil
		}
	}
}

func (p *port) isListed() bool {
	select {
	case <-p.following.Listed():
		return true
	default:
		return false
	}
}

func (m *Monitor) awaitListings(patience time.Duration, done func(*port) bool) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	for ctx.Err() == nil && slices.ContainsFunc(m.ports, func(p *port) bool { return p.following != nil && !done(p) }) {
		time.Sleep(listingPoll)
	}
}

// listQPsAtLast has the devices listed afresh where that is all there is, since no later sample would correct an old listing.
func (m *Monitor) listQPsAtLast() {
	now := time.Now()
	for _, p := range m.ports {
		if p.following != nil && !p.following.Journaled() {
			p.host.Hurry()
		}
	}
	m.awaitListings(slowListing, func(p *port) bool {
		return p.following.Settled() && (p.following.Journaled() || p.following.Behind() || !p.host.Awaits(now))
	})
}

// refreshQPs brings the ports up to date with the journal.
func (m *Monitor) refreshQPs() {
	for _, p := range m.ports {
		if p.following != nil {
			p.following.Sync()
			p.takeQPs()
		}
	}
}
