package daemon

import (
	"cmp"
	"os"
	"slices"
	"time"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/host/counters"
	"github.com/rocecap/rocecap/internal/source"
)

const (
	// mostOutages is how many of a port's latest link outages are remembered.
	mostOutages = 64
	// recentUse is how long after its last traffic a port still counts as in use.
	recentUse = 5 * time.Minute
	// trafficInterval is how often the byte counters are read. A source that is open may be none, or stand by.
	trafficInterval = 10 * time.Second
)

// linkHistory is the outages of a tap's link, oldest first. The tap's mutex guards it against the control loop.
type linkHistory struct {
	outages []capfile.LinkDown
	// state is unknown until the first look. A link that is down by then has no outage, since nobody saw it go.
	state source.LinkState
}

func (h *linkHistory) isDown() bool {
	return h.state == source.LinkDown || h.state == source.LinkRemoved
}

func (h *linkHistory) wasNeverUp() bool { return h.isDown() && len(h.outages) == 0 }

func (h *linkHistory) since(from time.Time) []capfile.LinkDown {
	return slices.DeleteFunc(slices.Clone(h.outages), func(down capfile.LinkDown) bool { return !down.To.IsZero() && down.To.Before(from) })
}

// covers reports whether the last outage ended after that time. A poll can see the link up while older events still wait.
func (h *linkHistory) covers(at time.Time) bool {
	n := len(h.outages)
	return n > 0 && at.Before(h.outages[n-1].To) && !at.Before(h.outages[n-1].From)
}

// current returns the outage that has not ended, or nil.
func (h *linkHistory) current() *capfile.LinkDown {
	if n := len(h.outages); n > 0 && h.outages[n-1].To.IsZero() {
		return &h.outages[n-1]
	}
	return nil
}

// portUse is when a port last had RDMA traffic.
type portUse struct {
	at time.Time
	// frames is the count of RoCE frames at the last look, and bytes the last reading of the port's counters.
	frames    uint64
	bytes     counters.Traffic
	nextBytes time.Time
}

// followLink acts at once on a change of the netdev. The event has the state that it had then, so no flap is missed.
func (t *tap) followLink(event source.LinkEvent) {
	if t.locator.IsNetdev(event) {
		if event.Fell && !t.link.covers(event.Time) {
			t.setLink(event.State, event.Time)
		}
		if event.State == source.LinkRemoved && t.locator.Target.Device == nil {
			t.loseSource("the device was away")
		}
	}
	now := time.Now()
	t.supervisor.ResetBackOff()
	t.follow(t.locator.Refresh(now, t.locator.Err != nil || event.State == source.LinkRemoved))
	t.checkLink(now)
	t.reconcile(now)
}

// checkLink polls, as the state of an RDMA port comes with no event.
func (t *tap) checkLink(now time.Time) {
	t.noteUse(now)
	state := t.locator.Link()
	t.setLink(state, time.Now()) // The time is taken after the state, so that the outage covers the events before it.
}

func (t *tap) setLink(state source.LinkState, at time.Time) {
	before, port := t.link.state, cmp.Or(t.locator.Label(), t.name)
	if state == before || state == source.LinkUnknown {
		return
	}
	down := capfile.LinkDown{Port: port, From: at.UTC(), InUse: before == source.LinkUp && t.isInUse(at)}
	t.mu.Lock()
	t.link.state = state
	if before == source.LinkUp {
		t.link.outages = append(t.link.outages[len(t.link.outages)/mostOutages:], down)
		for _, r := range t.rails() {
			if r.recorder != nil {
				r.batch.LinksDown = append(r.batch.LinksDown, down)
			}
		}
	}
	current := t.link.current()
	if current != nil && state == source.LinkUp {
		current.To = at.UTC()
	} else if current != nil && state == source.LinkRemoved {
		current.Removed = true
	}
	t.mu.Unlock()
	t.wake()

	if before == source.LinkUp {
		t.log.Warn("the link went down", "port", port, "in_use", down.InUse)
	} else if current != nil && state == source.LinkUp {
		t.log.Info("the link is up again", "port", port, "down_for", at.Sub(current.From).Round(time.Millisecond))
	}
}

func (t *tap) noteUse(now time.Time) {
	var frames uint64
	watched := false
	for _, r := range t.rails() {
		frames = max(frames, r.counts.RoCE)
		watched = watched || slices.ContainsFunc(r.Triggers, func(one config.Trigger) bool { return one.Event == config.EventLink })
	}
	if frames > t.use.frames {
		t.use.at = now
	}
	t.use.frames = frames
	if !watched || t.sampler == nil || now.Before(t.use.nextBytes) {
		return
	}
	bytes := t.sampler.PortTraffic(now)
	if rate := bytes.RateSince(t.use.bytes); rate.In+rate.Out > 0 {
		t.use.at = now
	}
	t.use.bytes, t.use.nextBytes = bytes, now.Add(trafficInterval)
}

// isInUse reports whether the port lately had traffic or QPs.
func (t *tap) isInUse(now time.Time) bool {
	t.collectCounts()
	t.use.nextBytes = time.Time{}
	if t.noteUse(time.Now()); now.Sub(t.use.at) < recentUse {
		return true
	}
	port := t.locator.Target.Port
	// Drivers keep QPs of their own, and so does this process's sniffer.
	return t.qps.Working(port.Device, port.Number, os.Getpid())
}
