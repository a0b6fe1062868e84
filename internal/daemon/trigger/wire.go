package trigger

import (
	"time"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/recorder"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// events makes the detector of each event that a configuration can name.
var events = map[string]func(rule) detector{
	config.EventStall:    newStalls,
	config.EventCMReject: newRejects,
	config.EventQPError:  newQPErrors,
	config.EventFatalNAK: newFatalNAKs,
	config.EventLink:     newLinks,
	config.EventLatency:  newSlowdowns,
}

// detector watches for one trigger.
type detector interface {
	endBatch(*Batch) []Firing
}

// refusalDetector is a detector that also looks at fatal NAKs and CM rejects.
type refusalDetector interface {
	refusal(at int64, p *roce.Packet, service roce.ServiceID) (Firing, bool)
}

// Batch is what is known at the end of a batch of frames.
type Batch struct {
	Now    time.Time
	Stalls []recorder.Stall
	// Slowdowns are those that have just been found.
	Slowdowns []capfile.Slowdown
	// Changed has the QPs that have appeared or changed.
	Changed []packet.QP
	// Evidence says why a QP in the error state failed, if anything says that it did.
	Evidence func(*packet.QP) recorder.Trouble
	// Unreported is as Counters.UnreportedFailure, and ListQPs asks for a listing, which may find the QP.
	Unreported int64
	ListQPs    func()
	// LinksDown are the outages that have begun.
	LinksDown []capfile.LinkDown
}

// Wire watches one policy's frames and QPs. It belongs to one goroutine.
type Wire struct {
	detectors []detector
	// filters see every frame, so they are spared the cost of a call through an interface.
	filters  []*matches
	refusals []refusalDetector
}

// NewWire takes the frame and event triggers, and ignores the others.
func NewWire(triggers []config.Trigger) *Wire {
	w := new(Wire)
	for i := range triggers {
		var d detector
		switch t := &triggers[i]; {
		case t.Frame != nil:
			m := &matches{throttle: throttle{rule: ruleOf(t)}, filter: t.Frame}
			d, w.filters = m, append(w.filters, m)
		case t.Event != "":
			d = events[t.Event](ruleOf(t))
		default:
			continue
		}
		w.detectors = append(w.detectors, d)
		if r, ok := d.(refusalDetector); ok {
			w.refusals = append(w.refusals, r)
		}
	}
	return w
}

// Frame takes a parsed frame. One that the policy did not match fires nothing. service is what a CM reject refuses, if known.
func (w *Wire) Frame(f *packet.Frame, p *roce.Packet, service roce.ServiceID) (firings []Firing) {
	if f.Filters == 0 {
		return nil
	}
	for _, d := range w.filters {
		if !d.match(p, f.Time) {
			continue
		}
		if firing, ok := d.fireFor(f.Time, p, service); ok {
			firings = append(firings, firing)
		}
	}
	if !isRefusal(p) {
		return firings
	}
	for _, d := range w.refusals {
		if firing, ok := d.refusal(f.Time, p, service); ok {
			firings = append(firings, firing)
		}
	}
	return firings
}

// Pause takes a pause frame, whether or not the policy matched it.
func (w *Wire) Pause(at int64, pause *roce.Pause) (firings []Firing) {
	for _, d := range w.filters {
		if firing, ok := d.fireForPause(at, pause); ok {
			firings = append(firings, firing)
		}
	}
	return firings
}

// EndBatch is called after every batch, even an empty one.
func (w *Wire) EndBatch(b *Batch) (firings []Firing) {
	for _, d := range w.detectors {
		firings = append(firings, d.endBatch(b)...)
	}
	return firings
}
