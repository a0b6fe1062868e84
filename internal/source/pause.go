package source

import (
	"slices"
	"time"

	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// These are also in bpf/src/pause.h. A pause is renewed more often than the window on any link that carries RoCE, or else
// less often than the budget allows, so a storm still shows as one.
const (
	pauseWindow    = int64(time.Millisecond)
	pausesInWindow = 4
)

// pauseBudget thins the pause frames that are only evidence, so that a storm cannot crowd out RoCE.
type pauseBudget struct {
	windowStart int64
	taken       int
}

// affords lets one more frame resume once a window is full, so that thinning does not lengthen a pause.
func (b *pauseBudget) affords(pause *roce.Pause, at int64) bool {
	if uint64(at-b.windowStart) >= uint64(pauseWindow) {
		*b = pauseBudget{windowStart: at}
	}
	if b.taken > pausesInWindow || b.taken == pausesInWindow && !pause.Resumes() {
		return false
	}
	b.taken++
	return true
}

// takesPause reports whether a frame that is not RoCE is a pause frame that goes on, and sets its Filters.
func (m *matcher) takesPause(f *packet.Frame) bool {
	if !slices.ContainsFunc(m.selections, func(s Selection) bool { return s.Pauses || s.Filter.MatchesPauses() }) {
		return false
	}
	pause, ok := roce.ParsePause(m.links[f.Interface], f.Data)
	if !ok {
		return false
	}
	f.Filters = 0
	for n := range m.selections {
		if m.selections[n].Filter.MatchesPauses() {
			f.Filters |= 1 << n
			m.stats[f.Interface].Matched[n]++
		}
	}
	if f.Filters == 0 {
		return m.budgets[f.Interface].affords(&pause, f.Time)
	}
	m.stats[f.Interface].Pauses++
	return true
}

// filterLimits tells of the tests that the request's links cannot satisfy, or may not.
func filterLimits(request *Request, interfaces []packet.Interface) (lines []string) {
	has := func(link packet.LinkType) bool {
		return slices.ContainsFunc(interfaces, func(i packet.Interface) bool { return i.Link == link })
	}
	reads := func(fields ...filter.Field) bool {
		return slices.ContainsFunc(request.Selections, func(s Selection) bool { return s.Filter.Reads(fields...) })
	}
	if !has(packet.LinkERF) && reads(filter.FieldLID, filter.FieldSrcLID, filter.FieldDstLID) {
		lines = append(lines, "lid holds for no frame here, as only InfiniBand has LIDs: on Ethernet, use gid")
	}
	switch {
	case !slices.ContainsFunc(request.Selections, func(s Selection) bool { return s.Filter.MatchesPauses() }):
	case !has(packet.LinkEthernet):
		lines = append(lines, "pfc holds for no frame here, as InfiniBand has no pause frames: see the counter port_xmit_wait")
	default:
		lines = append(lines, "most NICs consume pause frames and many switches do not mirror them, so finding none proves nothing: 'ethtool -S' counts them")
	}
	return lines
}
