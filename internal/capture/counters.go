package capture

import (
	"maps"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/rdma"
)

// counterBaseline is the ports' counters at the start of a capture.
type counterBaseline struct {
	at     int64
	ports  []rdma.Port
	values []map[string]uint64
}

func readBaseline(ports []rdma.Port) counterBaseline {
	b := counterBaseline{at: time.Now().UnixNano(), ports: ports}
	for _, port := range ports {
		values, _ := port.Counters() // The capture is worth having without them.
		b.values = append(b.values, values)
	}
	return b
}

// risen returns the counters that have gone up since. One that went down was reset or wrapped.
func (b counterBaseline) risen() (counters []capfile.Counter) {
	end := readBaseline(b.ports)
	for i, port := range b.ports {
		for _, name := range slices.Sorted(maps.Keys(b.values[i])) {
			if before, after := b.values[i][name], end.values[i][name]; after > before {
				samples := []capfile.Sample{{Time: b.at, Value: before}, {Time: end.at, Value: after}}
				counters = append(counters, capfile.Counter{Port: port.String(), Name: name, Samples: samples})
			}
		}
	}
	return counters
}
