package counters

import (
	"slices"
	"sync"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
)

// Move is a counter's change from one reading to the next. The zero Move is no change.
type Move struct {
	Port, Name    string
	Before, After capfile.Sample
}

// Rise is how far the counter went up. One that went down was reset or has wrapped, and only has a new baseline.
func (m Move) Rise() uint64 { return m.After.Value - min(m.Before.Value, m.After.Value) }

// Series follows one counter from reading to reading.
type Series struct {
	Counter
	// Keep is how long moves stay in the history. With 0 there is no history.
	Keep time.Duration
	// ReadAt is the time of the last reading. It is zero until there is a baseline.
	ReadAt time.Time
	value  uint64

	mu      sync.Mutex // guards the history, and is never held while reading
	history history
}

// Poll reads the counter. The first reading is a baseline, and no move.
func (s *Series) Poll(now time.Time) (move Move, err error) {
	value, err := s.Read(now)
	if err != nil {
		return move, err
	}
	if value != s.value && !s.ReadAt.IsZero() {
		move = Move{s.Port, s.Name, capfile.Sample{Time: s.ReadAt.UnixNano(), Value: s.value}, capfile.Sample{Time: now.UnixNano(), Value: value}}
		if s.Keep > 0 {
			s.mu.Lock()
			s.history.add(move.Before, move.After, s.Keep)
			s.mu.Unlock()
		}
	}
	s.value, s.ReadAt = value, now
	return move, nil
}

// History returns the readings around each move since from, or nil if there was none. Any goroutine may call it.
func (s *Series) History(from time.Time) []capfile.Sample {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.history.since(from.UnixNano())
}

// maxSamples bounds a history. Past it, the older half is thinned.
const maxSamples = 512

// history has the readings on either side of each of a counter's moves.
type history []capfile.Sample

func (h *history) add(before, after capfile.Sample, keep time.Duration) {
	samples := *h
	if len(samples) == 0 || samples[len(samples)-1] != before {
		samples = append(samples, before)
	}
	samples = append(samples, after)
	samples = slices.Delete(samples, 0, max(samples.first(after.Time-int64(keep))-1, 0))
	if len(samples) > maxSamples {
		for i := range maxSamples / 4 {
			samples[i] = samples[2*i]
		}
		samples = slices.Delete(samples, maxSamples/4, maxSamples/2)
	}
	*h = samples
}

// first returns the index of the first sample at or after a time, or -1.
func (h *history) first(from int64) int {
	return slices.IndexFunc(*h, func(s capfile.Sample) bool { return s.Time >= from })
}

func (h *history) since(from int64) []capfile.Sample {
	samples, i := *h, h.first(from)
	if i < 0 {
		return nil
	}
	if i > 0 && samples[i-1].Value != samples[i].Value {
		i--
	}
	return slices.Clone(samples[i:])
}
