package incident

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/rocecap/rocecap/packet"
)

const (
	// maxGone is how many QPs are remembered beyond the largest table seen.
	maxGone = 8192
	// listingSlack allows for a QP that went between two listings.
	listingSlack = 10 * time.Second
)

// Owners remembers QPs after they have gone, since recovery destroys a failed QP within seconds.
// It belongs to one goroutine.
type Owners struct {
	entries map[ownerKey]*ownerEntry
	largest int
	// updated is the time of the last Update.
	updated int64
}

// ownerKey keeps a QP apart from a later one with its number.
type ownerKey struct {
	device     string
	lqpn, rqpn uint32
	pid        int
}

type ownerEntry struct {
	qp packet.QP
	// heard is when Update last had the QP, and seen the latest that it may have existed.
	heard, seen int64
}

// NewOwners returns an empty memory.
func NewOwners() *Owners { return &Owners{entries: map[ownerKey]*ownerEntry{}} }

// Update notes that the QPs exist now. Give it changes as they come, and the whole table whenever that
// changes: a QP that a table lacks counts as gone from then on.
func (o *Owners) Update(qps []packet.QP, now time.Time) {
	if now.UnixNano()-o.updated > int64(time.Second) {
		for _, entry := range o.entries {
			if o.current(entry) {
				entry.seen = now.UnixNano()
			}
		}
	}
	o.updated = now.UnixNano()
	o.largest = max(o.largest, len(qps))
	for i := range qps {
		qp := &qps[i]
		key := ownerKey{qp.Device, qp.LQPN, qp.RQPN, qp.PID}
		entry := o.entries[key]
		if entry == nil {
			delete(o.entries, ownerKey{qp.Device, qp.LQPN, 0, qp.PID}) // the same QP before it was connected
			entry = new(ownerEntry)
			o.entries[key] = entry
		}
		entry.qp, entry.heard, entry.seen = *qp, o.updated, o.updated
	}
	if len(o.entries) > o.largest+maxGone {
		keys := o.oldestFirst()
		for _, key := range keys[:len(keys)-o.largest-maxGone*3/4] {
			delete(o.entries, key)
		}
	}
}

// current reports whether the QP was in the last table, however long ago that came.
func (o *Owners) current(e *ownerEntry) bool { return o.updated-e.heard < int64(time.Second) }

func (o *Owners) oldestFirst() []ownerKey {
	return slices.SortedFunc(maps.Keys(o.entries), func(a, b ownerKey) int {
		return cmp.Or(cmp.Compare(o.entries[a].heard, o.entries[b].heard), cmp.Compare(a.lqpn, b.lqpn))
	})
}

// Since returns the QPs that may have existed at or after from, as they were last seen. Of two with one
// number, the later comes later.
func (o *Owners) Since(from time.Time) []packet.QP {
	var qps []packet.QP
	for _, key := range o.oldestFirst() {
		if entry := o.entries[key]; o.current(entry) || !time.Unix(0, entry.seen).Add(listingSlack).Before(from) {
			qps = append(qps, entry.qp)
		}
	}
	return qps
}
