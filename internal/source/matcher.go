package source

import (
	"slices"
	"sync"

	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// matcher does in Go what the BPF programs do in the kernel, for the sources
// that deliver every frame: filter, cut and count.
type matcher struct {
	links []packet.LinkType
	// packets has one for each frame that the last batch kept. That of a pause frame has no Version.
	packets []roce.Packet

	mu         sync.Mutex // taken once a batch
	selections []Selection
	stats      []packet.Stats
	budgets    []pauseBudget
}

func newMatcher(interfaces []packet.Interface, selections []Selection) *matcher {
	m := &matcher{selections: selections, stats: make([]packet.Stats, len(interfaces)), budgets: make([]pauseBudget, len(interfaces))}
	for _, i := range interfaces {
		m.links = append(m.links, i.Link)
	}
	return m
}

func (m *matcher) replace(selections []Selection) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.selections = selections
}

// apply leaves in the batch only the frames that match, CM messages, and the pause frames that are evidence.
func (m *matcher) apply(batch *packet.Batch) {
	m.mu.Lock()
	defer m.mu.Unlock()
	packets, kept := slices.Grow(m.packets[:0], len(batch.Frames))[:len(batch.Frames)], 0
	for i := range batch.Frames {
		f, p := &batch.Frames[i], &packets[kept]
		stats := &m.stats[f.Interface]
		stats.Seen++
		if !p.ParseWrapped(m.links[f.Interface], f.Data) {
			if m.takesPause(f) {
				batch.Frames[kept], p.Version = *f, 0
				kept++
			}
			continue
		}
		stats.RoCE++
		keep := 0
		f.Filters = 0
		for n := range m.selections {
			if s := &m.selections[n]; s.Filter.Match(p) {
				f.Filters |= 1 << n
				stats.Matched[n]++
				keep = max(keep, Keep(s.Snap, p))
			}
		}
		if f.Filters == 0 && !p.IsCM() {
			continue
		}
		if f.Filters != 0 && keep < len(f.Data) {
			f.Data = f.Data[:keep]
		}
		if kept != i {
			batch.Frames[kept] = *f
		}
		kept++
	}
	batch.Frames, m.packets = batch.Frames[:kept], packets[:kept]
}

// Keep returns how many bytes of a frame a snap length keeps, at most. It
// counts from the start of the inner frame.
func Keep(snap packet.Snap, p *roce.Packet) int {
	switch {
	case snap == packet.SnapFull || p.IsCM():
		return packet.MaxLength
	case snap == packet.SnapHeaders:
		return p.HeaderEnd()
	default:
		wrapper, _ := p.Wrapper()
		return wrapper.Offset + int(snap)
	}
}

// complete returns the matcher's counts, with what only the source knows.
func (m *matcher) complete(source []packet.Stats) []packet.Stats {
	m.mu.Lock()
	defer m.mu.Unlock()
	stats := slices.Clone(m.stats)
	for i := range source {
		stats[i].Missed = source[i].Missed
	}
	return stats
}

// packets returns what the matcher made of the last batch, unless a later step may have moved or removed frames.
func (l *Live) packets() []roce.Packet {
	if m := l.feeds[0].matcher; m != nil && l.merger == nil && l.stripper == nil && !l.binder.sieve.isSet() {
		return m.packets
	}
	return nil
}
