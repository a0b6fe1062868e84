package monitor

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/trigger"
)

// The classes of counter that are no error, beside those of the triggers.
const (
	Congestion = "congestion"
	// Sniffer is the class of a counter that the sniffer's own drops move too.
	Sniffer = "sniffer"
)

// otherClasses are the counters of trouble that no trigger class has.
var otherClasses = map[string][]string{
	"link": {
		"symbol_error", "link_error_recovery", "link_downed", "port_rcv_errors", "port_rcv_remote_physical_errors",
		"port_rcv_switch_relay_errors", "port_rcv_constraint_errors", "port_xmit_discards", "port_xmit_constraint_errors",
		"local_link_integrity_errors", "excessive_buffer_overrun_errors", "VL15_dropped", "send_err",
	},
	"rnr": {"out_of_buffer", "rnr_nak_retry_err", "rcvd_rnr_err", "send_rnr_err", "rnr_naks_rcvd"},
}

func classOf(counter string, sniffing bool) string {
	if sniffing && counter == "out_of_buffer" {
		return Sniffer
	}
	for class, names := range otherClasses {
		if slices.Contains(names, counter) {
			return class
		}
	}
	return trigger.Class(counter)
}

// troubleCounters follows a port's counters of trouble.
type troubleCounters struct {
	last  map[string]uint64
	risen map[string]Counter
}

// update takes a reading, and returns what has risen since the start. A counter that went down was reset.
func (t *troubleCounters) update(values map[string]uint64, sniffing bool) []Counter {
	if t.risen == nil {
		t.last, t.risen = map[string]uint64{}, map[string]Counter{}
	}
	for name, c := range t.risen {
		c.Interval = 0
		t.risen[name] = c
	}
	for name, value := range values {
		if before, known := t.last[name]; known && value > before {
			if class := classOf(name, sniffing); class != "" {
				t.risen[name] = Counter{name, class, value - before, t.risen[name].Total + value - before}
			}
		}
		t.last[name] = value
	}
	list := slices.AppendSeq([]Counter{}, maps.Values(t.risen))
	slices.SortFunc(list, func(a, b Counter) int { return strings.Compare(a.Name, b.Name) })
	return list
}

// byteReading is the bytes received and sent by some time. from is "" if they are unknown.
type byteReading struct {
	bytes [2]uint64
	from  string
	at    time.Time
}

// ratesSince are unknown across a reset.
func (r byteReading) ratesSince(before byteReading) (in, out *float64) {
	if r.from == "" || r.from != before.from || r.bytes[0] < before.bytes[0] || r.bytes[1] < before.bytes[1] {
		return nil, nil
	}
	elapsed := r.at.Sub(before.at)
	return bitsPerSecond(r.bytes[0]-before.bytes[0], elapsed), bitsPerSecond(r.bytes[1]-before.bytes[1], elapsed)
}

// readBytes never takes a hardware port's rates from its netdev, which its RDMA passes by. Mirrored frames do not.
func (p *port) readBytes(counters map[string]uint64) byteReading {
	r := byteReading{at: time.Now()}
	if device := p.target.Device; device != nil && !device.Software && !p.request.Mirror {
		if bytes, ok := trigger.PortBytes(counters); ok {
			r.bytes, r.from = bytes, "port"
		}
	} else if bytes, ok := trigger.NetdevBytes(p.target.Netdev); ok {
		r.bytes, r.from = bytes, "netdev"
	}
	return r
}
