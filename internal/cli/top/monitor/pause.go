package monitor

import (
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/host/counters"
	"github.com/rocecap/rocecap/packet"
)

// IsError reports whether the counter is one of faults, and not of congestion or of the sniffer's own drops.
func (c Counter) IsError() bool { return c.Class != counters.Congestion && c.Class != Sniffer }

// burstOnTrouble has a sniffer that stands by look for a moment, so that a fault gets its connection's name.
func (p *port) burstOnTrouble(s *Port) {
	live := p.tap.supervisor.Live()
	if live != nil && slices.ContainsFunc(s.Counters, func(c Counter) bool { return c.IsError() && c.Interval > 0 }) {
		live.Burst()
	}
}

// unlessUnseen returns nil for counts that a pause has left at zero.
func unlessUnseen(counts *conn.Counts, paused bool) *conn.Counts {
	if paused && counts.Frames == 0 {
		return nil
	}
	return counts
}

// unseenQPs returns the port's QPs that are an end of none of these connections.
func (p *port) unseenQPs(seen []Connection) []packet.QP {
	ends := map[uint32]bool{}
	for i := range seen {
		for _, end := range &seen[i].Ends {
			if end.QPN != nil && (end.Local == nil || *end.Local) {
				ends[*end.QPN] = true
			}
		}
	}
	return slices.DeleteFunc(slices.Clone(p.qps), func(q packet.QP) bool { return ends[q.LQPN] })
}

// recordPause puts a pause that is not over into the history, as far as it has got.
func (t *tap) recordPause() {
	batches := func() uint64 {
		t.mu.Lock()
		defer t.mu.Unlock()
		return t.batches
	}
	live := t.live.Load()
	if live == nil || !live.StandingBy() {
		return
	}
	live.ReportOutages()
	// The next batch may have been read already.
	for wanted, deadline := batches()+2, time.Now().Add(time.Second); batches() < wanted && time.Now().Before(deadline); {
		time.Sleep(packet.MaxWait / 5)
	}
}
