package monitor

import (
	"slices"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/host/counters"
	"github.com/rocecap/rocecap/rdma"
)

// Sniffer is the class of a counter that the sniffer's own drops move too.
const Sniffer = "sniffer"

// newSampler takes a netdev's rates from the one that was named, not from those beneath it.
func newSampler(target rdma.Target) *counters.Sampler {
	target.Netdevs = nil
	return counters.NewSampler(target)
}

// sampleCounters fills in the port's counters of trouble and its rates.
func (p *port) sampleCounters(s *Port, sniffing bool) {
	now := time.Now()
	rises, readable := p.sampler.RisesOfTrouble(now)
	if p.risen = addRises(p.risen, rises, sniffing); readable || len(p.risen) > 0 {
		s.Counters = p.risen
	}

	// A hardware port's own RDMA bypasses its netdev, but mirrored frames do not.
	before := p.traffic
	if device := p.target.Device; device != nil && !device.Software && !p.request.Mirror {
		p.traffic = p.sampler.PortTraffic(now)
	} else {
		p.traffic = p.sampler.NetdevTraffic(now)
	}
	s.RatesFrom = unlessZero(p.traffic.From)
	if rate := p.traffic.RateSince(before); rate.Known {
		s.In, s.Out = &rate.In, &rate.Out
	}
}

// addRises returns a new list, by name, of the counters of trouble that have risen in this interval or before.
func addRises(before []Counter, rises []counters.Move, sniffing bool) []Counter {
	list := []Counter{}
	for _, c := range before {
		c.Interval = 0
		list = append(list, c)
	}
	for _, move := range rises {
		class := counters.ClassOf(move.Name)
		if sniffing && move.Name == "out_of_buffer" {
			class = Sniffer
		}
		if class == "" {
			continue
		}
		i, found := slices.BinarySearchFunc(list, move.Name, func(c Counter, name string) int { return strings.Compare(c.Name, name) })
		if !found {
			list = slices.Insert(list, i, Counter{})
		}
		list[i] = Counter{move.Name, class, move.Rise(), list[i].Total + move.Rise()}
	}
	return list
}
