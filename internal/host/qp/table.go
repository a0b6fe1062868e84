// Package qp keeps what is known of hosts' queue pairs, and matches flows to them.
//
// A Table holds each QP with its lifetime. The two ends of a lifetime are
// positions: frame numbers for a file, and Unix nanoseconds for a live host.
package qp

import (
	"cmp"
	"iter"
	"math/bits"
	"slices"

	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/packet"
)

// DefaultLimit is how many entries a Table holds unless told otherwise. They take about 100 MiB, and half as much again with their histories.
const DefaultLimit = 1 << 20

// The two indexes of a table.
const (
	byLQPN = iota
	byRQPN
)

// Table holds QPs, of any number of hosts. Its zero value is empty. It belongs to one goroutine.
type Table struct {
	// Limit is the most entries to hold, or 0 for DefaultLimit.
	Limit int

	entries []*Entry // oldest first
	ports   ports
	// buckets are hash chains, keyed by port and number. They take a fraction of the memory of maps.
	buckets [2][]*Entry
	// maxPorts is the number of ports at which to look for those that no entry uses any more.
	maxPorts int
	// forgotten counts the entries dropped at the limit, and forgottenUntil is the latest Gone among them.
	forgotten      uint64
	forgottenUntil int64
}

// Len returns the number of entries.
func (t *Table) Len() int { return len(t.entries) }

// Forgotten returns the number of entries that were dropped to stay within the limit.
func (t *Table) Forgotten() uint64 { return t.forgotten }

// All yields the entries in the order in which they were first seen.
func (t *Table) All() iter.Seq[*Entry] { return slices.Values(t.entries) }

// Drain empties the table, and returns the QPs that it held, oldest first.
func (t *Table) Drain() []packet.QP {
	qps := slices.Grow([]packet.QP(nil), len(t.entries))
	for _, e := range t.entries {
		qps = append(qps, e.QP())
	}
	*t = Table{Limit: t.Limit, forgotten: t.forgotten, forgottenUntil: t.forgottenUntil}
	return qps
}

// Add notes that a QP exists at a position, and returns its entry. If the port's
// last QP of that number was another one, that has gone. The table keeps q.PortGIDs.
func (t *Table) Add(q *packet.QP, at int64) *Entry {
	p := t.ports.of(q)
	var last *Entry
	created := nanoseconds(q.Created)
	for e := range t.chain(byLQPN, p, q.LQPN) {
		// The time of creation tells a repeat of an earlier QP from a later one.
		if again := *q; created != 0 && e.Gone != Alive && e.continuedBy(&again) && e.RQPN == q.RQPN {
			e.set(q, p)
			return e
		}
		if last = cmp.Or(last, e); created == 0 || e.history.created() < created || e.history.created() == created && e.RQPN == q.RQPN {
			break
		}
	}
	e, _ := t.update(last, *q, p, at)
	return e
}

// Update is Add for a caller who knows the last entry of that number, or that there is none (nil). It
// follows a QP even when it gets its port or the port's GIDs change. It also reports whether anything was new.
func (t *Table) Update(last *Entry, q *packet.QP, at int64) (e *Entry, changed bool) {
	if last != nil && !t.holds(last) {
		last = nil // It was dropped meanwhile.
	}
	return t.update(last, *q, t.ports.of(q), at)
}

func (t *Table) holds(e *Entry) bool { return int(e.place) < len(t.entries) && t.entries[e.place] == e }

func (t *Table) update(e *Entry, q packet.QP, p *port, at int64) (_ *Entry, changed bool) {
	switch {
	case e == nil || e.Gone != Alive || !e.continuedBy(&q):
		if e != nil {
			t.MarkGone(e, at)
		}
		e = &Entry{First: at, Gone: Alive, place: uint32(len(t.entries))}
		t.entries = append(t.entries, e)
		e.set(&q, p)
		t.link(e)
	case e.describes(&q, p):
		return e, false
	case e.RQPN == q.RQPN && e.port() == p:
		e.set(&q, p)
	default:
		t.unlink(e)
		e.set(&q, p)
		t.link(e)
	}
	if limit := cmp.Or(t.Limit, DefaultLimit); len(t.entries) > limit {
		t.forget(max(limit/8, len(t.entries)-limit))
	} else if len(t.entries) > len(t.buckets[byLQPN]) || len(t.ports.all) > t.maxPorts {
		t.reindex()
	}
	return e, true
}

