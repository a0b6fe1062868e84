package conn

import (
	"cmp"
	"math"
	"slices"

	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/roce"
)

const (
	// A flow's detail is how many points and marks it keeps. The first flows and the first in trouble get fullDetail.
	plainDetail, fullDetail = 16, 512
	totalBins               = 512
)

// series is what a flow keeps if it earns it: its plots, its histograms and the frames of rare events.
type series struct {
	allowance  *int
	detail     int
	points     pointSeries
	marks      []Mark
	throughput bins

	ackLatency, readLatency, retryInterval flow.Histogram
	notes                                  *Notes
	// latencies is nil unless the flow has full detail.
	latencies *LatencyPlot
}

// Notes are the frames of a flow's rare events.
type Notes struct {
	Corrupt, Marked, CNPs, AfterHoles flow.Frames
	// CorruptPSN and MissingPSN are the first of their kind, or nil.
	CorruptPSN, MissingPSN *uint32
	// Holes are when an unreliable flow skipped PSNs.
	Holes      []Span
	Congestion Congestion
}

// allowances are how many more flows may have a series for each reason, and full detail as early or troubled ones.
type allowances struct{ timed, noted, troubled, fullEarly, fullTroubled int }

// seriesOf returns the series of a flow. One that has none gets it if the allowance has room, and otherwise the result is nil.
func (a *Analyzer) seriesOf(id flow.ID, allowance *int) *series {
	c := &a.counts[id]
	if c.series != 0 || id == 0 || allowance == nil || *allowance == 0 || len(a.series)-len(a.freeSeries) > math.MaxUint16 {
		return a.series[c.series]
	}
	*allowance--
	s := &series{allowance: allowance, detail: plainDetail}
	if a.spare.fullEarly > 0 {
		a.spare.fullEarly--
		s.detail = fullDetail
	}
	if n := len(a.freeSeries); n != 0 {
		c.series, a.freeSeries = a.freeSeries[n-1], a.freeSeries[:n-1]
		a.series[c.series] = s
	} else {
		c.series, a.series = uint16(len(a.series)), append(a.series, s)
	}
	return s
}

func (a *Analyzer) freeSeriesOf(id flow.ID) {
	if index := a.counts[id].series; index != 0 {
		*a.series[index].allowance++
		a.series[index], a.freeSeries = nil, append(a.freeSeries, index)
	}
}

// notes returns where to note a flow's rare events. Without room, they are noted in vain.
func (a *Analyzer) notes(id flow.ID) *Notes {
	s := a.seriesOf(id, &a.spare.noted)
	if s == nil {
		a.unnoted = Notes{}
		return &a.unnoted
	}
	if s.notes == nil {
		s.notes = new(Notes)
	}
	return s.notes
}

// plot adds a frame to its flow's series.
func (a *Analyzer) plot(step *flow.Step, p *roce.Packet, length uint32, corrupt bool) {
	var allowance *int
	if step.Flow.Timed() {
		allowance = &a.spare.timed
	}
	if s := a.seriesOf(step.ID, allowance); s != nil {
		s.throughput.add(step.Time, uint64(length), s.detail/4)
		if step.Role == flow.Request && (!corrupt || step.Fresh) {
			s.points.add(s.point(step.PSN, step.Moment), s.detail)
		}
	}
	if corrupt {
		n := a.notes(step.ID)
		if n.Corrupt.Add(step.Frame.Frame); n.CorruptPSN == nil {
			n.CorruptPSN = new(step.PSN)
		}
	}
	if step.Role == flow.CNP {
		a.notes(step.ID).CNPs.Add(step.Frame.Frame)
		if s := a.seriesOf(a.tracker.ID(a.tracker.Peer(step.Flow)), nil); s != nil && len(s.marks) < s.detail/4 {
			s.mark(MarkCNP, flow.Wire(s.points.last.PSN), step.Moment) // Room is left for what matters more.
		}
	} else if p.CE() {
		a.notes(step.ID).Marked.Add(step.Frame.Frame)
	}
	if step.Skips {
		a.noteHole(step)
	}
}

