package daemon

import (
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/internal/cmcontext"
	"github.com/rocecap/rocecap/internal/control"
	"github.com/rocecap/rocecap/internal/incident"
	"github.com/rocecap/rocecap/internal/source"
	"github.com/rocecap/rocecap/internal/trigger"
	"github.com/rocecap/rocecap/packet"
)

const (
	// stuckAfter is how long a tap may show no sign of life before the watchdog goes unfed.
	stuckAfter = 30 * time.Second
	// statusPatience is how long a status waits for fresh counts.
	statusPatience = 300 * time.Millisecond
)

var errTapClosed = errors.New("the policy has been stopped")

// tap is one attachment to a port, and the policies that share its frames.
// Its pump goroutine moves the frames, and its steward does all that may block.
type tap struct {
	*shared
	name   string
	kind   source.Kind
	mirror bool

	requests    chan func()
	done        chan struct{}
	stewardBeat atomic.Int64
	pumpBeat    atomic.Int64 // 0 while there is no pump

	stewardship // for the steward alone

	mu sync.Mutex
	// slots are the policies by their bit in a frame's Filters. Only the steward changes them.
	slots      [packet.MaxFilters]*policy
	label      string // what name resolves to, or ""
	interfaces []packet.Interface
	problem    error
	horizon    int64 // frames before this time have been dispatched
	handshakes *cmcontext.Archive
	owners     *incident.Owners
	currentQPs []packet.QP
}

func newTap(s *shared, p *config.Policy) *tap {
	t := &tap{
		shared: s, name: p.Target(), kind: source.Kind(p.Source), mirror: p.Mirror,
		requests: make(chan func()), done: make(chan struct{}), owners: incident.NewOwners(),
		// Until the source is open, for an incident without frames.
		interfaces: []packet.Interface{{Name: p.Target(), Source: p.Source, Link: packet.LinkEthernet}},
	}
	t.place = newPlace(t.name)
	t.label = t.place.label()
	t.stewardBeat.Store(int64(sinceStart()))
	return t
}

var processStart = time.Now()

func sinceStart() time.Duration { return time.Since(processStart) }

// policies needs the mutex, except on the steward.
func (t *tap) policies() iter.Seq2[int, *policy] {
	return func(yield func(int, *policy) bool) {
		for slot, p := range &t.slots {
			if p != nil && !yield(slot, p) {
				return
			}
		}
	}
}

// runs reports whether the tap has this policy, and can keep it.
func (t *tap) runs(c *config.Policy) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.ContainsFunc(t.slots[:], func(p *policy) bool {
		return p != nil && p.Name == c.Name && p.Target() == c.Target() && p.Source == c.Source && p.Mirror == c.Mirror
	})
}

// capturesLike is for a tap that has not started.
func (t *tap) capturesLike(other *tap) bool {
	other.mu.Lock()
	defer other.mu.Unlock()
	return t.kind == other.kind && t.mirror == other.mirror && t.label != "" && t.label == other.label
}

// checkTogether refuses filters that fit the kernel one by one but not on one port.
func checkTogether(policies []config.Policy) error {
	var filters []*filter.Filter
	for _, p := range policies {
		filters = append(filters, p.Filter)
	}
	if _, err := filter.Compile(filters); err != nil {
		return fmt.Errorf("policies on %s: %w", policies[0].Target(), err)
	}
	return nil
}

// do runs a function on the steward, and waits for it.
func (t *tap) do(f func() error) error {
	result := make(chan error, 1)
	select {
	case t.requests <- func() { result <- f() }:
		return <-result
	case <-t.done:
		return errTapClosed
	}
}

func (t *tap) configure(policies []config.Policy, poll time.Duration) error {
	return t.do(func() error { return t.adopt(policies, poll) })
}

func (t *tap) close() {
	_ = t.do(func() error { t.ending = true; return nil }) // A tap that has ended needs no telling.
	<-t.done
}

func (t *tap) currentProblem() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.problem
}

func (t *tap) isStuck() bool {
	limit := int64(sinceStart() - stuckAfter)
	pump := t.pumpBeat.Load()
	return t.stewardBeat.Load() < limit || pump != 0 && pump < limit
}

func (t *tap) status() (all []control.PolicyStatus) {
	harvested := make(chan struct{})
	select {
	case t.requests <- func() { t.harvest(); close(harvested) }:
		<-harvested
	case <-t.done:
	case <-time.After(statusPatience):
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, p := range t.policies() {
		all = append(all, p.status())
	}
	return all
}

// snapshot starts or joins an incident of the named policy, or of all.
func (t *tap) snapshot(name string) (open []*openIncident, err error) {
	err = t.do(func() (failure error) {
		firing := trigger.Snapshot(time.Now())
		for _, p := range t.policies() {
			if p.recorder == nil || name != "" && p.Name != name {
				continue
			}
			t.fireAwake(p, []trigger.Firing{firing}, func() {
				if p.open == nil {
					failure = fmt.Errorf("policy %s is still writing its earlier incidents: try again shortly", p.Name)
					return
				}
				open = append(open, p.open)
			})
		}
		return failure
	})
	return open, err
}
