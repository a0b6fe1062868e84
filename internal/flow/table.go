package flow

import (
	"bytes"
	"iter"
	"math/bits"
	"math/rand/v2"
	"unsafe"
)

// table finds flows by key, in memory that is reserved once.
type table struct {
	flows   []Flow
	buckets []ID
	// Flows above top have never been used, and free heads the other unused ones.
	top, free ID
	used      int

	// A route's index is twice that of its pair of ports, plus 1 if it runs from the higher address to the lower.
	pairs             []ports
	pairBuckets       []uint32
	topPair, freePair uint32

	// seed keeps traffic from being crafted to collide.
	seed uint64
}

// ports is what the flows between two addresses have in common.
type ports struct {
	addresses    [2]Addr
	chain, users uint32
	delivered    [2]int16
	// samePSNs is set once an answer could have been for either of two flows.
	samePSNs bool
	// sharing is set once a retry has awaited a shared answer. Until then, requests need not look for one.
	sharing bool
	// watch is 1 + the index of the pair's watch, or 0.
	watch uint16
}

func newTable(m *memory, flows int) table {
	// A paired connection has two flows for its pair of ports. Pairs that are never used cost no memory.
	return table{flows: carve[Flow](m, flows+1), buckets: carve[ID](m, flows),
		pairs: carve[ports](m, flows/2+2), pairBuckets: carve[uint32](m, flows/4+1), seed: rand.Uint64()}
}

// spread maps a hash to one of n places.
func spread(hash uint64, n int) int {
	place, _ := bits.Mul64(hash*0x9e3779b97f4a7c15, uint64(n))
	return int(place)
}

func (t *table) id(f *Flow) ID {
	return ID((uintptr(unsafe.Pointer(f)) - uintptr(unsafe.Pointer(&t.flows[0]))) / unsafe.Sizeof(*f))
}

func (t *table) route(index uint32) Route {
	a := &t.pairs[index>>1].addresses
	return Route{a[index&1], a[index&1^1]}
}

func (t *table) delivered(route uint32) *int16 { return &t.pairs[route>>1].delivered[route&1] }

func (t *table) deliver(route, size uint32) {
	d := t.delivered(route)
	*d = max(*d, int16(min(size, 1<<15-1)))
}

func (t *table) bucket(hash uint64) *ID { return &t.buckets[spread(hash^t.seed, len(t.buckets))] }

func (t *table) find(k *Key, hash uint64) *Flow {
	for id := *t.bucket(hash); id != 0; {
		f := &t.flows[id]
		if a := &t.pairs[f.route>>1].addresses; f.qpn == k.QPN && f.source == k.Source && a[f.route&1] == k.Src && a[f.route&1^1] == k.Dst {
			return f
		}
		id = f.chain
	}
	return nil
}

// hasRoom reports whether a whole connection can be added.
func (t *table) hasRoom() bool {
	return t.used+2 < len(t.flows) && (t.freePair != 0 || int(t.topPair)+1 < len(t.pairs))
}

func (t *table) add(k *Key) *Flow {
	id := t.free
	if id != 0 {
		t.free = t.flows[id].chain
	} else {
		t.top++
		id = t.top
	}
	t.used++
	head := t.bucket(k.Hash())
	t.flows[id] = Flow{route: t.useRoute(k.Route), qpn: k.QPN, source: k.Source, chain: *head, flags: inUse}
	*head = id
	return &t.flows[id]
}

func (t *table) remove(f *Flow) {
	key, id := Key{t.route(f.route), f.qpn, f.source}, t.id(f)
	link := t.bucket(key.Hash())
	for *link != id {
		link = &t.flows[*link].chain
	}
	*link = f.chain
	t.releasePair(f.route >> 1)
	*f = Flow{chain: t.free}
	t.free = id
	t.used--
}

func (t *table) pairBucket(a *[2]Addr) *uint32 {
	return &t.pairBuckets[spread(mix(a[0].fold()^t.seed, a[1].fold()), len(t.pairBuckets))]
}

func (t *table) useRoute(r Route) uint32 {
	addresses, way := [2]Addr{r.Src, r.Dst}, uint32(0)
	if bytes.Compare(r.Src[:], r.Dst[:]) > 0 {
		addresses, way = [2]Addr{r.Dst, r.Src}, 1
	}
	head := t.pairBucket(&addresses)
	index := *head
	for index != 0 && t.pairs[index].addresses != addresses {
		index = t.pairs[index].chain
	}
	if index == 0 {
		if index = t.freePair; index != 0 {
			t.freePair = t.pairs[index].chain
		} else {
			t.topPair++
			index = t.topPair
		}
		t.pairs[index] = ports{addresses: addresses, chain: *head, delivered: [2]int16{-1, -1}}
		*head = index
	}
	t.pairs[index].users++
	return index<<1 | way
}

func (t *table) releasePair(index uint32) {
	p := &t.pairs[index]
	if p.users--; p.users != 0 {
		return
	}
	link := t.pairBucket(&p.addresses)
	for *link != index {
		link = &t.pairs[*link].chain
	}
	*link = p.chain
	p.chain, t.freePair = t.freePair, index
}

// back returns the route opposite to one. Between two QPs of one port, that is the same route.
func (t *table) back(route uint32) uint32 {
	if a := &t.pairs[route>>1].addresses; a[0] == a[1] {
		return route
	}
	return route ^ 1
}

// All yields the flows that are open. The loop may close or pair them.
func (t *Tracker) All() iter.Seq[*Flow] {
	return func(yield func(*Flow) bool) {
		for id := ID(1); id <= t.table.top; id++ {
			if f := &t.table.flows[id]; f.is(inUse) && !yield(f) {
				return
			}
		}
	}
}

// Find returns the flow with a key, or nil.
func (t *Tracker) Find(k Key) *Flow { return t.table.find(&k, k.Hash()) }

// Flow returns the flow with an ID.
func (t *Tracker) Flow(id ID) *Flow { return &t.table.flows[id] }

// ID returns a flow's ID, or 0 for nil or an unseen flow.
func (t *Tracker) ID(f *Flow) ID {
	if f == nil || f.is(unseen) {
		return 0
	}
	return t.table.id(f)
}

// Len returns how many flows are open.
func (t *Tracker) Len() int { return t.table.used }