func (a *Analyzer) noteHole(step *flow.Step) {
	const mostHoles = 64
	n := a.notes(step.ID)
	n.AfterHoles.Add(step.Frame.Frame)
	switch now := a.tracker.WallTime(step.Time); {
	case step.Flow.Reliable():
	case len(n.Holes) < mostHoles:
		n.Holes = append(n.Holes, Span{a.tracker.WallTime(step.Before), now})
	default:
		n.Holes[mostHoles-1].To = now
	}
}

func (s *series) point(psn uint32, at flow.Moment) Point {
	if s.points.count == 0 {
		s.points.last.PSN = int64(psn)
	}
	return Point{at.Time, flow.Extend(s.points.last.PSN, psn), at.Frame}
}

// markTrouble marks a retry or a NAK on a flow's plot, and returns its series or nil.
func (a *Analyzer) markTrouble(f *flow.Flow, kind MarkKind, psn uint32, at flow.Moment) *series {
	s := a.seriesOf(a.tracker.ID(f), &a.spare.troubled)
	if s == nil {
		return nil
	}
	if s.detail < fullDetail && a.spare.fullTroubled > 0 {
		a.spare.fullTroubled--
		s.detail = fullDetail
	}
	s.mark(kind, psn, at)
	return s
}

func (s *series) mark(kind MarkKind, psn uint32, at flow.Moment) {
	if limit := s.detail / 2; len(s.marks) >= limit {
		// The first half stays, and the rest follows the end, where a flow fails.
		s.marks = slices.Delete(s.marks, limit/2, limit*3/4)
	}
	s.marks = append(s.marks, Mark{s.point(psn, at), kind})
}

// plotted returns the sample of a flow's requests, with those of its history around the last mark put back.
func (a *Analyzer) plotted(f *flow.Flow, s *series) []Point {
	points := s.points.points()
	if s.points.shift == 0 || len(s.marks) == 0 {
		return points
	}
	const around = 16
	last := s.marks[len(s.marks)-1].PSN
	for _, sent := range a.tracker.History(f) {
		if p := s.point(sent.PSN(), sent.Moment); p.PSN >= last-around && p.PSN <= last+around {
			points = append(points, p)
		}
	}
	slices.SortFunc(points, func(a, b Point) int { return cmp.Compare(a.Frame, b.Frame) })
	return slices.Compact(points)
}

// pointSeries keeps every 2^shift-th point, and the last.
type pointSeries struct {
	kept  []Point
	last  Point
	count uint64
	shift uint8
}

func (s *pointSeries) add(p Point, limit int) {
	s.last = p
	s.count++
	if (s.count-1)&(1<<s.shift-1) != 0 {
		return
	}
	if len(s.kept) >= limit {
		for i := range len(s.kept) / 2 {
			s.kept[i] = s.kept[2*i]
		}
		s.kept = s.kept[:len(s.kept)/2]
		s.shift++
	}
	s.kept = append(s.kept, p)
}

func (s *pointSeries) points() []Point {
	if len(s.kept) != 0 && s.kept[len(s.kept)-1] != s.last {
		return append(s.kept, s.last)
	}
	return s.kept
}

// bins sums bytes over stretches of time that double whenever there would be too many.
type bins struct {
	start int64
	shift uint8
	bytes []uint64
}

func (b *bins) add(t int64, n uint64, limit int) {
	if i := uint64(t-b.start) >> (b.shift & 63); i < uint64(len(b.bytes)) {
		b.bytes[i] += n
	} else {
		b.extend(t, n, limit)
	}
}

func (b *bins) extend(t int64, n uint64, limit int) {
	if b.bytes == nil {
		b.start, b.shift = t, 10
	}
	elapsed := uint64(max(t-b.start, 0))
	for elapsed>>b.shift >= uint64(limit) {
		for i, bytes := range b.bytes {
			b.bytes[i] = 0
			b.bytes[i/2] += bytes
		}
		b.bytes = b.bytes[:(len(b.bytes)+1)/2]
		b.shift++
	}
	i := int(elapsed >> b.shift)
	for len(b.bytes) <= i {
		b.bytes = append(b.bytes, 0)
	}
	b.bytes[i] += n
}

func (b *bins) throughput() Throughput {
	if b.bytes == nil {
		return Throughput{}
	}
	return Throughput{b.start, 1 << b.shift, b.bytes}
}
