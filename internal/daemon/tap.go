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
	"github.com/rocecap/rocecap/internal/capfile/handshake"
	"github.com/rocecap/rocecap/internal/daemon/control"
	"github.com/rocecap/rocecap/internal/daemon/trigger"
	"github.com/rocecap/rocecap/internal/host/qp"
	"github.com/rocecap/rocecap/internal/source"
	"github.com/rocecap/rocecap/packet"
)

const (
	// stuckAfter is how long either goroutine of a tap may hang before systemd's watchdog is no longer notified.
	stuckAfter = 30 * time.Second
	// statusTimeout is how long a status waits for fresh counts.
	statusTimeout = 300 * time.Millisecond
)

var errTapClosed = errors.New("the policy has been stopped")

// tap is one attachment to a port, and the policies that share its frames.
// One goroutine dispatches the frames. Another, the control loop, does all that may block.
type tap struct {
	*shared
	name   string
	kind   source.Kind
	mirror bool

	// drops returns how many frames of each slot the sources have dropped.
	drops func() [packet.MaxFilters]uint64

	requests chan func()
	// lossWanted has the control loop call askForLoss.
	lossWanted chan struct{}
	done       chan struct{}
	// The heartbeats are times since the process started.
	loopBeat, dispatchBeat atomic.Int64

	loopState

	mu sync.Mutex
	// slots are the policies by their bit in a frame's Filters. Only the control loop changes them.
	slots      [packet.MaxFilters]*policy
	label      string // what name resolves to, or ""
	interfaces []packet.Interface
	lastFrames []int64 // the time of each interface's last frame
	problem    error
	horizon    int64 // frames before this time have been dispatched
	handshakes *handshake.Archive
	qps        qp.Host
	link       linkHistory
}

func newTap(s *shared, p *config.Policy) *tap {
	t := &tap{
		shared: s, name: p.Target(), kind: source.Kind(p.Source), mirror: p.Mirror,
		requests: make(chan func()), lossWanted: make(chan struct{}, 1), done: make(chan struct{}),
		// Until the source is open, for an incident without frames.
		interfaces: []packet.Interface{{Name: p.Target(), Source: p.Source, Link: packet.LinkEthernet}},
	}
	t.locator, t.supervisor = source.NewLocator(t.name), source.NewSupervisor(t)
	t.label, t.drops = t.locator.Label(), t.supervisor.Drops
	t.loopBeat.Store(int64(sinceStart()))
	t.dispatchBeat.Store(int64(sinceStart()))
	return t
}

var processStart = time.Now()

func sinceStart() time.Duration { return time.Since(processStart) }

// policies needs the mutex, except in the control loop.
func (t *tap) policies() iter.Seq2[int, *policy] {
	return func(yield func(int, *policy) bool) {
		for slot, p := range &t.slots {
			if p != nil && !yield(slot, p) {
				return
			}
		}
	}
}

// runs reports whether the tap has this policy, with the same target and source.
func (t *tap) runs(c *config.Policy) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.ContainsFunc(t.slots[:], func(p *policy) bool {
		return p != nil && p.Name == c.Name && p.Target() == c.Target() && p.Source == c.Source && p.Mirror == c.Mirror
	})
}

// capturesLike reports whether t, which has not started, would capture the same port as other, in the same way.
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

// do runs a function in the control loop, and waits for it.
func (t *tap) do(f func() error) error {
	result := make(chan error, 1)
	select {
	case t.requests <- func() { result <- f() }:
		return <-result
	case <-t.done:
		return errTapClosed
	}
}

func (t *tap) close() {
	_ = t.do(func() error { t.ending = true; return nil }) // It fails only if the tap has ended already.
	<-t.done
}

func (t *tap) currentProblem() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.problem
}

func (t *tap) isStuck() bool {
	return min(t.loopBeat.Load(), t.dispatchBeat.Load()) < int64(sinceStart()-stuckAfter)
}

func (t *tap) addStatus(byName map[string]control.PolicyStatus) {
	collected := make(chan struct{})
	select {
	case t.requests <- func() { t.collectCounts(); close(collected) }:
		<-collected
	case <-t.done:
	case <-time.After(statusTimeout):
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, p := range t.policies() {
		byName[p.Name] = p.status()
	}
}

// snapshot starts or joins an incident of the named policy, or of all.
func (t *tap) snapshot(name string) (open []*openIncident, err error) {
	err = t.do(func() (failure error) {
		firing := trigger.Snapshot(time.Now())
		for _, p := range t.policies() {
			if p.recorder == nil || name != "" && p.Name != name {
				continue
			}
			if started := t.fireAndOpen(p, []trigger.Firing{firing}); started != nil {
				open = append(open, started)
			} else {
				failure = fmt.Errorf("policy %s is still writing its earlier incidents: try again shortly", p.Name)
			}
		}
		return failure
	})
	return open, err
}
