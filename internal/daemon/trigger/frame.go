package trigger

import (
	"fmt"
	"time"

	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// oldestFrame is how long a frame may wait to be read.
const oldestFrame = time.Minute

// matches fires on the frames that a filter selects.
type matches struct {
	throttle
	filter *filter.Filter
	// owners takes the place of a filter that names QPs, from the first batch on.
	owners *filter.Follower
}

func (d *matches) match(p *roce.Packet, at int64) bool {
	if d.owners != nil {
		return d.owners.Match(p, at)
	}
	return d.filter.Match(p)
}

// BeginBatch takes the QPs that have changed, ahead of the batch's frames. all returns every QP.
func (w *Wire) BeginBatch(changed []packet.QP, all func() []packet.QP) {
	for _, d := range w.filters {
		if d.owners == nil && d.filter.NeedsQPs() {
			d.owners = d.filter.Follow()
			d.owners.Add(all(), time.Now().UnixNano())
		}
		if d.owners != nil && len(changed) > 0 {
			now := time.Now()
			d.owners.Add(changed, now.UnixNano())
			d.owners.Forget(now.Add(-oldestFrame).UnixNano())
		}
	}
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

// fireForPause takes all of one sender's pause frames for one fault.
func (d *matches) fireForPause(at int64, pause *roce.Pause) (Firing, bool) {
	about := sign{fault: fault{sender: pause.Src}}
	if !d.filter.MatchesPauses() || !d.isNew(about) {
		return Firing{}, false
	}
	return d.fire(at, about, false, "a pause frame from "+pause.Src.String()), true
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
