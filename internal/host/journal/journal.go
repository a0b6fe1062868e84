// Package journal keeps the inventory of the host's QPs. It follows the kernel's calls with BPF programs, and lists
// the QPs through netlink only at the start and after a loss. Where the programs cannot run, it lists again and again.
//
// A process has one journal, which runs while anybody follows it. docs/journal.md describes it.
package journal

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rocecap/rocecap/bpf"
	"github.com/rocecap/rocecap/internal/host/qp"
	"github.com/rocecap/rocecap/rdma"
)

const coreModule, devxModule = "ib_core", "mlx5_core"

// shared is the process's journal, or nil. The mutex is held while it starts and stops.
var shared struct {
	sync.Mutex
	journal *journal
}

type journal struct {
	inventory *qp.Inventory
	// newLister is rdma.NewLister, except in tests.
	newLister func(device string) lister
	probes    atomic.Pointer[probes] // nil while there are none
	// using keeps the probes from being closed.
	using sync.RWMutex
	// wake has the lister look at all that follows, and loaded has the keeper look for new modules.
	wake, loaded, active chan struct{}
	stop                 context.CancelFunc
	running              sync.WaitGroup

	reading sync.Mutex // held while events are entered
	scribe  scribe
	events  atomic.Uint64

	mu            sync.Mutex
	subscriptions []*Subscription
	devices       map[string]*device
	// unavailable is why there are no probes.
	unavailable error
	lost        uint64
	listings    uint64
}

// Subscription keeps a qp.Host up to date. Its methods may be called from any goroutine.
type Subscription struct {
	journal       *journal
	devices       []string
	detach        func()
	eager, behind atomic.Bool
	// listed is closed once each of the devices has had a listing, or has refused one.
	listed   chan struct{}
	isListed bool
}

// Follow has host show the QPs of the devices until Close. On return no change to a QP is missed, if Journaled.
// The QPs that exist already come later, from a listing in the background.
//
// With qp.AllDevices, host shows all that the journal learns, but nothing is listed for its sake.
func Follow(host *qp.Host, devices ...string) *Subscription {
	shared.Lock()
	defer shared.Unlock()
	if shared.journal == nil {
		shared.journal = start(func(device string) lister { return rdma.NewLister(device) })
	}
	j := shared.journal
	if j.probes.Load() == nil && !slices.Equal(devices, []string{qp.AllDevices}) && len(devices) > 0 {
		j.startProbes()
	}
	return j.subscribe(host, devices)
}

func start(newLister func(string) lister) *journal {
	j := &journal{
		inventory: qp.NewInventory(), newLister: newLister, devices: map[string]*device{},
		wake: make(chan struct{}, 1), loaded: make(chan struct{}, 1), active: make(chan struct{}, 1),
	}
	j.scribe = scribe{inventory: j.inventory, identify: rdma.Identify, deviceAt: rdma.DeviceAt}
	ctx, stop := context.WithCancel(context.Background())
	j.stop = stop
	go j.keepListing(ctx) // Nothing waits for the listings, which may take long and cannot be cut short.
	j.running.Go(func() { j.keepProbes(ctx) })
	return j
}

func (j *journal) startProbes() {
	p, err := openProbes()
	j.mu.Lock()
	j.unavailable = err
	j.mu.Unlock()
	if err == nil {
		j.probes.Store(p)
		go p.watch(j.sync)
		j.relist()
	}
}

func (j *journal) subscribe(host *qp.Host, devices []string) *Subscription {
	s := &Subscription{journal: j, detach: j.inventory.Attach(host, devices), listed: make(chan struct{})}
	s.devices = slices.DeleteFunc(slices.Clone(devices), func(name string) bool { return name == qp.AllDevices })
	j.mu.Lock()
	defer j.mu.Unlock()
	j.subscriptions = append(j.subscriptions, s)
	for _, name := range s.devices {
		if j.devices[name] == nil {
			j.devices[name] = &device{lister: j.newLister(name), stale: true, behind: true, followedAt: time.Now()}
		}
		d := j.devices[name]
		d.followers, d.stale = d.followers+1, d.stale || d.err != nil
	}
	j.announce()
	signal(j.wake)
	return s
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Close may be called once. The Host keeps what it has.
func (s *Subscription) Close() {
	shared.Lock()
	defer shared.Unlock()
	if j := s.journal; j.unsubscribe(s) && j == shared.journal {
		shared.journal = nil
	}
}

// unsubscribe ends the journal with its last follower, and reports whether it did.
func (j *journal) unsubscribe(s *Subscription) (ended bool) {
	s.detach()
	j.mu.Lock()
	j.subscriptions = slices.DeleteFunc(j.subscriptions, func(other *Subscription) bool { return other == s })
	for _, name := range s.devices {
		if j.devices[name].followers--; j.devices[name].followers == 0 {
			delete(j.devices, name)
		}
	}
	ended = len(j.subscriptions) == 0
	j.mu.Unlock()
	if !ended {
		return false
	}
	j.stop()
	j.running.Wait()
	j.reading.Lock()
	j.using.Lock()
	p := j.probes.Swap(nil)
	j.using.Unlock()
	j.reading.Unlock()
	if p != nil {
		p.close()
	}
	return true
}

// Journaled reports whether the kernel's calls are followed. Otherwise a QP is known only from the next listing on.
func (s *Subscription) Journaled() bool { return s.journal.probes.Load() != nil }

// Listed is closed once the QPs that existed at the start are in the Host, or Err tells why they are not.
func (s *Subscription) Listed() <-chan struct{} { return s.listed }

// Behind reports whether QPs may be missing from the Host for long. Those of interest are then worth a Seek.
func (s *Subscription) Behind() bool { return s.behind.Load() }

// Settled reports whether the Host has all that can be had soon: each question has its answer, and each device's first
// listing has ended or has used up its allowance.
func (s *Subscription) Settled() bool {
	j := s.journal
	j.mu.Lock()
	defer j.mu.Unlock()
	return !slices.ContainsFunc(s.devices, func(name string) bool {
		d := j.devices[name]
		return d != nil && (d.asking || j.inventory.HasQuestions(name) || d.listedAt.IsZero() && !d.rested)
	})
}

// SetEager asks for listings to come more often, where they are all there is.
func (s *Subscription) SetEager(eager bool) {
	s.eager.Store(eager)
	signal(s.journal.wake)
}

// Sync returns once the Host has all that the kernel reported before the call. It makes no system call if it has already.
func (s *Subscription) Sync() { s.journal.sync() }

func (j *journal) sync() {
	j.reading.Lock()
	defer j.reading.Unlock()
	p := j.probes.Load()
	if p == nil || p.pending() == 0 {
		return
	}
	for event, at := p.next(); event != nil; event, at = p.next() {
		if event.Kind == bpf.ModuleLoaded {
			signal(j.loaded)
			continue
		}
		j.scribe.take(event, at)
		j.events.Add(1)
	}
	signal(j.active)
}
