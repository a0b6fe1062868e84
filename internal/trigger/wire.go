package trigger

import (
	"fmt"
	"time"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/internal/recorder"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// stormInterval is the least time between two firings of a trigger. What comes between is only counted.
const stormInterval = int64(100 * time.Millisecond)

// Wire watches one policy's frames and QPs. It belongs to one goroutine.
type Wire struct {
	watches []frameWatch
	errors  qpErrors
	// needsQPs is set if a filter names QPs, and bound once it has been given them.
	needsQPs, bound bool
	boundAt         time.Time
}

type frameWatch struct {
	rule   rule
	filter *filter.Filter // nil for an event
	stall  bool
	// last is when it last fired, and held counts the frames since.
	last int64
	held uint64
}

// NewWire takes the frame and event triggers, and ignores the others.
func NewWire(triggers []config.Trigger) *Wire {
	w := new(Wire)
	for i := range triggers {
		switch t := &triggers[i]; {
		case t.Frame != nil:
			w.watches = append(w.watches, frameWatch{rule: ruleOf(t), filter: t.Frame})
			w.needsQPs = w.needsQPs || t.Frame.NeedsQPs()
		case t.Event == eventStall, t.Event == eventCMReject:
			w.watches = append(w.watches, frameWatch{rule: ruleOf(t), stall: t.Event == eventStall})
		case t.Event == eventQPError:
			w.errors.rules = append(w.errors.rules, ruleOf(t))
		}
	}
	return w
}

// Frame takes a parsed frame and what the recorder made of it. A frame that the policy did not match fires nothing.
func (w *Wire) Frame(f *packet.Frame, p *roce.Packet, signal recorder.Signal) []Firing {
	if f.Filters == 0 {
		return nil
	}
	var firings []Firing
	for i := range w.watches {
		watch := &w.watches[i]
		if !watch.matches(p, signal) {
			continue
		}
		if watch.held++; watch.rested(f.Time) {
			firing := watch.fire(f.Time, watch.describe(p))
			firing.Src, firing.Dst = p.Src.Addr(), p.Dst.Addr()
			firings = append(firings, firing)
		}
	}
	return firings
}

func (w *frameWatch) matches(p *roce.Packet, signal recorder.Signal) bool {
	switch {
	case w.filter != nil:
		return w.filter.Match(p)
	case w.stall:
		return signal == recorder.Stall
	}
	kind, ok := p.CMKind()
	return ok && kind == roce.CMRej
}

func (w *frameWatch) rested(now int64) bool {
	return now-w.last >= stormInterval || w.last-now >= int64(clockStep)
}

func (w *frameWatch) fire(now int64, detail string) Firing {
	f := w.rule.firing(time.Unix(0, now), detail)
	f.Count, w.held, w.last = w.held, 0, now
	return f
}

func (w *frameWatch) describe(p *roce.Packet) string {
	path := p.Src.String() + " -> " + p.Dst.String()
	if cm, ok := p.CM(); ok && cm.Kind == roce.CMRej {
		return path + " reject: " + cm.Reason.String()
	}
	text := fmt.Sprintf("%s QP %#x %s PSN %d", path, p.QPN, p.Opcode.String(), p.PSN)
	if aeth, ok := p.AETH(); ok && !aeth.Syndrome.IsACK() {
		text += " " + aeth.Syndrome.String()
	}
	return text
}

// QPs is called once a batch, empty ones too, with the QPs that have appeared or changed. all returns the whole
// table. evidence says why a QP in the error state failed, or "" if nothing says that it did.
func (w *Wire) QPs(changed []packet.QP, all func() []packet.QP, evidence func(*packet.QP) string, now time.Time) []Firing {
	// A QP that has gone is no change, so filters are also bound again now and then.
	if w.needsQPs && (!w.bound || len(changed) > 0 || now.Sub(w.boundAt) >= rebindInterval) {
		w.bind(all())
		w.bound, w.boundAt = true, now
	}
	firings := w.errors.check(changed, evidence, now)
	for i := range w.watches {
		if watch := &w.watches[i]; watch.held > 0 && watch.rested(now.UnixNano()) {
			firings = append(firings, watch.fire(now.UnixNano(), ""))
		}
	}
	return firings
}

const rebindInterval = 5 * time.Second

func (w *Wire) bind(qps []packet.QP) {
	for i := range w.watches {
		if watch := &w.watches[i]; watch.filter != nil && watch.filter.NeedsQPs() {
			watch.filter, _ = watch.filter.Bind(qps) // a trigger may well wait for a process that is not there yet
		}
	}
}
