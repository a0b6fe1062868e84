package counters

import (
	"math"
	"time"
)

// rateInterval is long against the 10 ms for which the kernel caches a port's counters.
const rateInterval = 180 * time.Millisecond

// byteCounters are the ways in which ports count their traffic, in order of preference.
var byteCounters = []byteCounter{
	{4, [2][]string{{"port_rcv_data"}, {"port_xmit_data"}}},                            // mlx4, mlx5
	{1, [2][]string{{"rx_bytes"}, {"tx_bytes"}}},                                       // bnxt_re
	{1, [2][]string{{"ip4InOctets", "ip6InOctets"}, {"ip4OutOctets", "ip6OutOctets"}}}, // irdma
}

type byteCounter struct {
	unit       uint64
	directions [2][]string
}

// Traffic is the bytes that had been received and sent by some time.
type Traffic struct {
	// From is "port" or "netdev" for whose counters were read, or "" if none could be.
	From  string
	bytes [2]uint64
	at    time.Time
}

// Rate is in bits a second.
type Rate struct {
	In, Out float64
	Known   bool
}

// RateSince is unknown unless both readings are of the same counters, and neither counter went down.
func (t Traffic) RateSince(before Traffic) Rate {
	seconds := t.at.Sub(before.at).Seconds()
	if t.From == "" || t.From != before.From || seconds <= 0 || t.bytes[0] < before.bytes[0] || t.bytes[1] < before.bytes[1] {
		return Rate{}
	}
	return Rate{In: 8 * float64(t.bytes[0]-before.bytes[0]) / seconds, Out: 8 * float64(t.bytes[1]-before.bytes[1]) / seconds, Known: true}
}

// BitsPerSecond returns the traffic of the busier direction, and whether it is known. It prefers the port's
// counters, since a hardware port's RDMA traffic bypasses its netdev.
func (s *Sampler) BitsPerSecond(now time.Time) (float64, bool) {
	if before := s.traffic; now.Sub(before.at) >= rateInterval {
		if before.From == "" {
			s.PortCounters() // finds the files for PortTraffic
		}
		if s.traffic = s.PortTraffic(now); s.traffic.From == "" {
			s.traffic = s.NetdevTraffic(now)
		}
		s.rate = s.traffic.RateSince(before)
	}
	return max(s.rate.In, s.rate.Out), s.rate.Known
}

// PortTraffic reads the RDMA port's byte counters, among those that PortCounters or Rises has found.
func (s *Sampler) PortTraffic(now time.Time) Traffic {
	for _, way := range byteCounters {
		if bytes, ok := s.portBytes(way, now); ok {
			return Traffic{"port", bytes, now}
		}
	}
	return Traffic{at: now}
}

func (s *Sampler) portBytes(way byteCounter, now time.Time) (bytes [2]uint64, ok bool) {
	for i, names := range way.directions {
		for _, name := range names {
			if s.files[name] == nil {
				return bytes, false
			}
			// Without extended counters, InfiniBand's stop at 32 bits.
			value, err := s.files[name].read(now)
			if err != nil || value == math.MaxUint32 {
				return bytes, false
			}
			bytes[i] += way.unit * value
		}
	}
	return bytes, true
}

// NetdevTraffic reads the netdevs' byte counters, and sums them.
func (s *Sampler) NetdevTraffic(now time.Time) Traffic {
	t := Traffic{at: now}
	for _, n := range s.netdevs {
		received, sent, ok := s.links.bytes(n.name)
		if !ok {
			return Traffic{at: now}
		}
		t = Traffic{"netdev", [2]uint64{t.bytes[0] + received, t.bytes[1] + sent}, now}
	}
	return t
}
