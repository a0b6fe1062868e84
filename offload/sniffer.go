package offload

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rocecap/rocecap/internal/source/timeline"
	"github.com/rocecap/rocecap/internal/source/verbs"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/rdma"
)

const (
	defaultSnifferBuffer = 48 << 20
	minSnifferSlots      = 16
)

// SnifferOptions says what OpenSniffer captures, and with how much memory.
type SnifferOptions struct {
	Device *rdma.Device
	Port   rdma.Port
	// Netdevs are the port's, or those of its bond. The sniffer copies their traffic too.
	Netdevs []string
	// Snap is how much of a frame is needed. If that is little, the device is asked to copy no more.
	Snap packet.Snap
	// Budgeted has the sniffer stand by while its copy would cost more than the host can afford.
	Budgeted bool
	// BufferSize is the memory to pin for the receive queue; 0 means 48 MiB.
	// Less is used if the device has no queue that deep.
	BufferSize int64
	// Slots, unless 0, is the queue's depth in frames, whatever BufferSize is.
	Slots int
	// Notify, unless nil, gets a line for each link change, failure and
	// recovery. It must not call the source.
	Notify func(line string)
}

// OpenSniffer captures all that a port sends and receives, RDMA or not.
//
// Frames are unfiltered, and have at least what Snap keeps; on InfiniBand each starts with an ERF
// header. Loss comes as gaps, and Missed is the only statistic. The source
// outlasts a reset of the device: until that is back, its batches are empty.
func OpenSniffer(options SnifferOptions) (packet.Source, error) {
	if options.Device == nil {
		return nil, errors.New("the verbs source needs an RDMA device")
	}
	// The driver may accept this, and then send the copies to somebody else's queue.
	if (portState{Device: options.Device, port: options.Port}).infiniBandOnMlx5() {
		return nil, CheckSniffer(options.Device, options.Port)
	}
	s, err := openSniffer(options, (*verbs.Queue).Sniff)
	if err != nil {
		return nil, explainVerbs(options.Device, options.Port, err)
	}
	return s, nil
}

type sniffer struct {
	options      SnifferOptions
	steer        func(*verbs.Queue) error // brings traffic to a started queue
	interfaces   []packet.Interface
	addresses    atomic.Pointer[portAddresses]
	loss         lossRecord
	outageWanted atomic.Bool
	sleeper      *verbs.Sleeper
	// headersOnly and standingBy repeat what is under mu, for those who must not wait.
	headersOnly, standingBy atomic.Bool

	addressChanged chan struct{}
	// troubled and stoodBy wake watchPort.
	troubled, stoodBy chan struct{}
	closing           chan struct{}
	watching          sync.WaitGroup

	// mu guards the rest. Read holds it except while it sleeps.
	mu       sync.Mutex
	timeline timeline.Timeline
	queue    *snifferQueue // nil during an outage
	outage   outage
	scatter  scatter
	standby  standby
	stopped  bool
	closed   bool
}

func openSniffer(options SnifferOptions, steer func(*verbs.Queue) error) (*sniffer, error) {
	if err := verbs.Load(); err != nil {
		return nil, err
	}
	sleeper, err := verbs.NewSleeper()
	if err != nil {
		return nil, err
	}
	s := &sniffer{
		options: options, steer: steer, timeline: timeline.New(), sleeper: sleeper, scatter: scatter{snap: options.Snap},
		loss:     lossRecord{added: sleeper.Wake, due: make(chan struct{}, 1)},
		troubled: make(chan struct{}, 1), stoodBy: make(chan struct{}, 1),
		addressChanged: make(chan struct{}, 1), closing: make(chan struct{}),
	}
	s.addresses.Store(addressesOf(options.Port))
	if err := s.openQueue(); err != nil {
		sleeper.Close()
		return nil, err
	}
	if s.queue.Slots < options.Slots {
		s.notify("the device allows a queue of %d frames, not %d", s.queue.Slots, options.Slots)
	}
	link := packet.LinkEthernet
	if options.Port.InfiniBand {
		link = packet.LinkERF
	}
	notes := []string{s.queue.timeNote()}
	if !s.loss.missed().Known {
		notes = append(notes, "the device gives no count of missed frames; stretches in which the receive queue may have been full are marked")
	}
	if copies := s.copyNote(); copies != "" {
		notes = append(notes, "opened with "+copies)
	}
	if options.Budgeted {
		notes = append(notes, s.startBudget())
	}
	s.interfaces = []packet.Interface{{Name: options.Port.String(), Source: "verbs", Link: link, Notes: notes}}
	s.watching.Go(s.watchLoss)
	go s.watchAddresses()
	return s, nil
}

func (s *sniffer) notify(format string, args ...any) {
	if s.options.Notify != nil {
		s.options.Notify(s.options.Port.String() + ": " + fmt.Sprintf(format, args...))
	}
}

// watchLoss waits for the firmware, so that Read need not. It sleeps while few frames come.
func (s *sniffer) watchLoss() {
	for {
		select {
		case <-s.closing:
			return
		case <-s.loss.due:
		}
		select {
		case <-s.closing:
			return
		case <-time.After(lossInterval):
			s.loss.refresh()
		}
	}
}

// watchAddresses reads whole GID tables, which is slow: Close does not wait for it.
func (s *sniffer) watchAddresses() {
	for {
		select {
		case <-s.closing:
			return
		case <-s.addressChanged:
			// A device that cannot be found keeps its addresses until it is reopened.
			if target, err := rdma.Resolve(s.options.Port.String()); err == nil {
				s.addresses.Store(addressesOf(target.Port))
			}
		}
	}
}

func (s *sniffer) refreshAddresses() { signal(s.addressChanged) }

// signal never blocks: one signal that is waiting stands for all.
func signal(to chan<- struct{}) {
	select {
	case to <- struct{}{}:
	default:
	}
}

func (s *sniffer) Interfaces() []packet.Interface { return s.interfaces }

func (s *sniffer) Stats() ([]packet.Stats, error) {
	s.loss.refresh()
	return []packet.Stats{{Missed: s.loss.missed()}}, nil
}

// ReportOutage has the next Read report an outage or a pause that is not over, as far as it has got.
func (s *sniffer) ReportOutage() {
	s.outageWanted.Store(true)
	s.sleeper.Wake()
}

func (s *sniffer) Stop() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopped = true
	s.sleeper.Wake()
	if s.queue == nil {
		return nil
	}
	return s.queue.drain()
}

func (s *sniffer) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil
	}
	s.stopped, s.closed = true, true
	close(s.closing)
	s.unlocked(s.watching.Wait)
	defer s.sleeper.Close()
	if s.queue == nil {
		return nil
	}
	return s.closeQueue()
}
