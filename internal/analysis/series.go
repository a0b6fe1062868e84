package analysis

import (
	"cmp"
	"math/bits"
	"slices"
	"time"
)

const (
	// A flow's detail is how many points and marks it keeps. The first flows and the first in trouble get fullDetail.
	plainDetail, fullDetail = 16, 512
	totalBins               = 512
)

func (a *Analyzer) mark(f *flow, kind MarkKind, psn int64, at moment) {
	if f.detail < fullDetail && a.spareTroubleDetail > 0 && kind != MarkCNP {
		a.spareTroubleDetail--
		f.detail = fullDetail
	}
	limit := f.detail / 2
	if kind == MarkCNP && len(f.stats.Marks) >= limit/2 {
		return // leave room for what matters more
	}
	if len(f.stats.Marks) >= limit {
		// The first half stays, and the rest follows the end, where a flow fails.
		f.stats.Marks = slices.Delete(f.stats.Marks, limit/2, limit*3/4)
	}
	f.stats.Marks = append(f.stats.Marks, Mark{Point{at.time, psn, at.frame}, kind})
}

// plotted returns the flow's sample of requests, with those around its last mark put back.
func (f *flow) plotted() []Point {
	points, marks := f.points.points(), f.stats.Marks
	if f.points.shift == 0 || len(marks) == 0 {
		return points
	}
	const around = 16
	last := marks[len(marks)-1].PSN
	for i := f.history.oldest; i < f.history.total; i++ {
		if s := f.history.at(i); s.psn >= last-around && s.psn <= last+around {
			points = append(points, Point{s.time, s.psn, s.frame})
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

// histogram has eight buckets to each doubling, and stores only the range in use.
type histogram struct {
	counts      []uint64
	base        int
	count       uint64
	least, most int64
}

func bucketOf(t int64) int {
	shift := max(bits.Len64(uint64(t))-4, 0)
	return shift*8 + int(t>>shift)
}

func bucketStart(i int) time.Duration {
	shift := max(i/8-1, 0)
	return time.Duration(i-shift*8) << shift
}

// add ignores a time that only a faulty clock can give.
func (h *histogram) add(t int64) {
	if t < 0 || t > 1<<60 {
		return
	}
	h.include(bucketOf(t), 1, t, t)
}

func (h *histogram) include(bucket int, n uint64, least, most int64) {
	if h.count == 0 {
		h.base, h.least = bucket, least
	}
	if bucket < h.base {
		h.counts = append(make([]uint64, h.base-bucket, h.base-bucket+len(h.counts)), h.counts...)
		h.base = bucket
	}
	for len(h.counts) <= bucket-h.base {
		h.counts = append(h.counts, 0)
	}
	h.counts[bucket-h.base] += n
	h.count += n
	h.least, h.most = min(h.least, least), max(h.most, most)
}

func (h *histogram) merge(other *histogram) {
	for i, n := range other.counts {
		h.include(other.base+i, n, other.least, other.most)
	}
}

func (h *histogram) latency() Latency {
	l := Latency{Count: h.count, Min: time.Duration(h.least), Max: time.Duration(h.most)}
	var below uint64
	for i, n := range h.counts {
		if n == 0 {
			continue
		}
		b := Bucket{bucketStart(h.base + i), bucketStart(h.base + i + 1), n}
		l.Buckets = append(l.Buckets, b)
		set := func(percentile *time.Duration, percent uint64) {
			if rank := (h.count*percent + 99) / 100; below < rank && rank <= below+n {
				*percentile = min(max(b.From+(b.To-b.From)/2, l.Min), l.Max)
			}
		}
		set(&l.P50, 50)
		set(&l.P90, 90)
		set(&l.P99, 99)
		below += n
	}
	return l
}
