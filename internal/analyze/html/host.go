package html

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/rocecap/rocecap/internal/analyze"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/packet"
)

const (
	maxCounterCharts = 8
	maxCounterPoints = 500
)

// rises returns how far the counter had risen at each sample. A decrease is a
// reset by another tool, and so a new baseline.
func rises(c capfile.Counter) []uint64 {
	sums := make([]uint64, len(c.Samples))
	for i := 1; i < len(sums); i++ {
		before, now := c.Samples[i-1].Value, c.Samples[i].Value
		sums[i] = sums[i-1] + now - min(before, now)
	}
	return sums
}

func counterCards(r *analyze.Report) []card {
	type risen struct {
		capfile.Counter
		by uint64
	}
	var counters []risen
	for _, c := range r.Counters {
		if len(c.Samples) > 0 {
			counters = append(counters, risen{c, rises(c)[len(c.Samples)-1]})
		}
	}
	if len(counters) == 0 {
		return nil
	}
	// Those that rose come first, the least first: errors are rare beside packets and bytes.
	slices.SortStableFunc(counters, func(a, b risen) int { return cmp.Compare(a.by-1, b.by-1) })
	t := newTable("", "Port", "Counter", "#First", "#Last", "#Rise")
	out := card{Tables: []*table{t}}
	for _, c := range counters {
		t.add(c.Port, c.Name, count(c.Samples[0].Value), count(c.Samples[len(c.Samples)-1].Value), unlessZero(c.by))
		if c.by > 0 && len(out.Charts) < maxCounterCharts {
			out.Charts = append(out.Charts, counterChart(c.Counter, r))
		}
	}
	return []card{out}
}

func counterChart(counter capfile.Counter, r *analyze.Report) *chart {
	origin := r.Start.UnixNano()
	if r.Start.IsZero() {
		origin = counter.Samples[0].Time
	}
	var points []point
	x, y := nothing, interval{0, 1}
	sums := rises(counter)
	for i, sample := range counter.Samples {
		if i%(len(sums)/maxCounterPoints+1) == 0 || i == len(sums)-1 {
			p := point{float64(sample.Time - origin), float64(sums[i])}
			points, x, y = append(points, p), x.with(p.x), y.with(p.y*1.05)
		}
	}
	c := newChart(clip(counter.Name, maxName), false, smallHeight, x.padded(0.02, 100), y)
	c.Caption = "rise on " + clip(counter.Port, maxName)
	c.timeAxis()
	c.valueAxis(countUnits)
	c.steps("data", points)
	return c
}

func ownerCards(qps []packet.QP) []card {
	if len(qps) == 0 {
		return nil
	}
	endpoint := func(a netip.AddrPort) string {
		if !a.IsValid() {
			return ""
		}
		return a.String()
	}
	t := newTable("", "Owner", "Device", "QP", "Peer's QP", "Type", "State", "Local", "Peer")
	t.room = largeTable / 2
	for _, qp := range qps {
		remote := ""
		if qp.RQPN != 0 {
			remote = qpn(qp.RQPN)
		}
		t.add(text.Owner(qp.Owner), qp.Device+":"+number(qp.Port), qpn(qp.LQPN), remote, qp.Type, qp.State, endpoint(qp.Local), endpoint(qp.Peer))
	}
	return []card{{Tables: []*table{t.dropEmptyColumns()}}}
}
