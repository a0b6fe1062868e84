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
	// questionsAtOnce are answered together. A more urgent one waits for no more.
	questionsAtOnce = 32
)

// lister is a *rdma.Lister.
type lister interface {
	Rest() time.Duration
	All(publish func([]packet.QP)) ([]packet.QP, error)
	Some(numbers []uint32) []packet.QP
}

// device is how far the listing of one device has got. The journal's mutex guards it.
type device struct {
	lister     lister
	followers  int
	followedAt time.Time
	// stale asks for a listing as soon as may be, and unsure for one that confirms which QPs have gone.
	stale, unsure bool
	// missed is set if a change may have gone unreported since the last listing began.
	missed bool
	// listing and asking are set while a goroutine does that, and mending while the listing makes up for missed changes.
	listing, asking, mending bool
	// rested is set once the latest listing has had to, and behind is as in Subscription.Behind.
	rested, behind bool
	listedAt       time.Time
	err            error
	// holders are the processes that may have DEVX QPs which the journal has not seen.
	holders []packet.Owner
}

// relist is for when events may have been missed.
func (j *journal) relist() {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, d := range j.devices {
		d.stale, d.missed, d.behind = true, true, true
	}
	j.announce()
	signal(j.wake)
}

// dueIn returns how long it is until a device's next listing, or false if it needs none.
func (j *journal) dueIn(name string, d *device) (time.Duration, bool) {
	var interval time.Duration
	switch isEager := func(s *Subscription) bool { return s.eager.Load() && slices.Contains(s.devices, name) }; {
	case d.listing:
		return 0, false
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
	return max(time.Until(d.listedAt.Add(interval)), d.lister.Rest()), true
}

// schedule starts the work that is due. Each card has its own firmware, so no device waits for another.
// It returns when to call it again, or nil.
func (j *journal) schedule() <-chan time.Time {
	j.mu.Lock()
	defer j.mu.Unlock()
	waits := map[string]time.Duration{}
	for name, d := range j.devices {
		if !d.asking && j.inventory.HasQuestions(name) {
			d.asking = true
			go j.askDevice(name, d)
		}
		d.stale = j.inventory.Wanted(name) || d.stale
		if wait, needed := j.dueIn(name, d); needed {
			waits[name] = wait
		}
	}
	if len(waits) == 0 {
		return nil
	}
	if wait := slices.Min(slices.Collect(maps.Values(waits))); wait > 0 {
		return time.After(wait)
	}
	for name, wait := range waits {
		// Devices that are nearly due join the round, to save wake-ups.
		if d := j.devices[name]; wait < eagerInterval/2 && d.lister.Rest() == 0 {
			d.listing, d.mending, d.stale, d.missed, d.rested = true, d.missed, false, false, false
			go j.listDevice(name, d)
		}
	}
	return time.After(0)
}

func (j *journal) keepListing(ctx context.Context) {
	for ctx.Err() == nil {
		select {
		case <-j.schedule():
		case <-ctx.Done():
		case <-j.wake:
		case <-j.inventory.Hurried():
		}
	}
}

func (j *journal) begin(name string) *qp.Listing {
	j.sync()
	l := &qp.Listing{Device: name, Began: time.Now(), Hidden: mayExist}
	j.inventory.Begin(l)
	return l
}

// fill makes QPs that the kernel has just told of the latest part of a listing.
func (j *journal) fill(l *qp.Listing, d *device, qps []packet.QP) {
	l.QPs, l.Ended = qps, time.Now()
	j.sync()
	j.audit()
	j.mu.Lock()
	defer j.mu.Unlock()
	l.Journaled = j.probes.Load() != nil && !d.mending && !d.missed
}

func (j *journal) askDevice(name string, d *device) {
	l := j.begin(name)
	j.fill(l, d, d.lister.Some(j.inventory.Questions(name, questionsAtOnce)))
	j.inventory.TakeAnswers(l)
	j.mu.Lock()
	defer j.mu.Unlock()
	d.asking = false
	signal(j.wake)
}

func (j *journal) listDevice(name string, d *device) {
	j.mu.Lock()
	// With probes on its commands, only the processes that came before them can have hidden QPs.
	first := d.listedAt.IsZero() || d.err != nil
	j.mu.Unlock()

	l := j.begin(name)
	last, err := d.lister.All(func(part []packet.QP) {
		j.fill(l, d, part)
		j.inventory.TakePart(l)
		j.mu.Lock()
		defer j.mu.Unlock()
		d.rested, d.behind = true, d.behind || j.probes.Load() == nil
		j.announce()
	})
	j.fill(l, d, last)
	unsure := false
	if err == nil || errors.Is(err, os.ErrNotExist) { // A device that has gone has no QPs.
		unsure = j.inventory.Take(l)
	} else {
		j.inventory.Skip(l)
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
	// Without probes, a new QP waits as long for the next listing.
	d.listing, d.mending, d.behind = false, false, d.missed || d.rested && j.probes.Load() == nil
	j.listings++
	j.announce()
	signal(j.wake)
}

// mayExist is all that can be asked about a QP that no listing shows.
func mayExist(q *packet.QP) bool { return q.PID == 0 || rdma.IsRunning(q.PID) }

// announce tells the subscriptions how far their devices have got. It is called with the mutex held.
func (j *journal) announce() {
	for _, s := range j.subscriptions {
		s.behind.Store(slices.ContainsFunc(s.devices, func(name string) bool { return j.devices[name].behind }))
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
