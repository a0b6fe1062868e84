package trigger

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/recorder"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

const (
	// evidenceWait is how long a QP in the error state stays a suspect: frames and counters can lag behind the journal.
	evidenceWait  = 3 * time.Second
	evidenceRetry = 250 * time.Millisecond
	// counterMemory is how long after a firing a fatal counter is taken to be that failure's.
	counterMemory = 10 * time.Second
	// maxSuspects bounds the QPs that wait for evidence, and those remembered as reported.
	maxSuspects = 1 << 14
)

type qpName struct {
	device string
	lqpn   uint32
}

// qpLife tells a QP from a later one of its name.
type qpLife struct {
	pid     int
	created time.Time
	// failed makes a suspect anew of a QP whose cause comes late.
	failed bool
}

type suspect struct {
	qp    packet.QP
	since time.Time
}

// qpErrors tells failed QPs from those that pass through the error state on an orderly disconnect.
// A fatal NAK always puts a QP there, so that fires without the journal.
type qpErrors struct {
	fatalNAKs
	suspects []suspect
	// known has each QP that is a suspect or has been one, until it leaves the error state.
	known   map[qpName]qpLife
	checked time.Time
	// closed is the latest connected QP that its owner ended. On mlx5, that is all that a QP out of retries may show.
	closed *suspect
	// firedAt is when it last fired for a QP, and refusedAt when a fatal NAK last came.
	firedAt, refusedAt time.Time
	// unreported is the latest rise of a fatal counter that has been noted. unexplained is its time, until something fires.
	unreported  int64
	unexplained time.Time
}

func newQPErrors(r rule) detector { return &qpErrors{fatalNAKs: fatalNAKs{throttle{rule: r}}} }

func (e *qpErrors) refusal(at int64, p *roce.Packet, service roce.ServiceID) (Firing, bool) {
	if !p.IsCM() {
		e.refusedAt = time.Unix(0, at)
	}
	return e.fatalNAKs.refusal(at, p, service)
}

func (e *qpErrors) endBatch(b *Batch) []Firing {
	return slices.Concat(e.throttle.endBatch(b), e.checkQPs(b), e.checkCounter(b))
}

// checkCounter fires for a fatal counter that nothing else has explained in time. On mlx5, a QP out of retries raises no
// event, its owner may keep it, and no listing shows it if it was made through DEVX.
func (e *qpErrors) checkCounter(b *Batch) []Firing {
	if rose := time.Unix(0, b.Unreported); b.Unreported != e.unreported && b.Now.Sub(rose) < counterMemory {
		e.unreported, e.unexplained = b.Unreported, cmp.Or(e.unexplained, rose)
		b.ListQPs()
	}
	if e.unexplained.IsZero() || b.Now.Sub(e.unexplained) <= evidenceWait {
		return nil
	}
	// The counter is read up to a second after the failure, and may take another reading to settle.
	earliest := e.unexplained.Add(-evidenceWait)
	if e.unexplained = (time.Time{}); e.firedAt.After(earliest) || e.refusedAt.After(earliest) {
		return nil
	}
	f := e.rule.firing(b.Now, "a QP failed, by a fatal counter, and nothing shows which")
	f.failure, f.anonymous = true, true
	return []Firing{f}
}

func (e *qpErrors) checkQPs(b *Batch) (firings []Firing) {
	before, now := len(e.suspects), b.Now
	for i := range b.Changed {
		e.note(&b.Changed[i], now)
	}
	if len(e.suspects) == 0 && e.closed == nil || len(e.suspects) == before && now.Sub(e.checked) < evidenceRetry {
		return firings
	}
	e.checked = now
	awaited := false
	e.suspects = slices.DeleteFunc(e.suspects, func(s suspect) bool {
		why := b.Evidence(&s.qp)
		what, wait := s.verdict(why, now)
		if awaited = awaited || wait; what == "" {
			return now.Sub(s.since) > evidenceWait
		}
		f := e.rule.firing(now, text.QP(&s.qp)+" "+what)
		f.qp, f.Flow, f.failure = fmt.Sprint(s.qp.Device, " ", s.qp.LQPN), why.Flow, true
		// A QP fails only once, so this is new unless its NAK has fired already.
		f.fault, f.anonymous = fault{flow: why.Flow, code: fatalCode}, !why.NAK
		firings, e.firedAt = append(firings, f), now
		return true
	})
	if awaited {
		return firings
	}
	return append(firings, e.checkClosed(b)...)
}

// isCounter reports evidence that is the port's, and may be about any of its QPs.
func isCounter(why recorder.Trouble) bool {
	return why.What != "" && why.Flow == recorder.Trouble{}.Flow
}

// verdict says what shows that the QP failed, or "". If it is known to have, wait gives its frames a moment to say why.
func (s *suspect) verdict(why recorder.Trouble, now time.Time) (what string, wait bool) {
	change, failed := s.qp.Failure()
	switch reported := failed && change.Cause != packet.CauseListed; {
	case !reported && now.Sub(s.since) > evidenceWait:
		return "", false
	case why.What != "" && !isCounter(why):
	case reported && now.Sub(s.since) < evidenceRetry:
		return "", true
	case reported:
		return text.Failure(change.Cause), false
	case why.What == "" || !failed && len(s.qp.States) > 0: // The journal saw its owner ask for the error state.
		return "", false
	}
	return "is in the error state after " + why.What, false
}

// checkClosed fires once if a fatal counter rose that no QP accounts for, while an owner was closing its QPs.
func (e *qpErrors) checkClosed(b *Batch) []Firing {
	closed := e.closed
	if closed == nil || b.Now.Sub(e.firedAt) < counterMemory {
		e.closed = nil
		return nil
	}
	if why := b.Evidence(&closed.qp); isCounter(why) {
		f := e.rule.firing(b.Now, "a QP failed, by "+why.What+", and "+text.QP(&closed.qp)+" was closed at that time")
		f.failure, f.anonymous = true, true
		e.closed, e.firedAt = nil, b.Now
		return []Firing{f}
	}
	if b.Now.Sub(closed.since) > evidenceWait {
		e.closed = nil
	}
	return nil
}

func (e *qpErrors) note(qp *packet.QP, now time.Time) {
	name := qpName{qp.Device, qp.LQPN}
	change, failed := qp.Failure()
	if ended := qp.State == "ERR" || qp.State == "RESET" || !qp.Destroyed.IsZero(); ended && !failed && qp.RQPN != 0 && len(qp.States) > 0 {
		e.closed = &suspect{*qp, now}
	}
	if qp.State != "ERR" && !failed {
		delete(e.known, name)
		return
	}
	life := qpLife{qp.PID, qp.Created, failed}
	// A job that disconnects thousands of QPs must not crowd out one that fails.
	room := maxSuspects
	if !failed && len(qp.States) > 0 {
		room /= 2
	}
	if known, ok := e.known[name]; ok && known == life || len(e.suspects) >= room || now.Sub(cmp.Or(change.Time, now)) > counterMemory {
		return
	}
	if e.known == nil || len(e.known) >= maxSuspects {
		e.known = map[qpName]qpLife{}
	}
	e.known[name] = life
	e.suspects = append(e.suspects, suspect{*qp, now})
}
