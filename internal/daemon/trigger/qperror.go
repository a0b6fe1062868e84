package trigger

import (
	"fmt"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/packet"
)

const (
	// evidenceWait is how long a QP in the error state stays a suspect: frames and counters can lag behind the listing.
	evidenceWait  = 3 * time.Second
	evidenceRetry = 250 * time.Millisecond
	// maxSuspects bounds the QPs that wait for evidence, and those remembered as reported.
	maxSuspects = 1 << 14
)

type qpName struct {
	device string
	lqpn   uint32
}

type suspect struct {
	qp    packet.QP
	since time.Time
}

// qpErrors tells failed QPs from those that pass through the error state on an orderly disconnect.
// A fatal NAK always puts a QP there, so that fires without a listing.
type qpErrors struct {
	fatalNAKs
	suspects []suspect
	// known has the PID of each QP that is a suspect or has been one, until it leaves the error state.
	known   map[qpName]int
	checked time.Time
}

func newQPErrors(r rule) detector { return &qpErrors{fatalNAKs: fatalNAKs{throttle{rule: r}}} }

func (e *qpErrors) endBatch(b *Batch) []Firing {
	firings := e.throttle.endBatch(b)
	before, now := len(e.suspects), b.Now
	for i := range b.Changed {
		e.note(&b.Changed[i], now)
	}
	if len(e.suspects) == 0 || len(e.suspects) == before && now.Sub(e.checked) < evidenceRetry {
		return firings
	}
	e.checked = now
	e.suspects = slices.DeleteFunc(e.suspects, func(s suspect) bool {
		if now.Sub(s.since) > evidenceWait {
			return true
		}
		why := b.Evidence(&s.qp)
		if why.What == "" {
			return false
		}
		f := e.rule.firing(now, describeFailure(&s.qp, why.What))
		f.qp, f.Flow, f.failure = fmt.Sprint(s.qp.Device, " ", s.qp.LQPN), why.Flow, true
		// A QP fails only once, so this is new unless its NAK has fired already.
		f.fault, f.anonymous = fault{flow: why.Flow, code: fatalCode}, !why.NAK
		firings = append(firings, f)
		return true
	})
	return firings
}

func (e *qpErrors) note(qp *packet.QP, now time.Time) {
	name := qpName{qp.Device, qp.LQPN}
	if qp.State != "ERR" {
		delete(e.known, name)
		return
	}
	if pid, ok := e.known[name]; ok && pid == qp.PID || len(e.suspects) >= maxSuspects {
		return
	}
	if e.known == nil || len(e.known) >= maxSuspects {
		e.known = map[qpName]int{}
	}
	e.known[name] = qp.PID
	e.suspects = append(e.suspects, suspect{*qp, now})
}

func describeFailure(qp *packet.QP, why string) string {
	what := fmt.Sprintf("QP %#x of %s", qp.LQPN, qp.Device)
	if qp.Owner != (packet.Owner{}) {
		what += " (" + text.Owner(qp.Owner) + ")"
	}
	return what + " is in the error state after " + why
}
