package monitor

import (
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/packet"
)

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
