package trigger

import (
	"fmt"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/analysis"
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
type qpErrors struct {
	rules    []rule
	suspects []suspect
	// known has the PID of each QP that is a suspect or has been one, until it leaves the error state.
	known   map[qpName]int
	checked time.Time
}

func (e *qpErrors) check(changed []packet.QP, evidence func(*packet.QP) string, now time.Time) []Firing {
	if len(e.rules) == 0 {
		return nil
	}
	before := len(e.suspects)
	for i := range changed {
		e.note(&changed[i], now)
	}
	if len(e.suspects) == 0 || len(e.suspects) == before && now.Sub(e.checked) < evidenceRetry {
		return nil
	}
	e.checked = now
	var firings []Firing
	failed := 0
	e.suspects = slices.DeleteFunc(e.suspects, func(s suspect) bool {
		if now.Sub(s.since) > evidenceWait {
			return true
		}
		why := evidence(&s.qp)
		if why == "" {
			return false
		}
		failed++
		for i, r := range e.rules {
			if failed > maxDetails {
				firings[len(firings)-len(e.rules)+i].Count++
			} else {
				firings = append(firings, r.firing(now, describeFailure(&s.qp, why)))
			}
		}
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
	text := fmt.Sprintf("QP %#x of %s", qp.LQPN, qp.Device)
	if qp.Owner != (packet.Owner{}) {
		text += " (" + analysis.OwnerText(qp.Owner) + ")"
	}
	return text + " is in the error state after " + why
}
