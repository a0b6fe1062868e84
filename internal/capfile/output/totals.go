package output

import (
	"slices"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/packet"
)

// Totals are a capture's counts over all its interfaces. Matched is always
// Written plus Dropped. The JSON form is that of --stats-json.
type Totals struct {
	// Source is the interfaces' sources, each once, joined by commas.
	Source  string       `json:"source"`
	Seen    uint64       `json:"seen"`
	RoCE    uint64       `json:"roce"`
	Matched uint64       `json:"matched"`
	Written uint64       `json:"written"`
	Dropped uint64       `json:"dropped"`
	Missed  packet.Count `json:"missed"`
	// Context counts the CM messages written although they did not match.
	Context uint64 `json:"context"`
	// ContextDropped counts the unmatched CM messages for which the source had no room.
	ContextDropped uint64 `json:"context_dropped"`
	// Gaps counts the stretches of time in which frames may have been lost.
	Gaps uint64 `json:"gaps"`
	// ContextEvicted counts the handshakes forgotten for want of room.
	ContextEvicted uint64 `json:"context_evicted"`
}

// account counts what the frames of one interface have told so far.
type account struct {
	// taken counts the matched frames handed to the output, and dropped those that the source lost.
	taken, dropped uint64
	inGaps         capfile.GapLoss
}

func (s *sink) Progress() Totals { return s.totals(s.counts(nil)) }

func (s *sink) Close(stats []packet.Stats) (Totals, error) {
	counts := s.counts(stats)
	if _, isSeries := s.out.(Series); isSeries { // Its files have counted the frames that gaps told of, also at the limit.
		for i, a := range s.accounts {
			counts[i].Matched = max(counts[i].Matched, a.taken+a.dropped+a.inGaps.Dropped)
		}
	}
	return s.close(counts)
}

func (s *sink) CloseStretch(knowsMissed bool) (Totals, error) {
	counts := s.counts(nil)
	for i, a := range s.accounts {
		counts[i].Matched += a.inGaps.Dropped
		if knowsMissed {
			counts[i].Missed = packet.Exactly(a.inGaps.Missed)
		}
	}
	return s.close(counts)
}

func (s *sink) close(counts []capfile.Counts) (Totals, error) {
	err := s.out.Close(time.Now(), counts)
	return s.totals(counts), err
}

func (s *sink) counts(stats []packet.Stats) []capfile.Counts {
	counts := make([]capfile.Counts, len(s.accounts))
	for i, a := range s.accounts {
		c := &counts[i]
		c.Matched = a.taken + a.dropped
		if i < len(stats) {
			st := &stats[i]
			c.Seen, c.RoCE, c.Missed = packet.Exactly(st.Seen), packet.Exactly(st.RoCE), st.Missed
			if s.context != nil || s.series != nil {
				c.ContextDropped = st.ContextDropped
			}
			// Only the source knows of loss after the last frame, and of frames
			// never read. Past the limit, none of that is matched.
			if !s.Full() {
				c.Matched = max(c.Matched, st.Matched[0], a.taken+st.Dropped[0])
			}
		}
		if s.context != nil {
			c.ContextEvicted = s.context.memory.Evicted()
		} else if s.series != nil {
			c.ContextEvicted = s.series.Evicted()
		}
	}
	return counts
}

func (s *sink) totals(counts []capfile.Counts) Totals {
	t := Totals{Missed: packet.Exactly(0), Gaps: s.gaps}
	var sources []string
	for i, c := range counts {
		t.Seen += c.Seen.N
		t.RoCE += c.RoCE.N
		t.Matched += c.Matched
		t.Missed = t.Missed.Plus(c.Missed)
		t.ContextDropped += c.ContextDropped
		t.ContextEvicted = c.ContextEvicted
		if source := s.interfaces[i].Source; !slices.Contains(sources, source) {
			sources = append(sources, source)
		}
	}
	t.Source = strings.Join(sources, ",")
	t.Written, t.Context = s.out.Written()
	t.Dropped = t.Matched - t.Written
	return t
}
