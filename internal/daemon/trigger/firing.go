// Package trigger decides when there is an incident. Counters and Wire watch a
// port and its frames, and a Gate turns their firings into incidents.
package trigger

import (
	"fmt"
	"net/netip"
	"time"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/plaintext"
)

// The kinds of firing.
const (
	KindCounter  = "counter"
	KindFrame    = "frame"
	KindEvent    = "event"
	KindSnapshot = "snapshot"
	KindFleet    = "fleet" // another host's incident; Name is that host
)

const (
	eventStall    = "stall"
	eventQPError  = "qp-error"
	eventCMReject = "cm-reject"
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
	// Src and Dst are the addresses of the frame that fired, if one did.
	Src netip.Addr `json:"-"`
	Dst netip.Addr `json:"-"`

	rule rule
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
	text := f.Kind + " " + f.Name
	switch {
	case f.Kind == KindSnapshot:
		text = "a snapshot was asked for"
	case f.Kind == KindFleet:
		text = f.Name + " asked for this end"
	case f.Kind == KindFrame:
		text = "a frame matched " + plaintext.Quote(f.Name)
	case f.Before != nil && f.After != nil:
		if f.Port != "" {
			text += " of " + f.Port
		}
		text += fmt.Sprintf(" rose from %d to %d", *f.Before, *f.After)
	}
	if f.Detail != "" {
		text += ": " + f.Detail
	}
	return plaintext.Line(text)
}
