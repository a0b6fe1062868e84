package conn

import (
	"cmp"
	"math"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/flow"
	hostcounters "github.com/rocecap/rocecap/internal/host/counters"
)

// Quantity is what a counter counts.
type Quantity uint8

// The quantities.
const (
	PauseTimeIn  Quantity = iota // in microseconds
	PauseTimeOut                 // in microseconds
	PausesIn
	PausesOut
	// PauseWatchdog counts the times that the NIC gave up pausing, as its host took nothing for too long.
	PauseWatchdog
	UnkeptPauses
	Discards
	Marks
	CNPsSent
	CNPsHandled
	CNPsIgnored
	// PriorityBytes are those received, and Traffic is any other count of bytes or frames.
	PriorityBytes
	Traffic
	// Losses are the port's signs of lost RDMA frames.
	Losses
	quantities
)

// counterNames are those of mlx5, mlx4, bnxt, ice, i40e and irdma.
var counterNames = [quantities]string{
	PauseTimeIn:   "rx_prio?_pause_duration rx_global_pause_duration rx_pause_duration_prio_? rx_pause_duration pfc_pri?_rx_duration_us",
	PauseTimeOut:  "tx_prio?_pause_duration tx_global_pause_duration tx_pause_duration_prio_? tx_pause_duration pfc_pri?_tx_duration_us",
	PausesIn:      "rx_prio?_pause rx_global_pause rx_pause_prio_? rx_pause rx_pfc_ena_frames_pri? rx_pause_frames *rx_priority_?_xoff* *link_xoff_rx*",
	PausesOut:     "tx_prio?_pause tx_global_pause tx_pause_prio_? tx_pause tx_pfc_ena_frames_pri? tx_pause_frames *tx_priority_?_xoff* *link_xoff_tx*",
	PauseWatchdog: "tx_pause_storm_error_events",
	UnkeptPauses:  capfile.PausesNotKept,
	Discards:      "rx_prio?_*discard* rx_discards_phy rx_fifo_errors rx_discard_packets_cos? rx_stat_discard rx_dropped.nic port.rx_discards",
	Marks:         "np_ecn_marked_roce_packets rx_ecn_marked_pkts RxECNMrkd",
	CNPsSent:      "np_cnp_sent tx_cnp_pkts cnpSent",
	CNPsHandled:   "rp_cnp_handled rx_cnp_pkts cnpHandled",
	CNPsIgnored:   "rp_cnp_ignored cnpIgnored",
	PriorityBytes: "rx_prio?_bytes rx_prio_?_bytes rx_bytes_pri?",
}

func quantityOf(name, class string) (Quantity, bool) {
	for q, globs := range counterNames {
		for glob := range strings.FieldsSeq(globs) {
			if ok, _ := path.Match(glob, name); ok { // The globs are well formed.
				return Quantity(q), true
			}
		}
	}
	if hostcounters.ClassOf(name) == hostcounters.Loss {
		return Losses, true
	}
	return Traffic, class == "traffic"
}

// Rise is how far a counter rose in a time.
type Rise struct {
	Span
	N uint64
}

// Share returns a rise of microseconds as a share of its time.
func (r Rise) Share() float64 { return min(float64(r.N)*1e3/float64(max(r.To-r.From, 1)), 1) }

// Meter is the history of a counter. Its name is not safe to print.
type Meter struct {
	Name string
	// Priority is WholeLink unless the counter is for one.
	Priority int
	// Rises are in order, and leave out the times in which it rose by 0.
	Rises []Rise
	// known are the times for which the counter was read.
	known Span
}

// Within sums the rises that overlap a time. It reports false if the counter was not read for all of that.
func (m *Meter) Within(s Span) (n uint64, known bool) {
	first, _ := slices.BinarySearchFunc(m.Rises, s.From+1, func(r Rise, t int64) int { return cmp.Compare(r.To, t) })
	for _, r := range m.Rises[first:] {
		if r.From >= s.To {
			break
		}
		n += r.N
	}
	return n, m.known.From <= s.From && s.To <= m.known.To
}

