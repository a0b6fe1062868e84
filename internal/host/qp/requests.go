package qp

import (
	"sync/atomic"
	"time"
)

// requests lets the users of a Host ask for a listing, and learn when they have got it.
type requests struct {
	// wanted is nil while nobody lists the QPs.
	wanted atomic.Pointer[chan struct{}]
	// served is when the last whole listing began.
	served atomic.Pointer[time.Time]
}

// Hurry asks for the next listing to come as soon as it may, since a QP of interest may not live long.
func (r *requests) Hurry() {
	if wanted := r.wanted.Load(); wanted != nil {
		select {
		case *wanted <- struct{}{}:
		default:
		}
	}
}

// Awaits reports whether a listing from after that time is still to come.
func (r *requests) Awaits(since time.Time) bool {
	served := r.served.Load()
	return r.wanted.Load() != nil && (served == nil || served.Before(since))
}

// Serve is for whoever lists the QPs. Until stop is called, wanted tells of each call to Hurry.
func (r *requests) Serve() (wanted <-chan struct{}, stop func()) {
	c := make(chan struct{}, 1)
	r.wanted.Store(&c)
	return c, func() { r.wanted.CompareAndSwap(&c, nil) }
}

// Served tells that the listing which began at that time is in the table.
func (r *requests) Served(began time.Time) { r.served.Store(&began) }
