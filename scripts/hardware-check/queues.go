//go:build linux

package main

import (
	"context"
	"slices"

	"github.com/rocecap/rocecap/rdma"
	"github.com/rocecap/rocecap/roce"
	"github.com/rocecap/rocecap/scripts/hardware-check/rss"
)

func (r *rig) spreads(ctx context.Context) (finding, error) {
	const connections, tripsEach = 16, 10
	var err error
	frames, refusal := rss.Capture(r.Device.Name, r.Port.Number, func() {
		for i := 0; i < connections && err == nil; i++ {
			err = r.rping(ctx, r.Port, tripsEach)
		}
	})
	if refusal != nil {
		return found(false, "it did not open: %v", refusal)
	} else if err != nil {
		return finding{}, err
	}
	// Linux gives both directions of a connection one source port.
	var sent, received [rss.Queues]int
	queueOf, split := map[uint16]int{}, map[uint16]bool{}
	var p roce.Packet
	for queue := range frames {
		for _, frame := range frames[queue] {
			if !p.Parse(frame) || p.QPN == 1 {
				continue
			}
			if slices.ContainsFunc(r.Port.GIDs, func(g rdma.GID) bool { return g.GID == p.Src }) {
				sent[queue]++
			} else {
				received[queue]++
			}
			port, _ := p.SourcePort()
			if first, ok := queueOf[port]; ok && first != queue {
				split[port] = true
			}
			queueOf[port] = queue
		}
	}
	spread := func(counts [rss.Queues]int) bool { return slices.Sorted(slices.Values(counts[:]))[rss.Queues-2] > 0 }
	return found(spread(sent) && spread(received) && len(split) == 0 && len(queueOf) <= connections,
		"the queues got %v sent and %v received frames; %d connections had %d source ports, of which %d reached several queues",
		sent, received, connections, len(queueOf), len(split))
}
