package counters

import (
	"math"
	"slices"
	"time"

	"github.com/rocecap/rocecap/rdma"
)

// rateInterval is long against the 10 ms for which the kernel caches a port's counters.
const rateInterval = 180 * time.Millisecond

// Traffic is what had been received and sent by some time.
type Traffic struct {
	// From is "port", "netdev" or "port+netdev" for whose counters were read, or "" if none could be.
	From          string
	bytes, frames [2]uint64
	at            time.Time
}

// Rate is the traffic of a second.
type Rate struct {
	// In and Out are bits.
	In, Out float64
	// Frames is for both directions. It is complete only between two readings of Sampler.Traffic.
	Frames float64
	Known  bool
}

// RateSince is unknown unless both readings are of the same counters, and no counter went down.
func (t Traffic) RateSince(before Traffic) Rate {
	seconds := t.at.Sub(before.at).Seconds()
	if t.From == "" || t.From != before.From || seconds <= 0 {
		return Rate{}
	}
	var bits, frames [2]float64
	for i := range 2 {
		if t.bytes[i] < before.bytes[i] || t.frames[i] < before.frames[i] {
			return Rate{}
		}
		bits[i], frames[i] = 8*float64(t.bytes[i]-before.bytes[i])/seconds, float64(t.frames[i]-before.frames[i])/seconds
	}
	return Rate{In: bits[0], Out: bits[1], Frames: frames[0] + frames[1], Known: true}
}

// BitsPerSecond returns the bits of Traffic in the busier direction, and whether they are known.
func (s *Sampler) BitsPerSecond(now time.Time) (float64, bool) {
	if before := s.traffic; now.Sub(before.at) >= rateInterval {
		// An idle port's reading may be the last one again.
		if s.traffic = s.withNetdevs(s.PortTraffic(now), now); !s.traffic.at.Equal(before.at) {
			s.rate = s.traffic.RateSince(before)
		}
	}
	return max(s.rate.In, s.rate.Out), s.rate.Known
}

// Traffic reads the bytes and frames of all that a sniffer would copy: RDMA, and the netdevs' own traffic.
// On mlx5 it takes four firmware commands.
func (s *Sampler) Traffic(now time.Time) Traffic {
	t := s.PortTraffic(now)
	if way := s.wayOf(rdma.FrameCounters); t.From != "" && way.Unit != 0 {
		var ok bool
		if t.frames, _, ok = s.sum(way, now); !ok {
			return Traffic{at: now}
		}
	}
	return s.withNetdevs(t, now)
}

// withNetdevs adds the netdevs' traffic to the port's, unless one of the two includes the other.
func (s *Sampler) withNetdevs(port Traffic, now time.Time) Traffic {
	if port.From != "" && s.target.Port.InfiniBand { // IPoIB is counted by the port.
		return port
	}
	netdevs := s.NetdevTraffic(now)
	switch {
	case netdevs.From == "":
		return port
	case s.target.Port.Uplink || !s.pace.costly && s.target.Device != nil || s.wayOf(rdma.ByteCounters).Unit == 0:
		// Soft-RoCE goes through its netdev, and an uplink's netdev counts at the wire.
		return netdevs
	case port.From == "":
		return port // The netdevs alone would pass for a calm port.
	}
	port.From = "port+netdev"
	for i := range 2 {
		port.bytes[i], port.frames[i] = port.bytes[i]+netdevs.bytes[i], port.frames[i]+netdevs.frames[i]
	}
	return port
}

// PortTraffic reads the RDMA port's byte counters. On a hardware port, they leave out the netdev's own traffic.
func (s *Sampler) PortTraffic(now time.Time) Traffic {
	if way := s.wayOf(rdma.ByteCounters); way.Unit != 0 {
		if bytes, at, ok := s.sum(way, now); ok {
			return Traffic{From: "port", bytes: bytes, at: at}
		}
	}
	return Traffic{at: now}
}

// wayOf returns the first of the ways whose counters the port has, or the zero value.
func (s *Sampler) wayOf(ways []rdma.TrafficCounters) rdma.TrafficCounters {
	if len(s.files) == 0 {
		s.PortCounters()
	}
	lacks := func(name string) bool { return s.files[name] == nil }
	for _, way := range ways {
		if !slices.ContainsFunc(way.In, lacks) && !slices.ContainsFunc(way.Out, lacks) {
			return way
		}
	}
	return rdma.TrafficCounters{}
}

// sum also returns when the counters were read.
func (s *Sampler) sum(way rdma.TrafficCounters, now time.Time) (sums [2]uint64, at time.Time, ok bool) {
	for i, names := range [][]string{way.In, way.Out} {
		for _, name := range names {
			// Without extended counters, InfiniBand's stop at 32 bits.
			value, err := s.files[name].read(now)
			if err != nil || value == math.MaxUint32 {
				return sums, at, false
			}
			sums[i], at = sums[i]+way.Unit*value, s.files[name].readAt
		}
	}
	return sums, at, true
}

// NetdevTraffic reads the netdevs' counters, and sums them.
func (s *Sampler) NetdevTraffic(now time.Time) Traffic {
	t := Traffic{at: now}
	for _, n := range s.netdevs {
		values, err := s.linkCounters(n, now)
		if err != nil {
			return Traffic{at: now}
		}
		t.From, t.at = "netdev", n.link.readAt
		for i := range 2 {
			t.frames[i], t.bytes[i] = t.frames[i]+values[i], t.bytes[i]+values[2+i]
		}
	}
	return t
}

// linkCounterNames are those of the first fields of the kernel's rtnl_link_stats64.
var linkCounterNames = [...]string{"rx_packets", "tx_packets", "rx_bytes", "tx_bytes"}

// linkReading is the last reading of the counters that every netdev has.
type linkReading struct {
	// index is the netdev's, or 0 if it must be looked up.
	index  uint32
	values [len(linkCounterNames)]uint64
	err    error
	readAt time.Time
}

func (s *Sampler) linkCounters(n *netdevCounters, now time.Time) ([len(linkCounterNames)]uint64, error) {
	if l := &n.link; !s.pace.shares(l.readAt, now, 1) {
		l.readAt = now
		if l.err = s.links.read(n.name, l); l.err != nil {
			l.index = 0
		}
	}
	return n.link.values, n.link.err
}
