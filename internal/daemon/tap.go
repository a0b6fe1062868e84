package daemon

import (
	"errors"
	"fmt"
	"iter"
	"math"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/internal/capfile/handshake"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/host/counters"
	"github.com/rocecap/rocecap/internal/host/qp"
	"github.com/rocecap/rocecap/internal/source"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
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
	// matched is set if the tap was made for a pattern.
	matched bool

	// drops returns how many frames of each slot the sources have dropped.
	drops func() [packet.MaxFilters]uint64

	requests chan func()
	// lossWanted has the control loop call askForLoss.
	lossWanted chan struct{}
	done       chan struct{}
	// woken has it look at once. dozing is set while it takes the port for idle, and so polls it seldom.
	woken  chan struct{}
	dozing atomic.Bool
	// The heartbeats are times since the process started. dispatchBeat is the largest number while no source is being read.
	loopBeat, dispatchBeat atomic.Int64

	// timeline is recorded by the control loop, and any goroutine may take a snapshot of it.
	timeline *counters.Timeline

	loopState

	mu sync.Mutex
	// slots are the rails by their bit in a frame's Filters. Only the control loop changes them.
	slots     [packet.MaxFilters]*rail
	label     string       // what name resolves to, or ""
	addresses []netip.Addr // as the fleet last found them
	// awaySince is zero while the port is there.
	awaySince time.Time
	hardware  bool
	// live is the open source, or nil, and bufferMemory what it was asked to take.
	live         *source.Live
	bufferMemory int64
	interfaces   []packet.Interface
	lastFrames   []int64 // the time of each interface's last frame
	parsed       [flow.PrefetchGroup]roce.Packet
	problem      error
	horizon      int64 // frames before this time have been dispatched
	handshakes   *handshake.Archive
	qps          qp.Host
	link         linkHistory
}

func newTap(s *shared, a assignment) *tap {
	t := &tap{
		shared: s, name: a.target, kind: source.Kind(a.Source), mirror: a.Mirror, matched: a.matched,
		timeline: counters.NewTimeline(),
		requests: make(chan func()), lossWanted: make(chan struct{}, 1), woken: make(chan struct{}, 1), done: make(chan struct{}),
		// Until the source is open, for an incident without frames.
		interfaces: []packet.Interface{{Name: a.target, Source: a.Source, Link: packet.LinkEthernet}},
	}
	t.locator, t.supervisor = source.NewLocator(t.name), source.NewSupervisor(t)
	t.label, t.drops = t.locator.Label(), t.supervisor.Drops
	t.loopBeat.Store(int64(sinceStart()))
	t.dispatchBeat.Store(math.MaxInt64)
	return t
}

var processStart = time.Now()

func sinceStart() time.Duration { return time.Since(processStart) }

// rails needs the mutex, except in the control loop.
func (t *tap) rails() iter.Seq2[int, *rail] {
	return func(yield func(int, *rail) bool) {
		for slot, r := range &t.slots {
			if r != nil && !yield(slot, r) {
				return
			}
		}
	}
}

func (t *tap) capturesAs(p *config.Policy) bool {
	return string(t.kind) == p.Source && t.mirror == p.Mirror
}

// runs reports whether the tap has this policy, with the same target.
func (t *tap) runs(a assignment) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.ContainsFunc(t.slots[:], func(r *rail) bool { return r != nil && r.policy == a.policy && r.target == a.target })
}

func (t *tap) currentLabel() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.label
}

// checkTogether refuses policies that fit the kernel one by one but not on one port.
func checkTogether(policies []assignment) error {
	var filters []*filter.Filter
	for _, p := range policies {
		filters = append(filters, p.Filter)
	}
	if _, err := filter.Compile(filters); err != nil {
		return fmt.Errorf("policies on %s: %w", policies[0].target, err)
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

// refreshCounts gives up on a control loop that is busy.
func (t *tap) refreshCounts() {
	collected := make(chan struct{})
	select {
	case t.requests <- func() { t.collectCounts(); close(collected) }:
		<-collected
	case <-t.done:
	case <-time.After(statusTimeout):
	}
}
