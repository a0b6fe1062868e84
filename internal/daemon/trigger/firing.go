// Package trigger decides when there is an incident. Counters and Wire watch a
// port and its frames, and a Gate turns their firings into incidents.
package trigger

import (
	"fmt"
	"time"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/roce"
)

// The kinds of firing.
const (
	KindCounter  = "counter"
	KindFrame    = "frame"
	KindEvent    = "event"
	KindSnapshot = "snapshot"
	KindFleet    = "fleet" // another host's incident; Name is that host
)

// Firing is a trigger going off. Its JSON form is that of an incident's trigger.
type Firing struct {
	Kind string `json:"kind"`
	// Name is the counter's own name, the filter or the event.
	Name   string    `json:"name"`
	Detail string    `json:"detail,omitzero"`
	Time   time.Time `json:"time"`
	// Port, Before and After are for counters. Port is an RDMA port or a netdev.
	Port   string  `json:"port,omitzero"`
	Before *uint64 `json:"before,omitempty"`
	After  *uint64 `json:"after,omitempty"`
	// Count is how many firings this one stands for; 0 is taken as 1.
	Count uint64 `json:"count,omitzero"`
	// Flow is the one that fired, if any did.
	Flow flow.Key `json:"-"`

	rule rule
	sign
	// failure is set if work failed or may have. Otherwise the firing only shows something that the user asked to see.
	failure bool
	// anonymous is set if nothing tells this fault from others, so that it must be taken for a new one.
	anonymous bool
	// qp keeps a firing that names a QP apart from others of the same fault in an incident's list.
	qp string
}

// sign says which failure a firing tells of.
type sign struct {
	fault fault
	// instance tells apart the failures of one fault, as a flow can stall again and a QPN is used again. With 0, this is
	// another sign of the latest.
	instance uint64
}

// fault is what one trigger's firings have in common if they tell of the same trouble.
type fault struct {
	flow flow.Key
	// code is fatalCode or a reject's reason, and name is a counter or a port.
	code uint32
	name string
	// service is what a CM request asked for.
	service roce.ServiceID
	// sender is that of a pause frame.
	sender roce.MAC
}

// Recorded returns the firing as a capture file has it.
func (f Firing) Recorded() capfile.Trigger {
	return capfile.Trigger{Time: f.Time.UTC(), Text: f.String(), Asked: f.Asked(), Flow: f.Flow}
}

func instanceAt(psn uint32, syndrome roce.Syndrome) uint64 {
	return 1<<32 | uint64(syndrome)<<24 | uint64(psn)
}

// rule identifies a configured trigger by its contents, which a reload leaves equal.
type rule struct {
	kind, text       string
	increase         uint64
	within, cooldown time.Duration
}

func ruleOf(t *config.Trigger) rule {
	r := rule{kind: KindEvent, text: t.Event, cooldown: t.Cooldown}
	switch {
	case t.Counter != "":
		r.kind, r.text, r.increase, r.within = KindCounter, t.Counter, max(t.Increase, 1), t.Within
	case t.Frame != nil:
		r.kind, r.text = KindFrame, t.Frame.String()
	}
	return r
}

func (r rule) firing(at time.Time, detail string) Firing {
	return Firing{Kind: r.kind, Name: r.text, Detail: detail, Time: at, Count: 1, rule: r}
}

// Snapshot returns the firing for a snapshot that somebody asked for.
func Snapshot(now time.Time) Firing {
	return Firing{Kind: KindSnapshot, Name: KindSnapshot, Time: now, Count: 1}
}

// Asked reports whether somebody asked for the incident, as opposed to something going wrong here.
func (f Firing) Asked() bool { return f.Kind == KindSnapshot || f.Kind == KindFleet }

// String says what fired, in one line that is safe for a terminal.
func (f Firing) String() string {
	s := f.Kind + " " + f.Name
	switch {
	case f.Kind == KindSnapshot:
		s = "a snapshot was asked for"
	case f.Kind == KindFleet:
		s = f.Name + " asked for this end"
	case f.Kind == KindFrame:
		s = "a frame matched " + text.Quote(f.Name)
	case f.Before != nil && f.After != nil:
		if f.Port != "" {
			s += " of " + f.Port
		}
		s += fmt.Sprintf(" rose from %d to %d", *f.Before, *f.After)
	}
	if f.Detail != "" {
		s += ": " + f.Detail
	}
	return text.Line(s)
}
