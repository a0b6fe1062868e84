package trigger

import "github.com/rocecap/rocecap/roce"

// rejects fires on a CM reject.
type rejects struct{ throttle }

func newRejects(r rule) detector { return &rejects{throttle{rule: r}} }

func (d *rejects) refusal(at int64, p *roce.Packet, service roce.ServiceID) (Firing, bool) {
	if !p.IsCM() {
		return Firing{}, false
	}
	return d.fireFor(at, p, service)
}
