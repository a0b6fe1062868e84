package loader

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/roce"
)

// These types mirror those of the same names in bpf/src/match.h and table.h.
type (
	testSet   [filter.MaxTests / 64]uint64
	tablePage [pageSlots]uint32
	prefix    struct {
		Bits uint32
		GID  [16]byte
	}
	gidSets struct{ AsSrc, AsDst uint32 }
	branch  struct{ Next, Grant uint32 }
	step    struct {
		Test    testSet
		No, Yes branch
	}
	roots struct{ ListedQPNs, QPN, Opcode, Syndrome, TrafficClass, Version, VLAN, PKey, CM, PSN uint32 }
	plan  struct {
		Roots                       roots
		TestsSrcGID, TestsDstGID    uint32
		ListedFlows, TestsDatagrams uint32
		StepCount                   uint32
		Always, Pauses              uint32
	}
)

const (
	pageBits  = 6
	pageSlots = 1 << pageBits
)

func setOf(test int) testSet {
	var set testSet
	set.toggle(test)
	return set
}

func (s *testSet) toggle(test int) { s[test/64] ^= 1 << (test % 64) }

func (s *testSet) add(other testSet) {
	for i := range s {
		s[i] |= other[i]
	}
}

// interned is a list without repeats whose entry 0 is the zero value.
type interned[T comparable] struct {
	list    []T
	indexes map[T]uint32
}

func newInterned[T comparable]() interned[T] {
	var zero T
	return interned[T]{list: []T{zero}, indexes: map[T]uint32{zero: 0}}
}

func (n *interned[T]) index(value T) uint32 {
	index, ok := n.indexes[value]
	if !ok {
		index = uint32(len(n.list))
		n.indexes[value] = index
		n.list = append(n.list, value)
	}
	return index
}

// tables is a filter program in the form that the BPF code reads.
type tables struct {
	plan     plan
	sets     interned[testSet]
	pages    interned[tablePage]
	prefixes map[netip.Prefix]gidSets
	steps    []step
	locals   map[roce.GID]localGID
	flows    map[flowKey]uint32
}

// buildTables needs no table for LIDs or pfc, which hold for no RoCE frame on Ethernet.
func buildTables(program *filter.Program) (*tables, error) {
	t := &tables{sets: newInterned[testSet](), pages: newInterned[tablePage]()}
	root := func(field filter.Field, bits int) uint32 {
		return t.addField(t.segments(program.Tests, field), bits, 0)
	}
	qpns := t.segments(program.Tests, filter.FieldQPN)
	t.plan = plan{
		Roots: roots{
			ListedQPNs:   t.addQPNBitmap(qpns),
			QPN:          t.addField(qpns, 12, 2),
			Opcode:       root(filter.FieldOpcode, 8),
			Syndrome:     root(filter.FieldSyndrome, 8),
			TrafficClass: root(filter.FieldTrafficClass, 8),
			Version:      root(filter.FieldVersion, pageBits),
			VLAN:         root(filter.FieldVLAN, 12),
			PKey:         root(filter.FieldPKey, 16),
			CM:           root(filter.FieldCM, pageBits),
			PSN:          t.addField(t.segments(program.Tests, filter.FieldPSN), 12, 2),
		},
		StepCount: uint32(len(program.Steps)),
		Always:    program.Always,
		Pauses:    program.Pauses,
	}
	t.addPrefixes(program.Tests)
	for _, s := range program.Steps {
		t.steps = append(t.steps, step{
			Test: setOf(s.Test),
			No:   branch{uint32(s.No.Next), s.No.Grant},
			Yes:  branch{uint32(s.Yes.Next), s.Yes.Grant},
		})
	}
	return t, t.addFlows(program.Tests)
}

// A segment is the values from first up to the next segment, which all satisfy the same tests.
type segment struct{ first, set uint32 }

// segments returns nil if no test reads the field.
func (t *tables) segments(tests []filter.Test, field filter.Field) []segment {
	type edge struct {
		at   uint32
		test int
	}
	var edges []edge
	for i, test := range tests {
		if test.Field != field {
			continue
		}
		for _, r := range test.Ranges {
			edges = append(edges, edge{r.First, i}, edge{r.Last + 1, i})
		}
	}
	if len(edges) == 0 {
		return nil
	}
	slices.SortFunc(edges, func(a, b edge) int { return cmp.Compare(a.at, b.at) })

	var segments []segment
	if edges[0].at != 0 {
		segments = append(segments, segment{})
	}
	var inside testSet
	for i, e := range edges {
		inside.toggle(e.test)
		if i+1 == len(edges) || edges[i+1].at != e.at {
			segments = append(segments, segment{e.at, t.sets.index(inside)})
		}
	}
	return segments
}

