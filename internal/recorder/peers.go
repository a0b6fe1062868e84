package recorder

import (
	"maps"
	"math"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/flow/latency"
)

// Slowdowns returns those that have begun since the last call.
func (r *Recorder) Slowdowns() []capfile.Slowdown {
	r.collect()
	began := r.found.slowdowns
	r.found.slowdowns = nil
	return began
}

// WatchFrom tells when the frames begin. Nothing is known of the traffic before that.
func (r *Recorder) WatchFrom(at int64) { r.earlier.AddGap(0, at) }

// Past is what a recorder adds to its port's timeline. Any goroutine may use it.
type Past struct {
	peers      latency.Past
	lostPauses map[int64]uint64
}

// Past returns the seconds so far, and the slowdowns that were not over by the time from. Every frame up to the time
// delivered must have been added.
func (r *Recorder) Past(from, delivered int64) Past {
	p := Past{lostPauses: maps.Clone(r.pauses.lost)}
	p.peers.Add(r.earlier.Since(from))
	for _, s := range r.stillShards() {
		p.peers.Add(s.peers.Past(from))
	}
	p.peers.AddGap(delivered, math.MaxInt64)
	return p
}

// AddTo adds to a timeline what belongs in its seconds.
func (p Past) AddTo(t *capfile.Timeline) {
	p.peers.AddTo(t)
	addLostPauses(t, p.lostPauses)
}
