package monitor

import (
	"context"
	"time"

	"github.com/rocecap/rocecap/packet"
)

const (
	// briefListing is how long a sample waits for a listing, which on most hosts is enough.
	briefListing = 250 * time.Millisecond
	// slowListing is too long to repeat for the last sample, or to wait for after an interrupt.
	slowListing = 5 * time.Second
)

// listed is one device's QPs, or why they are unknown.
type listed struct {
	device string
	qps    []packet.QP
	err    error
}

// listing is the listing of QPs, which can take many seconds, and so runs beside the samples.
type listing struct {
	// results is nil unless one is running, which then owns the watcher. It is closed at the end.
	results chan listed
	began   time.Time
	took    time.Duration
}

func (m *Monitor) beginListing() {
	results := make(chan listed, len(m.qps.Devices))
	m.listing.results, m.listing.began = results, time.Now()
	go func() {
		defer close(results)
		m.qps.Poll(func(device string, qps []packet.QP, err error) { results <- listed{device, qps, err} })
	}()
}

// takeListed takes what was received from the listing's results.
func (m *Monitor) takeListed(l listed, more bool) {
	if !more {
		m.listing.results, m.listing.took = nil, time.Since(m.listing.began)
		return
	}
	for _, p := range m.ports {
		if p.target.Device != nil && p.target.Device.Name == l.device {
			p.setQPs(l.qps, l.err)
		}
	}
}

func (m *Monitor) awaitListing(ctx context.Context) {
	for m.listing.results != nil {
		select {
		case l, more := <-m.listing.results:
			m.takeListed(l, more)
		case <-ctx.Done():
			return
		}
	}
}

// refreshQPs begins a listing, unless one is running or the watcher is resting, and gives it so long to finish.
func (m *Monitor) refreshQPs(patience time.Duration) {
	if m.listing.results == nil && m.qps.Rest() == 0 {
		m.beginListing()
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		m.awaitListing(ctx)
	}
}

// listQPsAtLast cuts a rest short, since no later sample would correct an old listing.
func (m *Monitor) listQPsAtLast(interrupted context.Context) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer context.AfterFunc(interrupted, func() { time.AfterFunc(slowListing, cancel) })()
	if m.awaitListing(ctx); m.listing.results == nil && m.listing.took < slowListing {
		m.beginListing()
		m.awaitListing(ctx)
	}
}
