package recorder

import (
	"runtime"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/roce"
)

const (
	// handOverEvery bounds how long frames wait in a job that is not full.
	handOverEvery = 10 * time.Millisecond
	// With AutoWorkers, the worker has its own core from busyRate frames a second, until the rate has fallen to half of that.
	busyRate = 2_000_000
	// The workers are too few if the reader waited for them a quarter of the time, in each of tooFewFor periods.
	judgeEvery, tooFewFor = time.Second, 3
	// mostAuto is more workers than one reader can keep busy. Each has leastAutoMemory.
	mostAuto, leastAutoMemory = 4, 32 << 20
	// sampleEvery is a prime, so that flows which take turns are sampled alike.
	sampleEvery = 251
	// headerBytes a frame are few enough that following it costs more than copying it.
	headerBytes = 256
)

// load decides where the shards run, and how many there should be.
type load struct {
	// most is how many workers the load may ask for, or 0 if their number is fixed.
	most int
	// queues is set while the workers run on goroutines of their own.
	queues bool

	handedOver, judged time.Time
	// order is the recorder's at the last hand-over.
	order uint64
	// These are since the last judgement. pairs counts the sampled frames by their addresses.
	waited         time.Duration
	pairs          [251]int
	samples, bytes int

	tooFew, wanted int
	forgotten      flow.Forgotten
}

func newLoad(workers int, memory int64) load {
	if workers != AutoWorkers {
		return load{queues: workers > 1}
	}
	return load{most: max(int(min(mostAuto, memory/leastAutoMemory, int64(runtime.GOMAXPROCS(0)))), 1)}
}

func (l *load) sample(order uint64, p *roce.Packet, kept int) {
	if order%sampleEvery == 0 {
		l.pairs[flow.PairHashOf(p)%uint64(len(l.pairs))]++
		l.samples, l.bytes = l.samples+1, l.bytes+kept
	}
}

// pace follows the load, and reports whether the workers are due to get their jobs.
func (r *Recorder) pace(now time.Time) bool {
	l := &r.load
	elapsed := now.Sub(l.handedOver)
	if elapsed < handOverEvery {
		return false
	}
	rate := float64(r.order-l.order) / elapsed.Seconds()
	if l.handedOver, l.order = now, r.order; l.most == 0 {
		return true
	}
	l.queues = runtime.GOMAXPROCS(0) > 1 && (rate >= busyRate || l.queues && rate >= busyRate/2)
	if elapsed = now.Sub(l.judged); elapsed >= judgeEvery {
		l.judge(elapsed, len(r.shards))
		l.judged = now
		r.judgeRoom()
	}
	return true
}

// judge asks for twice the workers if they keep the reader waiting, and the traffic is of a kind that more would share.
func (l *load) judge(elapsed time.Duration, workers int) {
	shared := slices.Max(l.pairs[:])*workers <= l.samples*2/3 && l.bytes <= l.samples*headerBytes
	if l.tooFew++; l.waited < elapsed/4 || !shared || l.samples == 0 {
		l.tooFew = 0
	}
	if l.wanted = workers; l.tooFew >= tooFewFor && 2*workers <= l.most {
		l.wanted = 2 * workers
	}
	l.waited, l.pairs, l.samples, l.bytes = 0, [len(l.pairs)]int{}, 0, 0
}

// judgeRoom asks for half the workers, for good, if one has no room for its flows while the others have plenty.
func (r *Recorder) judgeRoom() {
	l, workers := &r.load, len(r.shards)
	if workers > 1 {
		now := r.Stats()
		if room := workers * int(r.shards[0].managementSlots); now.Forgotten.Active > l.forgotten.Active && now.Flows < room*3/4 {
			l.most = workers / 2
		}
		l.forgotten = now.Forgotten
	}
	l.wanted = min(l.wanted, l.most)
}

// WantedWorkers returns another number of workers if the load asks for it and Divide may be called, and otherwise 0.
func (r *Recorder) WantedWorkers() int {
	if r.load.wanted == len(r.shards) || r.shared.users.Load() != 0 {
		return 0
	}
	return r.load.wanted
}
