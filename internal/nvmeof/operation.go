package nvmeof

import (
	"math/bits"
	"time"
)

// Each doubling of latency has 2^fineBits buckets, which keeps a percentile within 2%.
const fineBits = 5

// tally gathers an Operation in constant memory.
type tally struct {
	Operation
	buckets [(64 - fineBits) << fineBits]uint64
	samples uint64
	least   time.Duration
}

func (t *tally) addLatency(d time.Duration) {
	if d <= 0 { // the clock stepped back, or is too coarse
		return
	}
	shift := max(bits.Len64(uint64(d))-fineBits-1, 0)
	t.buckets[shift<<fineBits+int(d>>shift)]++
	if t.samples == 0 || d < t.least {
		t.least = d
	}
	t.samples++
	t.Max = max(t.Max, d)
}

func (t *tally) percentile(percent uint64) time.Duration {
	rank := (t.samples*percent + 99) / 100
	if rank == t.samples {
		return t.Max
	}
	bucket := 0
	for ; t.buckets[bucket] < rank; bucket++ {
		rank -= t.buckets[bucket]
	}
	shift := max(bucket>>fineBits-1, 0)
	middle := time.Duration(bucket-shift<<fineBits)<<shift + time.Duration(1)<<shift/2
	return min(max(middle, t.least), t.Max)
}

func (t *tally) result() Operation {
	t.P50, t.P90, t.P99 = t.percentile(50), t.percentile(90), t.percentile(99)
	return t.Operation
}
