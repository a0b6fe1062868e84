package source

import (
	"math/bits"
	"sync"
	"time"

	"github.com/rocecap/rocecap/packet"
)

// socketDrops works out each filter's drops on AF_XDP. A socket counts its drops, but not by filter, so they
// are taken as the frames that the kernel matched less those that were delivered.
type socketDrops struct {
	mu sync.Mutex
	// These are by interface. undelivered is from the last comparison.
	delivered, undelivered, dropped []byFilter
	// matched is the kernel's counts at countedAt. They are compared once the frames delivered reach that time.
	matched   []byFilter
	countedAt int64
	drained   bool
}

func newSocketDrops(interfaces int) *socketDrops {
	each := func() []byFilter { return make([]byFilter, interfaces) }
	return &socketDrops{delivered: each(), undelivered: each(), dropped: each(), matched: each()}
}

// deliver takes a batch, with which every frame from before the time reached has come.
func (d *socketDrops) deliver(frames []packet.Frame, reached int64, last bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.drained = last
	for i := range frames {
		f := &frames[i]
		d.reach(f.Time)
		for filters := f.Filters; filters != 0; filters &= filters - 1 {
			d.delivered[f.Interface][bits.TrailingZeros32(filters)]++
		}
	}
	d.reach(reached)
}

func (d *socketDrops) reach(at int64) {
	// A frame is counted just before it is stamped.
	if d.countedAt != 0 && at > d.countedAt+int64(time.Millisecond) {
		d.compare()
	}
}

func (d *socketDrops) compare() {
	d.countedAt = 0
	for i := range d.matched {
		for f, matched := range d.matched[i] {
			d.undelivered[i][f] = less(matched, d.delivered[i][f])
		}
	}
}

func less(a, b uint64) uint64 { return a - min(a, b) }

// complete adds the sockets' drops to the kernel's counts, which were read after refused. They are exact at once for a
// filter that takes every frame. For another they lag behind, until the frames pause or the source is drained.
func (d *socketDrops) complete(stats []packet.Stats, refused []uint64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.countedAt == 0 || d.drained {
		d.countedAt = time.Now().UnixNano()
		for i := range stats {
			d.matched[i] = stats[i].Matched
		}
	}
	if d.drained {
		d.compare()
		copy(d.dropped, d.undelivered)
	}
	for i := range stats {
		s := &stats[i]
		for f, byRings := range s.Dropped {
			least, most := byRings+less(refused[i], less(s.RoCE+s.Pauses, s.Matched[f])), byRings+refused[i]
			d.dropped[i][f] = max(d.dropped[i][f], least, min(d.undelivered[i][f], most))
		}
		s.Dropped = d.dropped[i]
	}
}
