package flow

// Extended PSNs have 32 bits, to keep a flow small. Before they can overflow, all of a flow's
// are lowered by a whole number of wraps. Those far in the past stop at lowestPSN.
const rebaseAt, rebaseBy, lowestPSN = 1 << 30, 1 << 29, -1 << 29

func lower(psns ...*int32) {
	for _, psn := range psns {
		*psn = max(*psn-rebaseBy, lowestPSN)
	}
}

func (t *Tracker) rebase(f *Flow) {
	lower(&f.next, &f.acked, &f.floor, &f.oldestPSN, &f.firstPSN, &f.largestPSN)
	d := t.detailOf(f)
	if d == nil {
		return
	}
	lower(&d.cursor, &d.afterFresh, &d.timedFrom, &d.late.psn, &d.closedAt)
	d.holes.rebase()
	d.unsure.rebase()
	for i := range d.history.ring {
		lower(&d.history.ring[i].psn)
	}
	for e := range d.episodes() {
		lower(&e.psn, &e.elsewhere, &e.Request.psn, &e.copies.top, &e.copies.next)
	}
	if d.retries != nil {
		lower(&d.retries.through)
	}
}
