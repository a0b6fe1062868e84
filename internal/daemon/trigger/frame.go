package trigger

import (
	"fmt"
	"time"

	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/roce"
)

// rebindInterval is how often a filter that names QPs is bound again regardless, as a QP that has gone is no change.
const rebindInterval = 5 * time.Second

// matches fires on the frames that a filter selects.
type matches struct {
	throttle
	filter  *filter.Filter
	boundAt time.Time
}

func (d *matches) endBatch(b *Batch) []Firing {
	if d.filter.NeedsQPs() && (len(b.Changed) > 0 || b.Now.Sub(d.boundAt) >= rebindInterval) {
		d.filter, _ = d.filter.Bind(b.QPs()) // A trigger may well wait for a process that is not there yet.
		d.boundAt = b.Now
	}
	return d.throttle.endBatch(b)
}

// fireFor fires for a frame, unless its fault has just fired.
func (t *throttle) fireFor(at int64, p *roce.Packet, service roce.ServiceID) (Firing, bool) {
	about := sign{fault: fault{flow: flow.KeyOf(p), service: service}}
	if aeth, _ := p.AETH(); aeth.Syndrome.IsFatal() {
		about.fault.code, about.instance = fatalCode, instanceAt(p.PSN, aeth.Syndrome)
	} else if cm, ok := p.CM(); ok && cm.Kind == roce.CMRej {
		about.fault.code = uint32(cm.Reason)
	}
	if !t.isNew(about) {
		return Firing{}, false
	}
	return t.fire(at, about, isRefusal(p), describeFrame(p)), true
}

// fatalCode sets a flow's fatal NAK apart from its other frames.
const fatalCode = 1

// isRefusal reports whether the frame is a fatal NAK or a CM reject.
func isRefusal(p *roce.Packet) bool {
	if p.QPN == 1 {
		kind, ok := p.CMKind()
		return ok && kind == roce.CMRej
	}
	aeth, _ := p.AETH()
	return aeth.Syndrome.IsFatal()
}

func describeFrame(p *roce.Packet) string {
	if cm, ok := p.CM(); ok && cm.Kind == roce.CMRej {
		return "reject: " + cm.Reason.String()
	}
	text := describeRequest(p.Opcode, p.PSN)
	if aeth, ok := p.AETH(); ok && !aeth.Syndrome.IsACK() {
		text += " " + aeth.Syndrome.String()
	}
	return text
}

func describeRequest(op roce.Opcode, psn uint32) string {
	return fmt.Sprintf("%s PSN %d", op.String(), psn)
}
