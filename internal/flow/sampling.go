package flow

import (
	"math"
	"slices"
)

// sampling tells a stream that holds only one frame in so many, as a sampled mirror gives, from one with gaps.
type sampling struct {
	// requests counts the new ones, skips those that left a hole which stayed, and lacking the PSNs in those holes.
	requests, skips, lacking int64
}

func (s *sampling) skip(psns int32) { s.skips, s.lacking = s.skips+1, s.lacking+int64(psns) }

func (s *sampling) fill(psns int32) { s.skips, s.lacking = s.skips-1, s.lacking-int64(psns) }

// Sampled returns N if the stream seems to hold only one request in N, and otherwise 0.
func (t *Tracker) Sampled() uint64 {
	const fewestSkips = 8
	s := &t.sampling
	if s.skips < fewestSkips || 3*s.skips < s.requests || 2*s.lacking < s.requests {
		return 0
	}
	return uint64(math.Round(float64(s.requests+s.lacking) / float64(s.requests)))
}

// isSample reports whether a request that is far ahead of a flow's others may be the next sample of it.
func (t *Tracker) isSample(f *Flow, fr *Frame, port uint16) bool {
	// No QP sends more than a frame in two nanoseconds.
	ahead := int64(Distance(Wire(f.next), fr.PSN))
	return port == f.port && ahead > 0 && 2*ahead < fr.Time-f.last.time() &&
		(t.Sampled() != 0 || !f.is(consecutive) && (!f.is(heard) || !opensMessage(fr.Opcode)) && t.Episode(f) == nil)
}

// nearestSample returns the flow whose PSNs had come nearest to that of an answer at its time, if any was near.
// In a sample, the request that an answer names is hardly ever there.
func (t *Tracker) nearestSample(requesters []*Flow, ans *Frame) *Flow {
	if len(requesters) == 0 {
		return nil
	}
	step := func(f *Flow) float64 { return float64(f.next-f.firstPSN) / float64(max(f.frames, 2)-1) }
	apart := func(f *Flow) float64 {
		first, last := f.first.time(), f.last.time()
		progress := min(max(float64(ans.Time-first)/float64(max(last-first, 1)), 0), 1)
		return math.Abs(float64(Distance(Wire(f.firstPSN+int32(progress*float64(f.next-f.firstPSN))), ans.PSN)))
	}
	best := slices.MinFunc(requesters, func(x, y *Flow) int { return int(apart(x) - apart(y)) })
	if apart(best) > max(float64(best.next-best.firstPSN)/2, 16*max(step(best), float64(t.Sampled()))) {
		return nil
	}
	return best
}
