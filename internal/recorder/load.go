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
	// The workers are too few once the reader has waited for them a quarter of the time, for tooFewFor longer than it has not.
	// Only busy times count, since a sniffer that falls behind soon stands by.
	tooFewFor = 2 * time.Second
	// roomEvery is how often to look whether a worker has run out of room.
	roomEvery = time.Second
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

	handedOver, roomJudged time.Time
	// order is the recorder's at the last hand-over, and waited how long it has since waited for workers.
	order  uint64
	waited time.Duration

	tooFew shortage
	// wanted is the number of workers to ask for, or 0.
	wanted    int
	forgotten flow.Forgotten
}

// shortage is how long the workers have been too few, with samples of the frames meanwhile. pairs counts those by their addresses.
type shortage struct {
	lasted         time.Duration
	pairs          [251]int
	samples, bytes int
}

func newLoad(workers int, memory int64) load {
	if workers != AutoWorkers {
		return load{queues: workers > 1}
	}
	return load{most: max(int(min(mostAuto, memory/leastAutoMemory, int64(runtime.GOMAXPROCS(0)))), 1)}
}

func (l *load) sample(order uint64, p *roce.Packet, kept int) {
	if s := &l.tooFew; order%sampleEvery == 0 {
		s.pairs[flow.PairHashOf(p)%uint64(len(s.pairs))]++
		s.samples, s.bytes = s.samples+1, s.bytes+kept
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
	if l.queues && rate >= busyRate/2 {
		l.judge(elapsed, len(r.shards))
	} else {
		l.queues = rate >= busyRate && runtime.GOMAXPROCS(0) > 1
	}
	if l.waited = 0; len(r.shards) > 1 && now.Sub(l.roomJudged) >= roomEvery {
		l.roomJudged = now
		r.judgeRoom()
	}
	return true
}

// judge asks for twice the workers if they keep the reader waiting, and the traffic is of a kind that more would share.
func (l *load) judge(elapsed time.Duration, workers int) {
	s := &l.tooFew
	if l.waited < elapsed/4 {
		elapsed = -elapsed
	}
	if s.lasted += elapsed; s.lasted >= tooFewFor && 2*workers <= l.most &&
		slices.Max(s.pairs[:])*workers <= s.samples*2/3 && s.bytes <= s.samples*headerBytes {
		l.wanted = 2 * workers
	}
	if s.lasted <= 0 || s.lasted >= tooFewFor {
		*s = shortage{}
	}
}

// judgeRoom asks for half the workers, for good, if one has no room for its flows while the others have plenty.
func (r *Recorder) judgeRoom() {
	l, workers, now := &r.load, len(r.shards), r.Stats()
	if room := workers * int(r.shards[0].managementSlots); now.Forgotten.Active > l.forgotten.Active && now.Flows < room*3/4 {
		l.most, l.wanted = workers/2, workers/2
	}
	l.forgotten, l.waited = now.Forgotten, 0
}

// WantedWorkers returns another number of workers if the load has just asked for it, and otherwise 0. It asks for none while
// a snapshot or a hold is open, or a connection is in trouble. If the load lasts, it asks again.
func (r *Recorder) WantedWorkers() int {
	wanted := r.load.wanted
	if r.load.wanted = 0; wanted == 0 || r.shared.users.Load() != 0 || slices.ContainsFunc(r.stillShards(), (*shard).hasTrouble) {
		return 0
	}
	return wanted
}