// addField lays the segments out as pages, and returns the first root page. A
// value has directBits that index the root pages, then pageBits for each level.
func (t *tables) addField(segments []segment, directBits, levels int) uint32 {
	if segments == nil {
		return 0
	}
	cursor := &pageBuilder{pages: &t.pages, segments: segments, uniform: map[uniformKey]uint32{}}
	rootPages := make([]tablePage, 1<<directBits/pageSlots)
	for i := range rootPages {
		rootPages[i] = cursor.page(uint32(i)<<(pageBits*(levels+1)), levels)
	}
	return t.addAdjacent(rootPages)
}

// addQPNBitmap marks the QPNs that satisfy any test, and returns the first page.
func (t *tables) addQPNBitmap(segments []segment) uint32 {
	if segments == nil {
		return 0
	}
	listed := newBitmap(1 << 24)
	// Every range ends, so the last segment satisfies nothing.
	for i, s := range segments[:len(segments)-1] {
		for qpn := s.first; s.set != 0 && qpn < segments[i+1].first; qpn++ {
			listed.set(qpn)
		}
	}
	return t.addAdjacent(listed)
}

type bitmap []tablePage

const slotBits = 32

func newBitmap(bits int) bitmap { return make(bitmap, bits/slotBits/pageSlots) }

func (b bitmap) set(bit uint32) {
	slot := bit / slotBits
	b[slot/pageSlots][slot%pageSlots] |= 1 << (bit % slotBits)
}

// addAdjacent is for pages that are indexed by arithmetic, and so cannot be shared.
func (t *tables) addAdjacent(pages []tablePage) uint32 {
	first := uint32(len(t.pages.list))
	t.pages.list = append(t.pages.list, pages...)
	return first
}

type uniformKey struct {
	set    uint32
	levels int
}

// pageBuilder walks a field's values once, in rising order.
type pageBuilder struct {
	pages    *interned[tablePage]
	segments []segment
	uniform  map[uniformKey]uint32
}

func (b *pageBuilder) page(first uint32, levelsBelow int) tablePage {
	var page tablePage
	for i := range page {
		page[i] = b.slot(first+uint32(i)<<(pageBits*levelsBelow), levelsBelow)
	}
	return page
}

// slot returns a set's index at the last level, and a page's above it.
func (b *pageBuilder) slot(first uint32, levels int) uint32 {
	for len(b.segments) > 1 && b.segments[1].first <= first {
		b.segments = b.segments[1:]
	}
	if levels == 0 {
		return b.segments[0].set
	}
	if len(b.segments) > 1 && b.segments[1].first < first+1<<(pageBits*levels) {
		return b.pages.index(b.page(first, levels-1))
	}
	key := uniformKey{b.segments[0].set, levels}
	index, ok := b.uniform[key]
	if !ok {
		index = b.pages.index(b.page(first, levels-1))
		b.uniform[key] = index
	}
	return index
}

// addPrefixes gives each prefix the tests of all that contain it too, since
// the kernel's trie returns only the longest match.
func (t *tables) addPrefixes(tests []filter.Test) {
	type roles struct{ src, dst testSet }
	own := map[netip.Prefix]roles{}
	var lengths [129]bool
	for i, test := range tests {
		for _, p := range test.Prefixes {
			r := own[p]
			if test.Field != filter.FieldDstGID {
				r.src.add(setOf(i))
				t.plan.TestsSrcGID = 1
			}
			if test.Field != filter.FieldSrcGID {
				r.dst.add(setOf(i))
				t.plan.TestsDstGID = 1
			}
			own[p] = r
			lengths[p.Bits()] = true
		}
	}
	t.prefixes = make(map[netip.Prefix]gidSets, len(own))
	for p, r := range own {
		for bits, used := range lengths[:p.Bits()] {
			if used {
				outer := own[netip.PrefixFrom(p.Addr(), bits).Masked()]
				r.src.add(outer.src)
				r.dst.add(outer.dst)
			}
		}
		t.prefixes[p] = gidSets{t.sets.index(r.src), t.sets.index(r.dst)}
	}
}
