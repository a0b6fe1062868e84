package flow

import "time"

// Agreed returns the retry count and the ACK time-out that CM set for a flow. The time-out is 0 once the handshake is forgotten.
func (t *Tracker) Agreed(f *Flow) (retries uint8, timeout time.Duration, ok bool) {
	if f.paired != ByCM {
		return 0, 0, false
	}
	if h := t.handshakes.byFlow[t.ID(t.firstEnd(f))]; h != nil {
		timeout = h.Request.AckTimeout.Duration()
	}
	return f.retries, timeout, true
}
