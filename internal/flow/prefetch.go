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

// Upcoming is the flow of a packet that is about to be added, and the flow whose requests that makes or answers.
type Upcoming struct {
	Flow, Requester ID
	Role            Role
}

// OutgrowsCache reports whether there are so many flows that prefetching them pays.
func (t *Tracker) OutgrowsCache() bool { return t.table.used > cachedFlows }

// Prefetch fetches the flows of the next packets into the cache, and the other directions of their answers. It returns
// what it seems to have found, which is valid until the next call. It changes nothing, and passes over a packet with no Version.
func (t *Tracker) Prefetch(packets []roce.Packet) []Upcoming {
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
	type search struct {
		id     ID
		packet uint32
	}
	var searches [PrefetchGroup]search
	open, found := searches[:0], t.upcoming[:0]
	for i, link := range links[:len(packets)] {
		if link != nil && *link != 0 {
			open = append(open, search{*link, uint32(i)})
			offheap.Prefetch(&t.table.flows[*link])
		}
	}
	for range prefetchSteps {
		all := open
		open = open[:0]
		for _, s := range all {
			f, p := &t.table.flows[s.id], &packets[s.packet]
			switch role := roles[p.Opcode]; {
			case f.qpn == p.QPN && role == Answer:
				found = append(found, Upcoming{s.id, f.peer, role})
				offheap.Prefetch(&t.table.flows[f.peer])
			case f.qpn == p.QPN:
				found = append(found, Upcoming{s.id, s.id, role})
			case f.chain != 0:
				open = append(open, search{f.chain, s.packet})
				offheap.Prefetch(&t.table.flows[f.chain])
			}
		}
	}
	return found
}
