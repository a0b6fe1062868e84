package flow

import (
	"math/bits"
	"time"
)

// Histogram is a distribution of times, of which it stores only the range in use. Its zero value is empty.
type Histogram struct {
	counts      []uint64
	count       uint64
	least, most time.Duration
	base        int32
	// Fine gives 32 buckets to each doubling in place of 8, so that a percentile is within 2% in place of 7%.
	Fine bool
}

// Latency sums up a Histogram.
type Latency struct {
	Count uint64        `json:"count"`
	Min   time.Duration `json:"min_ns"`
	P50   time.Duration `json:"p50_ns"`
	P90   time.Duration `json:"p90_ns"`
	P99   time.Duration `json:"p99_ns"`
	Max   time.Duration `json:"max_ns"`
	// Buckets are those that are not empty, in order.
	Buckets []Bucket `json:"-"`
}

// Bucket counts the times t with From <= t < To.
type Bucket struct {
	From, To time.Duration
	Count    uint64
}

func (h *Histogram) bits() int {
	if h.Fine {
		return 5
	}
	return 3
}

func (h *Histogram) bucketStart(i int) time.Duration {
	shift := max(i>>h.bits()-1, 0)
	return time.Duration(i-shift<<h.bits()) << shift
}

// Add counts a time, unless it is one that only a faulty clock can give.
func (h *Histogram) Add(t time.Duration) {
	if t < 0 || t > 1<<60 {
		return
	}
	shift := max(bits.Len64(uint64(t))-h.bits()-1, 0)
	bucket := int32(shift<<h.bits() + int(t>>shift))
	if h.count == 0 {
		h.base, h.least = bucket, t
	}
	if bucket < h.base {
		h.counts = append(make([]uint64, h.base-bucket, int(h.base-bucket)+len(h.counts)), h.counts...)
		h.base = bucket
	}
	for len(h.counts) <= int(bucket-h.base) {
		h.counts = append(h.counts, 0)
	}
	h.counts[bucket-h.base]++
	h.count++
	h.least, h.most = min(h.least, t), max(h.most, t)
}

// Latency returns the summary.
func (h *Histogram) Latency() Latency {
	l := Latency{Count: h.count, Min: h.least, Max: h.most}
	var below uint64
	for i, n := range h.counts {
		if n == 0 {
			continue
		}
		b := Bucket{h.bucketStart(int(h.base) + i), h.bucketStart(int(h.base) + i + 1), n}
		l.Buckets = append(l.Buckets, b)
		set := func(percentile *time.Duration, percent uint64) {
			if rank := (h.count*percent + 99) / 100; rank == h.count {
				*percentile = l.Max
			} else if below < rank && rank <= below+n {
				*percentile = min(max(b.From+(b.To-b.From)/2, l.Min), l.Max)
			}
		}
		set(&l.P50, 50)
		set(&l.P90, 90)
		set(&l.P99, 99)
		below += n
	}
	return l
}
