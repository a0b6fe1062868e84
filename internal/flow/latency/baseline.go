package latency

import (
	"cmp"
	"math"
	"math/bits"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/flow/offheap"
)

const (
	// remembered is how many of a connection's timings make its baseline.
	remembered = 16
	// minAge is how long a connection is timed before it is judged. Its first requests meet empty queues.
	minAge = int64(50 * time.Millisecond)
	// A baseline takes a timing once in each learnShare-th of its age, and at least every learnEvery.
	learnShare, learnEvery = 32, int64(4 * time.Second)
	// minChange is the least change of latency that counts. Below it lie the timers of coalescing and the steps of clocks.
	minChange = int64(15 * time.Microsecond)
	// maxBaselines bounds the memory. Connections beyond it take over the places of silent ones.
	// It is odd, so that all places are used if only every other flow sends requests.
	maxBaselines = 1<<15 - 1
	// abandonedAfter is the silence after which a baseline may lose its place.
	abandonedAfter = int64(time.Minute)
)

// level is a logarithm: it rises by twice with each doubling.
type level int16

const (
	twice level = 16
	// minFactor is the least change of latency that counts, and maxFactor one that does however wide the spread is.
	minFactor, maxFactor = 2 * twice, 6 * twice
	// farOutside is how far beyond the spread a timing must be to have two votes.
	farOutside = 3 * twice
)

func levelOf(n int64) level {
	shift := bits.Len64(uint64(n|1)) - 1
	return level(shift)*twice + level(uint64(n)<<(63-shift)>>59)%twice
}

// value returns the middle of the numbers that have the level.
func (l level) value() int64 {
	return int64(math.Ldexp(float64(twice+l%twice)+0.5, int(l/twice)) / float64(twice))
}

// measure is a timing as a latency, and as the time for each frame and for each byte that it waited for. A deeper queue
// or a larger message raises the first but not both of the others, since a fixed delay is then spread over more work.
type measure struct{ latency, perFrame, perByte level }

func measureOf(s *flow.Sample) measure {
	latency := levelOf(s.Latency)
	return measure{latency, latency - levelOf(s.Frames), latency - levelOf(s.Bytes)}
}

// baseline is what is usual for a connection's READs, or for its other requests.
type baseline struct {
	// flow and first tell whose it is. epoch is that of its route when it began.
	flow  flow.ID
	epoch uint32
	first uint64
	// voted is the first frame of the last change that it voted for.
	voted uint64
	// born is the time of its first timing, learned that of the last one taken, and seen that of the last of all.
	born, learned, seen int64
	timings             [remembered]measure
	// next indexes the oldest timing, once all are filled.
	next uint8
	// skip counts down the timings to pass over once one is due. Otherwise each would be the first of a burst.
	skip uint8
	// streak counts its latest timings that were all far outside the spread.
	streak uint8
	// read tells it from the same flow's other baseline.
	filled, read bool
	// usual is the median latency. A timing is outside the spread if it is above high, or below low, in all three ways.
	// From far on, its latency is far outside.
	usual, far level
	high, low  measure
	// median steps towards each timing outside a change. It rests on more of them than usual does, and is what is reported.
	median level
}

// learn takes a timing if one is due.
func (b *baseline) learn(m measure, now int64) {
	if b.filled && now-b.learned < min((now-b.born)/learnShare, learnEvery) {
		return
	}
	if b.filled && b.skip > 0 {
		b.skip--
		return
	}
	b.timings[b.next], b.next, b.learned, b.skip = m, (b.next+1)%remembered, now, b.next*5%8
	if b.filled = b.filled || b.next == 0; !b.filled {
		return
	}
	var latency, perFrame, perByte [remembered]level
	for i, t := range b.timings {
		latency[i], perFrame[i], perByte[i] = t.latency, t.perFrame, t.perByte
	}
	slices.Sort(latency[:])
	slices.Sort(perFrame[:])
	slices.Sort(perByte[:])
	const lower, median, upper = remembered/4 - 1, remembered/2 - 1, remembered * 3 / 4
	above := func(sorted *[remembered]level) level { return min(sorted[upper]+twice, sorted[median]+maxFactor) }
	if b.usual = latency[median]; b.median == 0 {
		b.median = b.usual
	}
	b.high = measure{max(above(&latency), b.usual+minFactor, levelOf(b.usual.value()+minChange)), above(&perFrame), above(&perByte)}
	b.far = max(b.high.latency, latency[upper]+twice) + farOutside
	b.low = measure{min(latency[lower]-minFactor, levelOf(max(b.usual.value()-minChange, 0))), perFrame[lower] - twice, perByte[lower] - twice}
}

func (b *baseline) follow(m measure) {
	if b.filled {
		b.median += level(cmp.Compare(m.latency, b.median))
	}
}

// vote is what one timing says against its connection's baseline.
type vote uint8

const (
	// abstains is a timing without a baseline, or one that the work ahead of it explains.
	abstains vote = iota
	usual
	slower
	faster
)

func (b *baseline) judge(m measure, now int64) vote {
	switch {
	case !b.filled || now-b.born < minAge:
		return abstains
	case m.latency < b.high.latency && m.latency >= b.low.latency:
		return usual
	case m.latency >= b.high.latency && m.perFrame >= b.high.perFrame && m.perByte >= b.high.perByte:
		return slower
	case m.latency < b.low.latency && m.perFrame < b.low.perFrame && m.perByte < b.low.perByte:
		return faster
	case m.latency < b.low.latency:
		return usual
	}
	return abstains
}

// extend counts a timing towards the streak, or ends that.
func (b *baseline) extend(v vote, m measure) {
	if v != slower || m.latency < b.far {
		b.streak = 0
	} else if b.streak < math.MaxUint8 {
		b.streak++
	}
}

// baselines is indexed by a flow's ID, and for its READs half-way round from there. It grows a page at a time.
// Pages are slices, since Go would read the start of an array to check its pointer, and miss the cache.
type baselines [maxBaselines/pageSize + 1][]baseline

const pageSize = 128

// prefetch fetches the baseline that is not for READs.
func (all *baselines) prefetch(id flow.ID) {
	if i := int(id) % maxBaselines; all[i/pageSize] != nil {
		offheap.Prefetch(&all[i/pageSize][i%pageSize])
	}
}

// of returns the baseline for a sample, or nil if another connection has its place.
func (all *baselines) of(t *flow.Tracker, s *flow.Sample, epoch uint32) *baseline {
	id, first, now := t.ID(s.Flow), t.First(s.Flow).Frame, s.Answered.Time
	i := int(id) % maxBaselines
	if s.Read {
		i = (i + maxBaselines/2) % maxBaselines
	}
	page := &all[i/pageSize]
	if *page == nil {
		*page = make([]baseline, pageSize)
	}
	b := &(*page)[i%pageSize]
	own := b.flow == id && b.read == s.Read
	if !own && b.flow != 0 && now-b.seen < abandonedAfter {
		return nil
	}
	if !own || b.first != first || b.epoch != epoch {
		*b = baseline{flow: id, read: s.Read, epoch: epoch, first: first, born: now}
	}
	b.seen = now
	return b
}
