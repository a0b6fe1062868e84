package html

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/analyze"
	"github.com/rocecap/rocecap/internal/flow"

	"github.com/rocecap/rocecap/internal/analyze/conn"
)

const smallHeight = 150

// trafficCharts returns those that have something to show, in full rows.
func trafficCharts(r *analyze.Report, flows []trafficLine, acks, reads []flow.Bucket) []*chart {
	wide := (len(acks) == 0) == (len(reads) == 0)
	charts := []*chart{throughputChart(r, flows, wide), latencyChart("ACK latency", acks), latencyChart("READ latency", reads)}
	return slices.DeleteFunc(charts, func(c *chart) bool { return c == nil })
}

func trafficCards(r *analyze.Report) []card {
	charts := trafficCharts(r, []trafficLine{{Throughput: r.Throughput}}, r.AckLatency.Buckets, r.ReadLatency.Buckets)
	if len(charts) == 0 {
		return nil
	}
	t := newTable("", "Latency at the point of capture", "#Samples", "#Least", "#p50", "#p90", "#p99", "#Most")
	for i, l := range []flow.Latency{r.AckLatency, r.ReadLatency} {
		if l.Count > 0 {
			t.add([]string{"Request to its ACK", "READ to its last response"}[i], count(l.Count),
				duration(l.Min), duration(l.P50), duration(l.P90), duration(l.P99), duration(l.Max))
		}
	}
	return []card{{Charts: charts, Tables: []*table{t}}}
}

type trafficLine struct {
	name string
	conn.Throughput
}

// coarsen joins steps so short that they would show single frames, and not a rate.
func coarsen(t conn.Throughput) conn.Throughput {
	const maxSteps = 100
	factor := (len(t.Bytes) + maxSteps - 1) / maxSteps
	sums := make([]uint64, (len(t.Bytes)+factor-1)/factor)
	for i, n := range t.Bytes {
		sums[i/factor] += n
	}
	return conn.Throughput{Start: t.Start, Step: t.Step * int64(factor), Bytes: sums}
}

// rates returns the bits a second of each step. A step of which a gap takes a tenth or more has none: it would look like a lull.
func rates(t conn.Throughput, r *analyze.Report) (all []reading) {
	gaps := r.Gaps
	for i, n := range t.Bytes {
		span := conn.Span{From: t.Start + int64(i)*t.Step, To: t.Start + int64(i+1)*t.Step}
		// The last step ends with the capture. A small rest would be single frames and no rate, so it joins the step before.
		if end, last := r.Stopped.UnixNano(), len(all)-1; !r.Stopped.IsZero() && end < span.To && end >= span.From {
			if span.To = end; end-span.From < t.Step/2 && last >= 0 && all[last].To == span.From {
				span.From, n, all = all[last].From, n+t.Bytes[i-1], all[:last]
			}
		}
		for len(gaps) > 0 && gaps[0].To <= span.From {
			gaps = gaps[1:]
		}
		var lost int64
		for j := 0; j < len(gaps) && gaps[j].From < span.To; j++ {
			lost += min(gaps[j].To, span.To) - max(gaps[j].From, span.From)
		}
		if span.To > span.From && lost <= (span.To-span.From)/10 {
			all = append(all, reading{span, float64(n) * 8e9 / float64(span.To-span.From)})
		}
	}
	return all
}

// throughputChart plots up to two flows, or returns nil if they are empty.
func throughputChart(r *analyze.Report, flows []trafficLine, wide bool) *chart {
	var lines []line
	for i, f := range flows {
		if f.Step > 0 && len(f.Bytes) > 0 {
			lines = append(lines, line{f.name, lineClasses[i], rates(coarsen(f.Throughput), r)})
		}
	}
	span, ok := spanOf(lines)
	if !ok {
		return nil
	}
	c := newChart("Throughput", wide, smallHeight, interval{}, interval{})
	c.Caption = "on the wire"
	v := view{span}
	c.x = v.x()
	c.clockAxis(span.From)
	v.shadeGaps(c, r.Gaps)
	v.plotLines(c, lines, rateUnits)
	if len(c.Key) > 0 {
		c.Caption = ""
	}
	if len(c.Key) > 0 && !wide {
		c.Clock = time.Unix(0, span.From).Format("MST") // The key takes the room of the date.
	}
	return c
}

// latencyChart is a histogram over a logarithmic time axis, or nil without samples.
func latencyChart(title string, buckets []flow.Bucket) *chart {
	if len(buckets) == 0 {
		return nil
	}
	// Bins are groups of the analysis's buckets, which divide each power of two evenly.
	const binsPerOctave = 4
	edge := func(bin int) float64 {
		return math.Ldexp(1+float64(bin%binsPerOctave)/binsPerOctave, bin/binsPerOctave)
	}
	var bins [64 * binsPerOctave]uint64
	var total uint64
	x, y := nothing, interval{0, 1}
	for _, b := range buckets {
		fraction, exponent := math.Frexp(float64(max(b.From, 1)))
		bin := (exponent-1)*binsPerOctave + int((2*fraction-1)*binsPerOctave)
		bins[bin] += b.Count
		total += b.Count
		x, y = x.with(math.Log10(edge(bin))).with(math.Log10(edge(bin+1))), y.with(float64(bins[bin])*1.05)
	}
	c := newChart(title, false, smallHeight, interval{math.Floor(x.low), math.Ceil(x.high)}, y)
	c.Caption = plural(total, "sample") + ", logarithmic scale"
	c.valueAxis(countUnits)
	for decade := c.x.low; decade <= c.x.high; decade += math.Ceil(c.x.length() / 8) {
		c.xTick(decade, duration(math.Pow(10, decade)))
		if c.x.length() <= 2 && decade < c.x.high {
			for _, factor := range []float64{2, 5} {
				c.xTick(decade+math.Log10(factor), duration(factor*math.Pow(10, decade)))
			}
		}
	}
	for bin, n := range bins {
		if n > 0 {
			from, to := edge(bin), edge(bin+1)
			c.bar("data", interval{math.Log10(from), math.Log10(to)}, float64(n), fmt.Sprintf("%s to %s: %s", duration(from), duration(to), count(n)))
		}
	}
	return c
}
