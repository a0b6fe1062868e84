package journal

import (
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/host/qp"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/rdma"
)

// Without probes, devices are listed at these intervals, or as much more seldom as the budget demands.
const (
	usualInterval = time.Second
	eagerInterval = 250 * time.Millisecond
	// retryInterval is for a device whose listing failed.
	retryInterval = 10 * time.Second
)

// device is how far the listing of one device has got. The journal's mutex guards it.
type device struct {
	followers  int
	followedAt time.Time
	// stale asks for a listing as soon as may be, and unsure for one that confirms which QPs have gone.
	stale, unsure bool
	// missed is set if a change may have gone unreported since the last listing began.
	missed   bool
	listedAt time.Time
	err      error
	// holders are the processes that may have DEVX QPs which the journal has not seen.
	holders []packet.Owner
}

// relist is for when events may have been missed.
func (j *journal) relist() {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, d := range j.devices {
		d.stale, d.missed = true, true
	}
	signal(j.wake)
}

// dueIn returns how long it is until a device's next listing, or false if it needs none.
func (j *journal) dueIn(name string, d *device) (time.Duration, bool) {
	var interval time.Duration
	switch isEager := func(s *Subscription) bool { return s.eager.Load() && slices.Contains(s.devices, name) }; {
	case d.stale:
	case errors.Is(d.err, errors.ErrUnsupported):
		return 0, false
	case d.err != nil && !errors.Is(d.err, os.ErrNotExist):
		interval = retryInterval
	case j.probes.Load() == nil && slices.ContainsFunc(j.subscriptions, isEager):
		interval = eagerInterval
	case j.probes.Load() == nil:
		interval = usualInterval
	case d.unsure:
		interval = qp.Linger
	default:
		return 0, false
	}
	return time.Until(d.listedAt.Add(interval)), true
}

// schedule returns the devices to list now. If there are none, next tells when to ask again, and may be nil.
func (j *journal) schedule() (due []string, next <-chan time.Time) {
	j.mu.Lock()
	defer j.mu.Unlock()
	var waits []time.Duration
	for _, name := range slices.Sorted(maps.Keys(j.devices)) {
		d := j.devices[name]
		d.stale = j.inventory.Wanted(name) || d.stale
		if wait, needed := j.dueIn(name, d); needed {
			// Devices that are nearly due join the round, to save wake-ups.
			if waits = append(waits, wait); wait < eagerInterval/2 {
				due = append(due, name)
			}
		}
	}
	if len(waits) == 0 {
		return nil, nil
	}
	if wait := max(slices.Min(waits), rdma.ListingRest()); wait > 0 {
		return nil, time.After(wait)
	}
	return due, nil
}

func (j *journal) keepListing(ctx context.Context) {
	for ctx.Err() == nil {
		due, next := j.schedule()
		for _, name := range due {
			if time.Sleep(rdma.ListingRest()); ctx.Err() != nil {
				return
			}
			j.listDevice(name)
		}
		if len(due) > 0 {
			continue
		}
		select {
		case <-ctx.Done():
		case <-j.wake:
		case <-j.inventory.Hurried():
		case <-next:
		}
	}
}

func (j *journal) listDevice(name string) {
	j.mu.Lock()
	d := j.devices[name]
	if d == nil {
		j.mu.Unlock()
		return
	}
	// With probes on its commands, only the processes that came before them can have hidden QPs.
	first := d.listedAt.IsZero() || d.err != nil
	missed := d.missed
	d.stale, d.missed = false, false
	j.mu.Unlock()

	j.sync()
	j.inventory.BeginListing()
	l := qp.Listing{Device: name, Began: time.Now(), Hidden: mayExist}
	var err error
	l.QPs, err = j.list(name)
	l.Ended = time.Now()
	j.sync()
	j.audit()
	j.mu.Lock()
	l.Journaled = j.probes.Load() != nil && !missed && !d.missed
	j.mu.Unlock()
	unsure := false
	if err == nil || errors.Is(err, os.ErrNotExist) { // A device that has gone has no QPs.
		unsure = j.inventory.Take(&l)
	} else {
		j.inventory.Skip(name, l.Began)
	}
	holders, recount := []packet.Owner(nil), err == nil && (first || j.devxFailure() != nil)
	if recount {
		holders = rdma.DEVXUsers(name)
	}

	j.mu.Lock()
	defer j.mu.Unlock()
	if d.listedAt, d.err, d.unsure = l.Ended, err, unsure; recount {
		d.holders = holders
	}
	j.listings++
	j.announceListed()
}

// mayExist is all that can be asked about a QP that no listing shows.
func mayExist(q *packet.QP) bool { return q.PID == 0 || rdma.IsRunning(q.PID) }

// announceListed is called with the mutex held.
func (j *journal) announceListed() {
	for _, s := range j.subscriptions {
		if !s.isListed && !slices.ContainsFunc(s.devices, func(name string) bool { return j.devices[name].listedAt.IsZero() }) {
			s.isListed = true
			close(s.listed)
		}
	}
}

// Err returns why the last listing of a device failed, or nil.
func (s *Subscription) Err(device string) error {
	j := s.journal
	j.mu.Lock()
	defer j.mu.Unlock()
	if d := j.devices[device]; d != nil {
		return d.err
	}
	return nil
}
