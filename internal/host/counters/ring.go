package counters

import "github.com/rocecap/rocecap/packet"

// ring has a value for each of the last seconds. Most counters never move, and then it has only a bit for each.
type ring struct {
	// last is the latest second that was put.
	last   int64
	known  [timelineSeconds / 64]uint64
	values *[timelineSeconds]uint64
}

// put notes a counter's rise since the last put. A counter that has not risen did not in the seconds between either.
// Of those, the ones that are unknown in watched stay unknown, so that a stretch without a recorder shows.
func (r *ring) put(second int64, rise packet.Count, watched *ring) {
	for between := max(r.last+1, second-timelineSeconds+1); between < second; between++ {
		r.set(between, packet.Count{Known: rise == packet.Exactly(0) && watched != nil && watched.at(between).Known})
	}
	r.set(second, rise)
	r.last = second
}

func (r *ring) set(second int64, value packet.Count) {
	i := second % timelineSeconds
	r.known[i/64] &^= 1 << (i % 64)
	if value.Known {
		r.known[i/64] |= 1 << (i % 64)
	}
	if value.N != 0 && r.values == nil {
		r.values = new([timelineSeconds]uint64)
	}
	if r.values != nil {
		r.values[i] = value.N
	}
}

func (r *ring) at(second int64) packet.Count {
	i := second % timelineSeconds
	switch {
	case second > r.last || second <= r.last-timelineSeconds || r.known[i/64]&(1<<(i%64)) == 0:
		return packet.Count{}
	case r.values == nil:
		return packet.Exactly(0)
	}
	return packet.Exactly(r.values[i])
}

// fill gives the values of the seconds up to last, and reports whether any is known.
func (r *ring) fill(values []packet.Count, last int64) (known bool) {
	for i := range values {
		values[i] = r.at(last - int64(len(values)-1-i))
		known = known || values[i].Known
	}
	return known
}
