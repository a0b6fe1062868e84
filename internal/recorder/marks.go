package recorder

const (
	maxBuckets = 4096
	// A mark is filed under the block of PSNs that it lies in.
	blockBits = 12
	blockMask = 1<<(24-blockBits) - 1
	// refusal sets the mark of a fatal NAK apart from that of a retransmission.
	refusal = 1 << 24
)

// marks finds the flows in trouble by route and PSN. That is all that the two directions of a connection have in
// common, and looking there spares healthy traffic the work of pairing. A mark is only a hint: its flow may have
// recovered or gone.
type marks struct {
	buckets []bucket
	// until is when the last mark will have lost its meaning.
	until int64
}

type bucket [4]mark

// mark is unused if its tag is 0.
type mark struct{ tag, slot uint32 }

func (m *marks) at(route uint64, kind, block uint32) (*bucket, uint32) {
	index, tag := spread(route, kind|block&blockMask, len(m.buckets))
	return &m.buckets[index], tag
}

// mark files a flow under a PSN, in place of its own mark, a stale one or the oldest.
func (r *Recorder) mark(slot, kind, psn uint32) {
	f := &r.flows.slots[slot]
	b, tag := r.marks.at(route(&f.src, &f.dst), kind, psn>>blockBits)
	r.marks.until = r.newest + lately
	spare, oldest := 0, int64(1<<63-1)
	for i, m := range b {
		if m == (mark{tag, slot}) {
			return
		}
		other := &r.flows.slots[m.slot]
		last := other.last
		if m.tag == 0 || !other.troubled(r.newest-lately) {
			last = -1 << 63
		}
		if last < oldest {
			spare, oldest = i, last
		}
	}
	b[spare] = mark{tag, slot}
}

// worth orders flows by how much their past matters.
type worth uint8

const (
	healthy worth = iota
	// partner is a flow that may be the other direction of a troubled one.
	partner
	failing
)

// worth judges a flow by the trouble after since. Snapshots call it too, so it must bear any change under its feet.
func (r *Recorder) worth(f *flow, since int64) worth {
	switch {
	case f.troubled(since):
		return failing
	case r.marks.until == 0:
		return healthy
	case f.answers && r.troubleNear(f, 0, f.answerPSN, since), f.requests && r.troubleNear(f, refusal, f.topPSN, since):
		return partner
	default:
		return healthy
	}
}

// troubleNear reports whether a flow in the direction opposite to f has trouble near the PSN.
func (r *Recorder) troubleNear(f *flow, kind, psn uint32, since int64) bool {
	back := route(&f.dst, &f.src)
	for step := range uint32(3) {
		b, tag := r.marks.at(back, kind, psn>>blockBits+step-1)
		for _, m := range b {
			if m.tag == tag && r.flows.slots[m.slot].troubled(since) {
				return true
			}
		}
	}
	return false
}
