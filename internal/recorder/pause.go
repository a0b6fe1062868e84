package recorder

import (
	"bytes"
	"maps"
	"slices"
	"sort"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/packet"
)

const (
	// pauseShare is the part of a recorder's memory that pause frames may take from the heap, on top of it.
	pauseShare = 32
	// A run has up to runLength frames, and up to runShapes different ones.
	runLength, runShapes = 256, 16
	// maxPauseBytes holds a pause frame inside any of a mirror's wrappers.
	maxPauseBytes = 192
	// stormEnd is the time without a pause frame after which the next one begins a storm.
	stormEnd = int64(time.Second)
	// pauseBatch is how many pause frames a snapshot delivers at a time.
	pauseBatch = 4096
)

// pauseStore keeps pause frames apart from the ring, so that neither can crowd out the other. When it is full the oldest
// go, but not those that began a storm.
type pauseStore struct {
	limit int
	// newest is the time of the last frame.
	newest int64
	// size is what all runs take, and openingSize what those that began a storm take.
	size, openingSize int
	// count numbers the frames.
	count atomic.Uint64
	// lost counts the frames that have gone, by their second.
	lost map[int64]uint64

	// mu guards changes to runs, and a reader's look at them.
	mu   sync.Mutex
	runs []*pauseRun
}

// pauseRun is frames that came in a row. It is only ever appended to. A storm repeats a few frames, whose bytes are kept once.
type pauseRun struct {
	first  uint64
	frames []pauseFrame
	shapes []packet.Frame
	size   int
	opens  bool
}

type pauseFrame struct {
	time    int64
	dropped uint32
	shape   uint8
}

// AddPause copies a pause frame in. Snapshots deliver it as if it had matched.
func (r *Recorder) AddPause(f *packet.Frame) {
	if f.Dropped != 0 {
		r.noteDrops(f)
	}
	r.pauses.add(f)
}

func (s *pauseStore) add(f *packet.Frame) {
	s.mu.Lock()
	defer s.mu.Unlock()
	data, opens := f.Data[:min(len(f.Data), maxPauseBytes)], s.count.Load() == 0 || f.Time-s.newest >= stormEnd
	var run *pauseRun
	shape := -1
	if !opens {
		run = s.runs[len(s.runs)-1]
		shape = slices.IndexFunc(run.shapes, func(known packet.Frame) bool {
			return known.Interface == f.Interface && known.Direction == f.Direction && known.Length == f.Length && bytes.Equal(known.Data, data)
		})
	}
	grown := 0
	if opens || len(run.frames) == runLength || shape < 0 && len(run.shapes) == runShapes {
		run, shape, grown = &pauseRun{first: s.count.Load(), opens: opens}, -1, int(unsafe.Sizeof(*run))
		s.runs = append(s.runs, run)
	}
	if shape < 0 {
		shape, grown = len(run.shapes), grown+int(unsafe.Sizeof(*f))+len(data)
		run.shapes = append(run.shapes, packet.Frame{Data: bytes.Clone(data), Length: f.Length, Filters: 1, Interface: f.Interface, Direction: f.Direction})
	}
	run.frames, grown = append(run.frames, pauseFrame{f.Time, f.Dropped, uint8(shape)}), grown+int(unsafe.Sizeof(pauseFrame{}))
	s.newest = f.Time
	s.count.Add(1)
	s.resize(run, grown)
	for s.size > s.limit && len(s.runs) > 1 {
		s.evict()
	}
}

func (s *pauseStore) resize(run *pauseRun, by int) {
	if run.size, s.size = run.size+by, s.size+by; run.opens {
		s.openingSize += by
	}
}

// evict drops the oldest run. Those that began a storm stay while they take at most a quarter of the room.
func (s *pauseStore) evict() {
	i := 0
	for s.openingSize <= s.limit/4 && i < len(s.runs)-2 && s.runs[i].opens {
		i++
	}
	run := s.runs[i]
	copy(s.runs[1:], s.runs[:i])
	s.runs[0], s.runs = nil, s.runs[1:]
	s.resize(run, -run.size)
	if s.lost == nil {
		s.lost = map[int64]uint64{}
	}
	for _, f := range run.frames {
		s.lost[f.time/int64(time.Second)]++
	}
	if now := s.newest / int64(time.Second); len(s.lost) > 2*capfile.MaxTimelineSeconds {
		maps.DeleteFunc(s.lost, func(second int64, _ uint64) bool { return second > now || second < now-capfile.MaxTimelineSeconds })
	}
}

// from returns the number of the frame with which a snapshot begins: the first that is kept of the storm that was going on at
// a time, or else of the next.
func (s *pauseStore) from(at int64) uint64 {
	first, whole := s.count.Load(), true
	for _, run := range slices.Backward(s.runs) {
		if whole && run.frames[len(run.frames)-1].time < at-stormEnd {
			break
		}
		first, whole = run.first, run.opens
	}
	return first
}

// find returns the index of the run that has a frame, or else of the next.
func (s *pauseStore) find(number uint64) int {
	return sort.Search(len(s.runs), func(i int) bool { return s.runs[i].first+uint64(len(s.runs[i].frames)) > number })
}

// pauseCursor reads the frames of a pauseStore.
type pauseCursor struct {
	next uint64
	// run is a copy of the one that has next, as far as it had come.
	run pauseRun
}

// peek returns the next frame that is still kept, if its number is below end.
func (c *pauseCursor) peek(s *pauseStore, end uint64) (packet.Frame, bool) {
	if c.next < end && c.next-c.run.first >= uint64(len(c.run.frames)) {
		s.mu.Lock()
		c.run = *s.runs[s.find(c.next)] // The last run is never evicted.
		s.mu.Unlock()
		c.next = max(c.next, c.run.first)
	}
	if c.next >= end {
		return packet.Frame{}, false
	}
	kept := c.run.frames[c.next-c.run.first]
	f := c.run.shapes[kept.shape]
	f.Time, f.Dropped = kept.time, kept.dropped
	return f, true
}

// mergePauses moves the waiting frames to the batch, with the pause frames that come before them. With caughtUp no other
// frame can come before a pause frame whose number is below end, so those follow.
func (s *Snapshot) mergePauses(batch *packet.Batch, end uint64, caughtUp bool) {
	for len(batch.Frames) < pauseBatch {
		pause, ok := s.pauses.peek(&s.r.pauses, min(end, s.endPauses.Load()))
		switch {
		case !ok:
			batch.Frames, s.waiting = append(batch.Frames, s.waiting...), nil
			return
		case (len(s.waiting) == 0 && caughtUp || len(s.waiting) > 0 && pause.Time < s.waiting[0].Time):
			if pause.Time < s.from {
				pause.Dropped = 0 // Those were lost outside the span.
			}
			batch.Frames = append(batch.Frames, pause)
			s.pauses.next++
		case len(s.waiting) > 0:
			batch.Frames, s.waiting = append(batch.Frames, s.waiting[0]), s.waiting[1:]
		default:
			return
		}
	}
}

// addLostPauses gives a timeline the count of the pause frames that there was no room for, if there were any.
func addLostPauses(t *capfile.Timeline, lost map[int64]uint64) {
	values := make([]packet.Count, t.Seconds)
	for i := range values {
		values[i] = packet.Exactly(lost[t.Start.Unix()+int64(i)])
	}
	if series := capfile.Trimmed(values); len(series.Values) > 0 {
		t.Series = append(t.Series, capfile.TimelineSeries{Of: t.Port, Name: capfile.PausesNotKept, Class: "recorder", PerSecond: series})
	}
}