// Total sums all the rises.
func (m *Meter) Total() (n uint64) {
	for _, r := range m.Rises {
		n += r.N
	}
	return n
}

// risesUntil returns the end of the unbroken rises from a time on.
func (m *Meter) risesUntil(at int64) int64 {
	for _, r := range m.Rises {
		if r.From <= at+stretchBreak && r.To > at {
			at = r.To
		}
	}
	return at
}

// PortCounters are the counters of one port. Its name is not safe to print.
type PortCounters struct {
	Port   string
	Meters [quantities][]Meter
	// FromTimeline is set if Meters has all such counters that the port has.
	FromTimeline bool
	places       uint64
	// busiest is the most traffic of a second, in the unit of trafficRate, or 0 until it is needed.
	busiest float64
}

// Within sums the counters of some quantities over a time. It reports whether there are any, and all were read then.
func (p *PortCounters) Within(s Span, of ...Quantity) (sum uint64, known bool) {
	some, all := false, true
	for _, q := range of {
		for i := range p.Meters[q] {
			n, read := p.Meters[q][i].Within(s)
			sum, some, all = sum+n, true, all && read
		}
	}
	return sum, some && all
}

// Carries reports whether a route may use the port.
func (ps *Pauses) Carries(p *PortCounters, route flow.Route) bool {
	return ps.Concerns(&PauseSource{Counter: p.Port, places: p.places}, route)
}

// readCounters takes the timelines, and then the triggers' samples of the counters that those lack.
func (ps *Pauses) readCounters(info *capfile.Info) {
	type counter struct{ of, name string }
	ports, have := map[string]*PortCounters{}, map[counter]bool{}
	portOf := func(name string) *PortCounters {
		if ports[name] == nil {
			ports[name] = &PortCounters{Port: name}
			ps.Ports = append(ps.Ports, ports[name])
		}
		return ports[name]
	}
	for i := range info.Timelines {
		t := &info.Timelines[i]
		port := portOf(t.Port)
		port.FromTimeline = true
		for j := range t.Series {
			s := &t.Series[j]
			if have[counter{s.Of, s.Name}] = true; ports[s.Of] == nil {
				ports[s.Of] = port
			}
			if q, ok := quantityOf(s.Name, s.Class); ok {
				ps.addMeter(port, q, meterOfSeries(t, s))
			}
		}
	}
	for _, c := range info.Counters {
		if q, ok := quantityOf(c.Name, ""); ok && !have[counter{c.Port, c.Name}] && len(c.Samples) > 1 {
			ps.addMeter(portOf(c.Port), q, meterOfSamples(c))
		}
	}
	var named uint64
	for place, name := range ps.places {
		if port := ports[name]; port != nil {
			port.places, named = port.places|1<<place, named|1<<place
		}
	}
	if named == 0 && len(ps.Ports) == 1 {
		ps.Ports[0].places = 1<<maxPlaces - 1
	}
}

// addMeter leaves out what an earlier timeline has told of the counter, as those of two incidents overlap.
func (ps *Pauses) addMeter(p *PortCounters, q Quantity, m Meter) {
	const mostMeters = 256
	if len(p.Meters[q]) == mostMeters {
		ps.Unread++
		return
	}
	i := slices.IndexFunc(p.Meters[q], func(o Meter) bool {
		return o.Name == m.Name && o.known.From < m.known.From && m.known.From <= o.known.To
	})
	if i < 0 {
		p.Meters[q] = append(p.Meters[q], m)
		return
	}
	earlier := &p.Meters[q][i]
	earlier.Rises = append(earlier.Rises, slices.DeleteFunc(m.Rises, func(r Rise) bool { return r.From < earlier.known.To })...)
	earlier.known.To = max(earlier.known.To, m.known.To)
}

func newMeter(name string) Meter {
	m := Meter{Name: name, Priority: WholeLink}
	if priority := hostcounters.PriorityOf(name); priority != nil {
		m.Priority = *priority
	}
	return m
}

