package flow

import (
	"github.com/rocecap/rocecap/internal/flow/offheap"
	"github.com/rocecap/rocecap/roce"
)

const (
	// PrefetchGroup is how many packets Prefetch takes. Their waits for memory overlap.
	PrefetchGroup = 64
	// cachedFlows fit a core's own cache, with what their owner keeps of them.
	cachedFlows = 2048
	// prefetchSteps along a chain find nearly every flow.
	prefetchSteps = 3
)

// OutgrowsCache reports whether there are so many flows that prefetching them pays.
func (t *Tracker) OutgrowsCache() bool { return t.table.used > cachedFlows }

// Prefetch fetches the flows of the next packets into the cache, and the other directions of their answers. It returns the
// IDs that those seem to have, which are valid until the next call. It changes nothing, so a packet may be any or none.
func (t *Tracker) Prefetch(packets []roce.Packet) []ID {
	if !t.OutgrowsCache() {
		return nil
	}
	var links [PrefetchGroup]*ID
	for i := range packets {
		if p := &packets[i]; p.Version != 0 {
			var key Key
			key.read(p)
			links[i] = t.table.bucket(key.Hash())
			offheap.Prefetch(links[i])
		}
	}
	// Each pass reads only what the one before has asked for.
	ids, found := t.prefetched[:len(packets)], 0
	for i := range ids {
		if ids[i] = 0; links[i] != nil {
			ids[i] = *links[i]
			offheap.PrefetchAll(&t.table.flows[ids[i]])
		}
	}
	for step := 0; step < prefetchSteps && found < len(packets); step++ {
		found = 0
		for i := range packets {
			f, p := &t.table.flows[ids[i]], &packets[i]
			switch {
			case links[i] == nil || ids[i] == 0:
				found++
			case f.qpn != p.QPN:
				ids[i] = f.chain
				offheap.PrefetchAll(&t.table.flows[f.chain])
			default:
				offheap.Prefetch(&t.table.pairs[f.route>>1])
				if links[i], found = nil, found+1; roles[p.Opcode] == Answer {
					offheap.PrefetchAll(&t.table.flows[f.peer])
					ids = append(ids, f.peer)
				}
			}
		}
	}
	return ids
}
