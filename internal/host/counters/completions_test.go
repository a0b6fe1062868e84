package counters

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"
)

// liveFile is a 32-bit counter of a NIC that goes on working between any two reads.
type liveFile struct {
	value uint32
	work  func()
}

func (f *liveFile) read(time.Time) (uint64, error) { return f.fetch() }

func (f *liveFile) fetch() (uint64, error) {
	f.work()
	return uint64(f.value), nil
}

func TestRemainderCountsOnlyUnexplainedErrors(t *testing.T) {
	for seed := range uint64(300) {
		random, busy := rand.New(rand.NewPCG(seed, 4)), true
		var total, flushed, named liveFile
		work := func() {
			if !busy || random.IntN(3) > 0 {
				return
			}
			part, n := &flushed, random.Uint32N(5000)
			if random.IntN(4) == 0 {
				part, n = &named, 1
			}
			total.value, part.value = total.value+n, part.value+n
		}
		total.work, flushed.work, named.work = work, work, work
		wraps := seed%3 == 0
		if wraps {
			total.value, flushed.value = math.MaxUint32-20000, math.MaxUint32-90000
		}
		r, now := remainder{total: &total, parts: []reader{&flushed, &named}}, time.Now()
		poll := func(times int) (count uint64) {
			for range times {
				now = now.Add(100 * time.Millisecond)
				count, _ = r.read(now)
			}
			return count
		}
		if n := poll(200); n != 0 {
			t.Fatalf("seed %d: teardowns alone counted %d", seed, n)
		}
		busy = false
		poll(2)
		busy = true
		for range 5 {
			total.value++
			if n := poll(3); n > 5 {
				t.Fatalf("seed %d: counted %d", seed, n)
			}
		}
		busy = false
		if n := poll(2); n != 5 {
			t.Fatalf("seed %d: 5 failures among teardowns counted as %d", seed, n)
		}
	}
}
