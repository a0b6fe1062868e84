package trigger

import "fmt"

// stalls fires when the recorder finds a stall.
type stalls struct{ throttle }

func newStalls(r rule) detector { return &stalls{throttle{rule: r}} }

func (d *stalls) endBatch(b *Batch) (firings []Firing) {
	for i := range b.Stalls {
		s := &b.Stalls[i]
		about := sign{fault{flow: s.Key, service: s.Service}, instanceAt(s.PSN, 0)}
		if !d.isNew(about) {
			continue
		}
		detail := describeRequest(s.Opcode, s.PSN)
		if s.Message != 0 {
			detail = fmt.Sprintf("CM %s", s.Message)
		}
		firings = append(firings, d.fire(s.Time, about, true, detail))
	}
	return append(firings, d.throttle.endBatch(b)...)
}
