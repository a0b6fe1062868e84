package source

import (
	"math/bits"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/internal/host/qp"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

const (
	// filterRoom holds all that a filter reads of a frame.
	filterRoom = 128
	// oldestFrame is how long a frame may wait to be read.
	oldestFrame = time.Minute
)

// sieve applies in full the filters that the feeds have only loosened. Its zero value passes everything.
type sieve struct {
	// sifted has a bit for each filter that has ever been loosened, as frames of an earlier one may be on their way.
	sifted atomic.Uint32

	mu         sync.Mutex // taken once a batch
	selections [packet.MaxFilters]Selection
	followers  [packet.MaxFilters]*filter.Follower
	interfaces []sifting
	// blindness is nil unless the journal is behind.
	blindness *blindness
}

// sifting is the state of one interface.
type sifting struct {
	rejected [packet.MaxFilters]uint64
	// dropped is the count that rejected frames carried, which goes to the next frame that stays.
	dropped uint32
}

func (s *sieve) isSet() bool { return s.sifted.Load() != 0 }

func (s *sieve) set(selections []Selection, host *qp.Host) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, one := range selections {
		if one.Filter == nil {
			continue
		}
		if (one.Filter.NeedsQPs() || s.followers[i] != nil) && one.Filter != s.selections[i].Filter {
			s.followers[i] = one.Filter.Follow()
			s.followers[i].Add(host.Current(), time.Now().UnixNano())
			s.sifted.Or(1 << i)
		}
		s.selections[i] = one
	}
}

// loosen returns what the feeds must select for the sieve to judge.
func (s *sieve) loosen(i int, one Selection) Selection {
	if one.Filter = one.Filter.Loosened(); s.sifted.Load()>>i&1 != 0 && one.Snap > 0 {
		one.Snap = max(one.Snap, filterRoom)
	}
	return one
}

// learn keeps the changes from piling up while no frames come.
func (s *sieve) learn(host *qp.Host) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.learnLocked(host)
}

func (s *sieve) learnLocked(host *qp.Host) {
	changes := host.Changes()
	if len(changes) == 0 {
		return
	}
	if s.blindness != nil {
		s.blindness.learn(changes)
	}
	for _, follower := range &s.followers {
		if now := time.Now(); follower != nil {
			follower.Add(changes, now.UnixNano())
			follower.Forget(now.Add(-oldestFrame).UnixNano())
		}
	}
}

func (s *sieve) sift(batch *packet.Batch, interfaces []packet.Interface, host *qp.Host, behind bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.interfaces == nil {
		s.interfaces = make([]sifting, len(interfaces))
	}
	if !behind {
		s.blindness = nil
	} else if s.blindness == nil {
		s.blindness = newBlindness(host.Current())
	}
	s.learnLocked(host)
	var p roce.Packet
	kept, sifted := batch.Frames[:0], s.sifted.Load()
	for _, f := range batch.Frames {
		state := &s.interfaces[f.Interface]
		f.Dropped, state.dropped = f.Dropped+state.dropped, 0
		stays := true
		if filters := f.Filters; filters&sifted != 0 && p.ParseWrapped(interfaces[f.Interface].Link, f.Data) {
			if stays = s.judge(&f, &p, state); behind {
				s.blindness.note(batch, &f, &p, f.Filters != filters)
			}
		}
		if stays {
			kept = append(kept, f)
		} else {
			state.dropped = f.Dropped
		}
	}
	batch.Frames = kept
}

// judge cuts a frame to what its filters keep, and reports whether it stays.
func (s *sieve) judge(f *packet.Frame, p *roce.Packet, state *sifting) bool {
	keep := 0
	for rest := f.Filters; rest != 0; rest &= rest - 1 {
		i := bits.TrailingZeros32(rest)
		if follower := s.followers[i]; follower != nil && !follower.Match(p, f.Time) {
			f.Filters &^= 1 << i
			state.rejected[i]++
		} else {
			keep = max(keep, Keep(s.selections[i].Snap, p))
		}
	}
	if f.Filters == 0 {
		return p.IsCM()
	}
	f.Data = f.Data[:min(keep, len(f.Data))]
	return true
}

// correct takes the rejected frames out of the feeds' counts of matches.
func (s *sieve) correct(stats []packet.Stats) []packet.Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range min(len(stats), len(s.interfaces)) {
		for n, rejected := range &s.interfaces[i].rejected {
			stats[i].Matched[n] -= min(rejected, stats[i].Matched[n])
		}
	}
	return stats
}
