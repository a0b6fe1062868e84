package flow

import "github.com/rocecap/rocecap/roce"

// Timing is how long a request took to be acknowledged, or a READ to be answered in full.
type Timing struct {
	Read    bool
	Latency int64
}

// timeAck is shown each answer that acknowledges more: all PSNs below end. The flow has not taken it yet.
func (t *Tracker) timeAck(f *Flow, end int32, ans *Frame) {
	d := t.detailOf(f)
	if d == nil || ans.Role != Answer || t.hooks.Timed == nil {
		return
	}
	for h, i := &d.history, d.history.open; i < h.total && h.at(i).psn < end; i++ {
		if s := h.at(i); !s.IsRead() && s.psn == end-1 && s.psn >= d.timedFrom {
			d.roundTrip = ans.Time - s.Time
			t.hooks.Timed(f, Timing{Latency: d.roundTrip})
		}
	}
}

// timeRead is shown each READ response, before the flow takes it.
func (t *Tracker) timeRead(f *Flow, psn int32, ans *Frame) {
	d, op := t.detailOf(f), ans.Opcode.Operation()
	if d == nil || op != roce.OpReadResponseLast && op != roce.OpReadResponseOnly || psn < f.acked || psn < d.timedFrom {
		return
	}
	if s := d.history.find(psn); s != nil && s.IsRead() && s.psn >= d.timedFrom && t.hooks.Timed != nil &&
		(f.mtu == 0 || psn == s.psn+framesFor(s.Size, f.MTU())-1) {
		t.hooks.Timed(f, Timing{Read: true, Latency: ans.Time - s.Time})
	}
}
