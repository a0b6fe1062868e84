package trigger

import (
	"slices"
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

type rate struct {
	// read returns the bytes received and sent. It is chosen again after a failure.
	read    func(now time.Time) ([2]uint64, bool)
	bytes   [2]uint64
	at      time.Time
	based   bool
	bits    float64
	isKnown bool
}

// BitsPerSecond returns the traffic of the port's busier direction. It is unknown until there are two readings,
// and after a counter went down.
func (s *Sampler) BitsPerSecond(now time.Time) (float64, bool) {
	r := &s.rate
	elapsed := now.Sub(r.at)
	if elapsed < rateInterval {
		return r.bits, r.isKnown
	}
	if !r.based {
		r.read = s.chooseByteCounter(now)
	}
	bytes, ok := r.read(now)
	r.bits, r.isKnown = 0, ok && r.based && bytes[0] >= r.bytes[0] && bytes[1] >= r.bytes[1]
	if r.isKnown {
		r.bits = 8 * float64(max(bytes[0]-r.bytes[0], bytes[1]-r.bytes[1])) / elapsed.Seconds()
	}
	r.bytes, r.at, r.based = bytes, now, ok
	return r.bits, r.isKnown
}

// chooseByteCounter prefers the port's counters, since a hardware port's RDMA traffic passes its netdev by.
func (s *Sampler) chooseByteCounter(now time.Time) func(time.Time) ([2]uint64, bool) {
	counters := s.portCounters()
	for _, way := range byteCounters {
		if !slices.ContainsFunc(counters, func(c counter) bool { return c.name == way.directions[0][0] }) {
			continue
		}
		read := func(now time.Time) ([2]uint64, bool) { return s.portBytes(way, now) }
		if _, ok := read(now); ok {
			return read
		}
	}
	return s.netdevBytes
}

func (s *Sampler) portBytes(way byteCounter, now time.Time) (bytes [2]uint64, ok bool) {
	for i, names := range way.directions {
		for _, name := range names {
			if s.files[name] == nil {
				return bytes, false
			}
			value, err := s.files[name].read(now)
			if err != nil {
				return bytes, false
			}
			bytes[i] += way.unit * value
		}
	}
	return bytes, true
}

func (s *Sampler) netdevBytes(time.Time) (bytes [2]uint64, ok bool) {
	for _, n := range s.netdevs {
		received, sent, ok := s.links.bytes(n.name)
		if !ok {
			return bytes, false
		}
		bytes[0] += received
		bytes[1] += sent
	}
	return bytes, len(s.netdevs) > 0
}