// meterOfSeries spreads a rise over the unknown seconds before it.
func meterOfSeries(t *capfile.Timeline, s *capfile.TimelineSeries) Meter {
	m := newMeter(s.Name)
	at := func(second int) int64 { return t.Start.UnixNano() + int64(second)*int64(time.Second) }
	from := at(s.From)
	for i, value := range s.Values {
		if !value.Known {
			continue
		}
		if value.N > 0 {
			m.Rises = append(m.Rises, Rise{Span{from, at(s.From + i + 1)}, value.N})
		}
		from = at(s.From + i + 1)
	}
	if m.known = (Span{at(0), at(t.Seconds)}); s.From+len(s.Values) == t.Seconds {
		m.known.To = from
	}
	return m
}

func meterOfSamples(c capfile.Counter) Meter {
	m := newMeter(c.Name)
	from := c.Samples[0]
	m.known = Span{from.Time, c.Samples[len(c.Samples)-1].Time}
	for _, to := range c.Samples[1:] {
		// ethtool's counters are read less often than a trigger polls, so a rise needs its whole second.
		if to.Time-from.Time < int64(time.Second) && to.Time != m.known.To {
			continue
		}
		if to.Value > from.Value && to.Time > from.Time {
			m.Rises = append(m.Rises, Rise{Span{from.Time, to.Time}, to.Value - from.Value})
		}
		from = to
	}
	return m
}

// pauseSources returns a source for each counter of pauses that rose.
func (p *PortCounters) pauseSources() (sources []*PauseSource) {
	for _, way := range []struct {
		side         Side
		time, frames Quantity
	}{{Incoming, PauseTimeIn, PausesIn}, {Outgoing, PauseTimeOut, PausesOut}} {
		meters := slices.Clone(p.Meters[way.time])
		for _, m := range p.Meters[way.frames] {
			if !slices.ContainsFunc(p.Meters[way.time], func(timed Meter) bool { return timed.Priority == m.Priority }) {
				meters = append(meters, p.standstills(m))
			}
		}
		for _, m := range meters {
			if len(m.Rises) > 0 {
				s := &PauseSource{Port: p.Port, Priority: m.Priority, Side: way.side, Counter: m.Name, Counters: p, Readings: m.Rises, places: p.places}
				s.joinReadings()
				sources = append(sources, s)
			}
		}
	}
	return sources
}

func (p *PortCounters) trafficRate(s Span) float64 {
	n, _ := p.Within(s, Traffic)
	return float64(n) / float64(max(s.To-s.From, 1))
}

// standstills turns a count of pause frames into time. It shows a pause only where the frames came often enough to renew
// one, and the port's traffic all but stopped.
func (p *PortCounters) standstills(m Meter) Meter {
	renewal := (&hold{quanta: 1<<16 - 1}).lasts(slowestLink)
	if p.busiest == 0 && len(m.Rises) > 0 {
		p.busiest = math.SmallestNonzeroFloat64
		for second := range int64(capfile.MaxTimelineSeconds) {
			at := m.known.From + second*int64(time.Second)
			p.busiest = max(p.busiest, p.trafficRate(Span{at, at + int64(time.Second)}))
		}
	}
	rises := m.Rises
	m.Rises = nil
	for _, r := range rises {
		if r.N >= uint64((r.To-r.From)/renewal) && p.trafficRate(r.Span) < p.busiest/100 {
			m.Rises = append(m.Rises, Rise{r.Span, uint64(r.To-r.From) / 1e3})
		}
	}
	return m
}

func (s *PauseSource) joinReadings() {
	var open Stretch
	for _, r := range s.Readings {
		from, paused := time.Unix(0, r.From).UTC(), time.Duration(r.Share()*float64(r.To-r.From))
		if s.Paused += paused; r.Share() < HeavyPause {
			continue
		}
		if open.Paused != 0 && !open.To.Equal(from) {
			s.keep(open)
			open = Stretch{}
		}
		if open.Paused == 0 {
			open.From = from
		}
		open.To, open.Paused, open.Peak = time.Unix(0, r.To).UTC(), open.Paused+paused, max(open.Peak, r.Share())
	}
	if open.Paused != 0 {
		s.keep(open)
	}
}
