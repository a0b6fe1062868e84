package qp

import (
	"time"

	"github.com/rocecap/rocecap/packet"
)

// Watcher lists the QPs of some devices, and paces the listings: the driver is asked about
// each QP, so a slow listing is followed by a long rest. It belongs to one goroutine at a time.
type Watcher struct {
	Devices []string
	// List is rdma.QPs, except in tests.
	List func(device string) ([]packet.QP, error)
	// The rest is RestFactor times as long as the listing took, and at most MaxRest.
	RestFactor int
	MaxRest    time.Duration

	restUntil time.Time
}

// Poll lists each device now, even during a rest, and hands the results to listed.
func (w *Watcher) Poll(listed func(device string, qps []packet.QP, err error)) {
	start := time.Now()
	for _, device := range w.Devices {
		qps, err := w.List(device)
		listed(device, qps, err)
	}
	w.restUntil = time.Now().Add(min(time.Duration(w.RestFactor)*time.Since(start), w.MaxRest))
}

// Rest returns how long to wait before the next Poll, or 0.
func (w *Watcher) Rest() time.Duration { return max(time.Until(w.restUntil), 0) }

// Update takes a listing of all the QPs, for a Host that the journal does not follow.
func (h *Host) Update(listing []packet.QP, now time.Time) {
	if h.inventory.Load() == nil {
		NewInventory().Attach(h, []string{AllDevices})()
	}
	if len(listing) > 0 {
		h.inventory.Load().Take(&Listing{Device: listing[0].Device, QPs: listing, Began: now, Ended: now})
	}
}
