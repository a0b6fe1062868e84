package trigger

import "github.com/rocecap/rocecap/roce"

// fatalNAKs fires on a NAK that ends a connection. It does not wait to see the QP, which goes when its process exits.
type fatalNAKs struct{ throttle }

func newFatalNAKs(r rule) detector { return &fatalNAKs{throttle{rule: r}} }

func (d *fatalNAKs) refusal(at int64, p *roce.Packet, service roce.ServiceID) (Firing, bool) {
	if p.IsCM() {
		return Firing{}, false
	}
	return d.fireFor(at, p, service)
}
