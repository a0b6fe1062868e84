package counters

import (
	"slices"
	"sync"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/packet"
)

const (
	// timelineSeconds is a quarter of an hour, and time for an incident to end.
	timelineSeconds = 1024
	// maxTracks bounds a timeline's memory. A ConnectX with PFC on every priority has about 140, and a bond of two 240.
	maxTracks = 256
)

// Timeline remembers how a port's counters and link moved in each of the last seconds. It outlives the port's samplers.
type Timeline struct {
	// The recording goroutine alone touches these.
	sampler *Sampler
	probes  []probe
	// names is the sampler's version of its counters' names at the time of finding the probes.
	names, listings int
	lastComplete    int64

	mu   sync.Mutex // guards the rest, and is never held while reading a counter
	port string
	// second counts from 1, for the second that ended at the first Record. It ended at recorded.
	second   int64
	recorded time.Time
	link     ring
	tracks   []*track
}

// track is the past of one counter.
type track struct {
	capfile.TimelineSeries
	ring
}

// probe reads one counter of the present sampler into its track.
type probe struct {
	series *Series
	track  *track
	tracked
	// rise is the result of this second's reading, if due is set.
	due  bool
	rise packet.Count
}

// NewTimeline returns an empty timeline.
func NewTimeline() *Timeline { return &Timeline{} }

// Record notes the second that has just ended, and does nothing if it has already. The goroutine that owns the sampler
// calls it at least once a second. The sampler is nil while the device is away. From now on, the timeline sets the pace of
// the sampler's readings, which others share by giving the same time.
func (t *Timeline) Record(now time.Time, s *Sampler, linkUp bool) {
	elapsed := t.secondsUntil(now)
	if elapsed == 0 {
		return
	}
	second := t.second + elapsed
	if s != t.sampler {
		t.sampler, t.probes, t.listings, t.lastComplete = s, nil, 0, 0
	}
	if s != nil {
		t.read(now, second)
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	for i := range t.probes {
		if p := &t.probes[i]; p.due {
			p.track.put(second, p.rise, &t.link)
		}
	}
	var down uint64
	if s == nil || !linkUp {
		down = 1
	}
	t.link.put(second, packet.Exactly(down), nil)
	t.second, t.recorded = second, now
}

// secondsUntil follows the wall clock's whole seconds, unless that clock was set.
func (t *Timeline) secondsUntil(now time.Time) int64 {
	if t.second == 0 {
		return 1
	}
	passed := now.Sub(t.recorded)
	if drift := now.Round(0).Sub(t.recorded) - passed; drift.Abs() > time.Second {
		return max(int64(passed.Round(time.Second)/time.Second), 1)
	}
	return max(secondOf(now)-secondOf(t.recorded), 0)
}

// read takes the vital counters first. If those show an idle port, the rest are due only now and then.
func (t *Timeline) read(now time.Time, second int64) {
	s := t.sampler
	if t.lastComplete == 0 {
		s.pace.begin(now)
		t.findProbes(now)
	}
	for i := range t.probes {
		if p := &t.probes[i]; p.vital {
			p.read(now, &s.pace)
		} else {
			p.due = false
		}
	}
	if t.lastComplete != 0 && s.pace.isIdle(now) && second-t.lastComplete < idleSeconds {
		return
	}
	// A device that has just come may have been listed before it had all its files.
	again := t.lastComplete != 0 && t.listings < 2
	t.lastComplete = second
	for i := range t.probes {
		if p := &t.probes[i]; !p.vital {
			p.read(now, &s.pace)
		}
	}
	if again || s.namesVersion(now) != t.names {
		t.findProbes(now)
	}
}

func (p *probe) read(now time.Time, pace *pace) {
	based := !p.series.ReadAt.IsZero()
	move, err := p.series.Poll(now)
	p.due, p.rise = true, packet.Count{}
	// A counter that went down was reset or has wrapped, and nobody knows how far it had come.
	if err == nil && based && move.After.Value >= move.Before.Value {
		p.rise = packet.Exactly(move.Rise() * p.unit)
	}
	if p.rise.N > 0 && !p.background {
		pace.wake(now)
	}
}

// findProbes lists the sampler's counters. Those that had a probe keep it, with its baseline.
func (t *Timeline) findProbes(now time.Time) {
	found := t.sampler.trackedCounters(now)
	t.names, t.listings = t.sampler.namesVersion(now), t.listings+1
	t.mu.Lock()
	defer t.mu.Unlock()
	t.port = t.sampler.name()
	// Without this, the counters of renamed devices would use up the room.
	t.tracks = slices.DeleteFunc(t.tracks, func(k *track) bool { return k.last != 0 && t.second-k.last >= timelineSeconds })
	before := t.probes
	t.probes = nil
	for _, c := range found {
		k := t.trackOf(c)
		if i := slices.IndexFunc(before, func(p probe) bool { return p.track == k }); i >= 0 {
			t.probes = append(t.probes, before[i])
		} else if k != nil {
			t.probes = append(t.probes, probe{series: &Series{Counter: c.Counter}, track: k, tracked: c})
		}
	}
}

// trackOf returns nil if there is no room for another.
func (t *Timeline) trackOf(c tracked) *track {
	if i := slices.IndexFunc(t.tracks, func(k *track) bool { return k.Of == c.Port && k.Name == c.Name }); i >= 0 {
		return t.tracks[i]
	}
	if len(t.tracks) == maxTracks {
		return nil
	}
	k := &track{TimelineSeries: capfile.TimelineSeries{Of: c.Port, Name: c.Name, Class: c.class, Priority: PriorityOf(c.Name)}}
	t.tracks = append(t.tracks, k)
	return k
}

// Idle reports whether the port has lately had no RDMA traffic and no moving counter of trouble, or is away.
// It belongs to the goroutine that calls Record.
func (t *Timeline) Idle() bool { return t.sampler == nil || t.sampler.pace.isIdle(t.recorded) }

// Snapshot returns what is remembered. Any goroutine may call it.
func (t *Timeline) Snapshot() capfile.Timeline {
	t.mu.Lock()
	defer t.mu.Unlock()
	// The first Record gave only baselines.
	values := make([]packet.Count, min(max(t.second-1, 0), timelineSeconds))
	snapshot := capfile.Timeline{Port: t.port, Seconds: len(values), Series: []capfile.TimelineSeries{}}
	if t.second > 0 {
		snapshot.Start = time.Unix(secondOf(t.recorded)-int64(len(values)), 0).UTC()
	}
	t.link.fill(values, t.second)
	snapshot.LinkDown = capfile.Trimmed(values)
	for _, k := range t.tracks {
		if k.fill(values, t.second) {
			series := k.TimelineSeries
			series.PerSecond = capfile.Trimmed(values)
			snapshot.Series = append(snapshot.Series, series)
		}
	}
	return snapshot
}
