package monitor

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/packet"
)

const (
	// FailureLasts is how long a failure stays marked after the last sign of it.
	FailureLasts = 5 * time.Minute
	// maxUnlisted bounds the failed connections of a port that are kept after they have gone.
	maxUnlisted = 1024
)

// The kinds of Failure.
const (
	Stall    = "stall"
	FatalNAK = "fatal-nak"
	QPError  = "qp-error"
	RNR      = "rnr"
)

// Failure is why a connection counts as failed.
type Failure struct {
	Kind string `json:"kind"`
	// Time is when the QP failed, or else that of the last request before the failure was seen.
	Time time.Time `json:"time"`
	// Text is a clause, such as "its QP was put in the error state by its device".
	Text string `json:"text"`
}

// mayPass reports whether only retries or silence show it, so that the QP may yet go on.
func (f *Failure) mayPass() bool { return f.Kind == Stall || f.Kind == RNR }

// failures has a port's failed connections, each as it was last listed.
type failures map[Key]*failed

type failed struct {
	Connection
	// signAt is when there was last a sign of the failure.
	signAt time.Time
}

// failureOfFrames takes silence for a sign only if the capture has never paused.
func failureOfFrames(t *conn.Tally, partial bool) *Failure {
	switch {
	case t.Refused:
		return &Failure{Kind: FatalNAK, Time: t.FailedAt.UTC(), Text: "a request was refused with a fatal NAK"}
	case t.Stalled:
		return &Failure{Kind: Stall, Time: t.FailedAt.UTC(), Text: "a request was sent again and again in vain"}
	case t.NotReady && !partial:
		return &Failure{Kind: RNR, Time: t.FailedAt.UTC(), Text: "the receiver was not ready, and the sender gave up"}
	}
	return nil
}

// failureOf returns nil for a QP that only a listing shows in the error state, unless the journal can vouch that its owner did not put it there.
func (p *port) failureOf(q *packet.QP) *Failure {
	if q == nil {
		return nil
	}
	change, ok := q.Failure()
	if !ok || change.Cause == packet.CauseListed && !p.journaled {
		return nil
	}
	return &Failure{Kind: QPError, Time: change.Time.UTC(), Text: "its QP " + text.Failure(change.Cause)}
}

// markFailures sets the Failure of the port's connections, which have that of this interval's frames. It returns the
// failed ones that are not among them.
func (p *port) markFailures(listed []Connection, now time.Time) (unlisted []Connection) {
	present, named := map[Key]bool{}, map[Key]bool{}
	for i := range listed {
		if p.mark(&listed[i], now) {
			present[listed[i].Key()] = true
		}
	}
	maps.DeleteFunc(p.failures, func(key Key, f *failed) bool {
		if now.Sub(f.signAt) > FailureLasts {
			return true
		}
		// A lone direction lives on in the connection that it was paired into.
		return !present[key] && !f.Ended && f.ID != nil && f.Paired == nil && slices.ContainsFunc(listed, func(c Connection) bool { return c.Continues(&f.Connection) })
	})
	for _, f := range p.failures {
		for _, end := range f.Ends {
			if end.QP != nil && f.ID != nil {
				named[keyOf(p.name, end.QP)] = true
			}
		}
	}
	// A QP may fail with no frame captured, or go before the interval ends. A filter cannot be applied to it.
	for i := range p.recentQPs {
		if q := &p.recentQPs[i]; p.failureOf(q) != nil && p.options.Filter.String() == "" && !named[keyOf(p.name, q)] {
			p.mark(new(p.rowOf(q)), now)
		}
	}
	for key, f := range p.failures {
		if named[key] && !present[key] {
			delete(p.failures, key)
		} else if !present[key] {
			unlisted = append(unlisted, f.Connection)
		}
	}
	slices.SortFunc(unlisted, func(a, b Connection) int {
		return cmp.Or(b.Failure.Time.Compare(a.Failure.Time), a.Key().ID-b.Key().ID, cmp.Compare(a.Key().QPN, b.Key().QPN))
	})
	for i := maxUnlisted; i < len(unlisted); i++ {
		delete(p.failures, unlisted[i].Key())
	}
	return unlisted[:min(len(unlisted), maxUnlisted)]
}

// mark brings one connection's Failure up to date, and reports whether it has one.
func (p *port) mark(c *Connection, now time.Time) bool {
	key, signAt := c.Key(), now
	before := p.failures[key]
	for i := range c.Ends {
		if before != nil && c.Ends[i].QP == nil && same(c.Ends[i].QPN, before.Ends[i].QPN) {
			c.Ends[i].QP = before.Ends[i].QP
		}
		if ofQP := p.failureOf(c.Ends[i].QP); ofQP != nil && (c.Failure == nil || c.Failure.mayPass()) {
			c.Failure, signAt = ofQP, ofQP.Time
		}
	}
	switch lately, _ := c.Sums(); {
	case before == nil:
	case c.Failure == nil && before.Failure.mayPass() && lately.Operations != (conn.Operations{}):
		// It has recovered.
	case c.Failure == nil:
		c.Failure, signAt = before.Failure, before.signAt
	case c.Failure.Kind == before.Failure.Kind:
		c.Failure = before.Failure
	}
	if c.Failure == nil || now.Sub(signAt) > FailureLasts {
		c.Failure = nil
		delete(p.failures, key)
		return false
	}
	// It keeps its totals, as copies: the originals would hold on to all of the interval's tallies and QPs.
	kept := &failed{*c, signAt}
	kept.ID, kept.IdleSeconds = copyOf(c.ID), nil
	for i := range kept.Ends {
		end := &kept.Ends[i]
		end.QP, end.Total, end.Interval, end.Latency, end.BitsPerSecond = copyOf(end.QP), copyOf(end.Total), nil, nil, nil
	}
	p.failures[key] = kept
	return true
}

func copyOf[T any](p *T) *T {
	if p == nil {
		return nil
	}
	return new(*p)
}

func same[T comparable](a, b *T) bool { return a != nil && b != nil && *a == *b }