// MarkGone ends an entry's lifetime, unless it has ended. The entry stays, as a QP's last frames come after it has gone.
func (*Table) MarkGone(e *Entry, at int64) { e.Gone = min(e.Gone, at) }

// Delete drops the entries for which drop, which sees the oldest first, returns true. It takes time for every entry.
func (t *Table) Delete(drop func(*Entry) bool) {
	before := len(t.entries)
	if t.entries = slices.DeleteFunc(t.entries, drop); len(t.entries) < before {
		t.reindex()
	}
}

// forget drops n entries: the oldest of those that have gone, and then the oldest of the others.
func (t *Table) forget(n int) {
	t.forgotten += uint64(n)
	for _, evenAlive := range []bool{false, true} {
		t.Delete(func(e *Entry) bool {
			drop := n > 0 && (evenAlive || e.Gone != Alive)
			if drop {
				n, t.forgottenUntil = n-1, max(t.forgottenUntil, e.Gone)
			}
			return drop
		})
	}
}

func (t *Table) reindex() {
	size := 1 << bits.Len(uint(len(t.entries)))
	t.buckets, t.ports = [2][]*Entry{make([]*Entry, size), make([]*Entry, size)}, ports{}
	for i, e := range t.entries {
		if p := e.port(); t.ports.byKey[p.portKey] == nil {
			t.ports.add(p)
		}
		e.place = uint32(i)
		t.link(e)
	}
	t.maxPorts = 2*len(t.ports.all) + 16
}

func (e *Entry) number(index int) uint32 { return [2]uint32{e.LQPN, e.RQPN}[index] }

// indexed is false for an unconnected QP in the index by RQPN, where all of those would share one chain.
func (e *Entry) indexed(index int) bool { return index == byLQPN || e.RQPN != 0 }

func (t *Table) bucket(index int, p *port, qpn uint32) **Entry {
	if t.buckets[index] == nil {
		t.buckets[index] = make([]*Entry, 1)
	}
	const golden = 0x9e3779b97f4a7c15
	i, _ := bits.Mul64((p.hash+uint64(qpn))*golden, uint64(len(t.buckets[index])))
	return &t.buckets[index][i]
}

func (t *Table) link(e *Entry) {
	for index := range t.buckets {
		if e.indexed(index) {
			head := t.bucket(index, e.port(), e.number(index))
			e.next[index], *head = *head, e
		}
	}
}

func (t *Table) unlink(e *Entry) {
	for index := range t.buckets {
		if e.indexed(index) {
			at := t.bucket(index, e.port(), e.number(index))
			for *at != e {
				at = &(*at).next[index]
			}
			*at = e.next[index]
		}
	}
}

// withNumber yields the entries that have a number, of all ports that may have an address.
func (t *Table) withNumber(index int, addr flow.Addr, qpn uint32) iter.Seq[*Entry] {
	return func(yield func(*Entry) bool) {
		for _, ports := range t.ports.having(addr) {
			for _, p := range ports {
				for e := range t.chain(index, p, qpn) {
					if !yield(e) {
						return
					}
				}
			}
		}
	}
}

// chain yields a port's entries that have a number. By LQPN, the newest comes first.
func (t *Table) chain(index int, p *port, qpn uint32) iter.Seq[*Entry] {
	return func(yield func(*Entry) bool) {
		for e := *t.bucket(index, p, qpn); e != nil; e = e.next[index] {
			if e.number(index) == qpn && e.port() == p && !yield(e) {
				return
			}
		}
	}
}
