package qp

import (
	"time"

	"github.com/rocecap/rocecap/packet"
)

// Departed returns the QPs that these ends name, but that went too long before a time for Since to have them.
// A sender may learn only much later that its peer has gone.
func (h *Host) Departed(ends []End, from time.Time) []packet.QP {
	var entries []Entry
	h.locked(func(v *Inventory) {
		taken := map[*Entry]bool{}
		for _, end := range ends {
			end.At = Alive
			if e := v.table.Find(end); e != nil && e.Gone < nanoseconds(from)-int64(lateFrames) && h.shows(e) && !taken[e] && v.table.isLast(e) {
				entries, taken[e] = append(entries, *e), true
			}
		}
	})
	return unpack(entries)
}

// isLast reports whether no later QP has had an entry's number.
func (t *Table) isLast(e *Entry) bool {
	for newest := range t.chain(byLQPN, e.port(), e.LQPN) {
		return newest == e
	}
	return false
}
