package qp

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/rocecap/rocecap/packet"
)

// Past joins accounts of one host's QPs, such as the journal on disk, the daemon's memory and a listing, into one
// entry for each QP. Give it the oldest account first.
type Past struct {
	// Since leaves out the QPs that went before it.
	Since time.Time
	// open has the latest QP of each name that is not known to have gone.
	open  map[Name]*packet.QP
	ended map[life]*packet.QP
	// starts counts the daemons' starts, and earlyStarts those before Since. told has starts as of each open QP's last account.
	starts, earlyStarts int
	told                map[Name]int
}

// life tells a QP from all others, of any time.
type life struct {
	name           Name
	created, ended int64
	rqpn           uint32
}

func lifeOf(q *packet.QP) life {
	if q.Created.IsZero() {
		return life{name: NameOf(q), ended: nanoseconds(q.Destroyed), rqpn: q.RQPN}
	}
	return life{name: NameOf(q), created: q.Created.UnixNano(), rqpn: q.RQPN}
}

// Add takes a later account of a QP, and keeps it.
func (p *Past) Add(q *packet.QP) {
	if p.open == nil {
		p.open, p.ended, p.told = map[Name]*packet.QP{}, map[life]*packet.QP{}, map[Name]int{}
	}
	name := NameOf(q)
	switch last := p.open[name]; {
	case last == nil:
	case isAfter(last, q):
		p.end(q)
		return
	case !Same(q, last) || !q.Created.IsZero() && !q.Created.Equal(last.Created):
		if !p.WentEarly(last) {
			p.end(last)
		}
	case q.Created.IsZero() && (!last.Created.IsZero() || len(q.States) == 0):
		// Only an earlier daemon saw how it was set up.
		whole := Complete(*last, q)
		for _, change := range q.States {
			if !slices.Contains(whole.States, change) {
				whole.States = append(whole.States, change)
			}
		}
		whole.State, whole.Destroyed = q.State, q.Destroyed
		q = &whole
	}
	if p.open[name], p.told[name] = q, p.starts; !q.Destroyed.IsZero() {
		delete(p.open, name)
		delete(p.told, name)
		p.end(q)
	}
}

// isAfter reports whether a QP got its number after another had gone, which two accounts may both tell of.
func isAfter(later, q *packet.QP) bool {
	return !q.Destroyed.IsZero() && later.Created.After(q.Destroyed)
}

func (p *Past) end(q *packet.QP) {
	if q.Destroyed.IsZero() || !q.Destroyed.Before(p.Since) {
		p.ended[lifeOf(q)] = q
	}
}

// Restart tells that a daemon started, whose listing has all the QPs that still existed then, except DEVX QPs.
func (p *Past) Restart(at time.Time) {
	if p.starts++; at.Before(p.Since) {
		p.earlyStarts = p.starts
	}
	p.Reach(at)
}

// Reach tells that all accounts so far are from before a time.
func (p *Past) Reach(at time.Time) {
	if at.Before(p.Since) {
		clear(p.ended)
	}
}

// IsCurrent reports whether the latest daemon has told of an open QP.
func (p *Past) IsCurrent(q *packet.QP) bool { return p.told[NameOf(q)] == p.starts }

// WentEarly reports whether an open QP is missing from the listing of a daemon that started before Since.
func (p *Past) WentEarly(q *packet.QP) bool { return !q.DEVX && p.told[NameOf(q)] < p.earlyStarts }

// QPs returns those that are not known to have gone, and the others.
func (p *Past) QPs() (open, ended []*packet.QP) {
	open, ended = slices.Collect(maps.Values(p.open)), slices.Collect(maps.Values(p.ended))
	// A later account may have taken up again a QP that an earlier one had moved past.
	return open, slices.DeleteFunc(ended, func(q *packet.QP) bool {
		current := p.open[NameOf(q)]
		return current != nil && cmp.Or(q.Destroyed, current.Destroyed).IsZero() && lifeOf(current) == lifeOf(q)
	})
}
