package offload

import (
	"cmp"
	"errors"
	"net"
	"syscall"
	"time"

	"github.com/rocecap/rocecap/internal/source/verbs"
	"github.com/rocecap/rocecap/rdma"
)

const (
	// An Ethernet header, two VLAN tags and the FCS.
	ethernetOverhead = 14 + 2*4 + 4
	// For a port whose netdev is out of sight, as in a container.
	assumedMTU = 9216
	cacheLine  = 64
	// An InfiniBand slot is whole pages, as in ibdump, with room for the largest MTU.
	infiniBandSlot = 8192
	// How long frames may still be on their way to the queue once the flow is gone.
	settleTime = 2 * time.Millisecond
)

// snifferQueue is the receive queue from one opening of the device to its closing.
type snifferQueue struct {
	*verbs.Queue
	slotSize int
	// head is how much of a frame the device delivers, or 0 for all.
	head int
	// sniffing is whether the flow is there.
	sniffing bool
	// outgrown is set once more of each frame is needed than head.
	outgrown bool
	// asleep is set while Await sleeps with no limit, and woke is when that ended, until a poll follows.
	asleep  bool
	woke    time.Time
	clock   *deviceClock // nil with software timestamps
	opened  time.Time
	backlog backlog
	// busy is whether the last poll found anything.
	busy bool
	// drained, unless zero, is when the last frame is sure to have arrived.
	drained time.Time
	// fault, unless empty, is why the queue is being replaced.
	fault       string
	nextEvents  time.Time
	nextMTU     time.Time
	sawOversize bool
}

func slotSize(port rdma.Port) int {
	if port.InfiniBand {
		return infiniBandSlot
	}
	mtu := assumedMTU
	if netdev, err := net.InterfaceByName(port.Netdev); err == nil {
		mtu = netdev.MTU
	}
	return slotFor(mtu + ethernetOverhead)
}

func slotFor(bytes int) int { return (bytes + verbs.Headroom + cacheLine - 1) / cacheLine * cacheLine }

func (o SnifferOptions) slots(slotSize int) int {
	if o.Slots > 0 {
		return o.Slots
	}
	return int(min(max(cmp.Or(o.BufferSize, defaultSnifferBuffer)/int64(slotSize), minSnifferSlots), 1<<30))
}

// openQueue settles for whole frames if the device refuses anything else.
func (s *sniffer) openQueue() error {
	head := s.scatter.head()
	err := s.openQueueFor(head)
	if err != nil && head > 0 && !isDeviceAway(err) {
		refusal := err
		if err = s.openQueueFor(0); err == nil {
			s.scatter.refusal = "the device refuses to discard the rest (" + refusal.Error() + ")"
		}
	}
	if err == nil {
		s.headersOnly.Store(s.queue.head > 0)
	}
	return err
}

func isDeviceAway(err error) bool {
	return errors.Is(err, verbs.ErrNoDevice) || errors.Is(err, syscall.ENODEV) || errors.Is(err, syscall.EIO)
}

func (s *sniffer) openQueueFor(head int) error {
	port := s.options.Port
	size := slotSize(port)
	if head > 0 {
		size = slotFor(head)
	}
	queue, err := verbs.Open(verbs.Config{
		Device: port.Device, Port: port.Number, PCI: s.options.Device.PCI, Datagram: port.InfiniBand,
		SlotSize: size, Slots: s.options.slots(size), Head: head, Sleeper: s.sleeper,
	})
	if err != nil {
		return err
	}
	// This must precede Start: mlx5 puts off a later binding until RTS, which never comes.
	if counters, err := rdma.BindCounters(port, queue.QPN); err == nil {
		s.loss.attach(counters)
	} else {
		s.loss.forgetCount()
	}
	q := &snifferQueue{Queue: queue, slotSize: size, head: head, opened: time.Now()}
	q.backlog = backlog{slots: queue.Slots, room: queue.Slots, since: q.opened, emptied: q.opened}
	if queue.ClockKHz != 0 {
		q.clock = newDeviceClock(queue.ClockKHz, queue.ClockMask)
		if q.clock.calibrate(queue.Ticks, s.timeline.Now) != nil {
			q.clock = nil
		}
	}
	s.queue = q
	if err = queue.Start(); err == nil && s.standby.wantsFlow() {
		err = s.steer(queue)
		q.sniffing = true
	}
	if err != nil {
		_ = s.closeQueue() // the first error is the one that explains
	}
	return err
}

func (s *sniffer) closeQueue() error {
	q := s.queue
	s.queue = nil
	_ = q.StopSniffing() // Close tries again, and reports it
	s.loss.detach()
	return q.Close()
}

// drain takes no more frames in.
func (q *snifferQueue) drain() error {
	if q.draining() {
		return nil
	}
	err := q.StopSniffing()
	q.drained = time.Now().Add(settleTime)
	return err
}

func (q *snifferQueue) draining() bool { return !q.drained.IsZero() }

func (q *snifferQueue) hasFailed() bool { return q.fault == queueFailed || q.fault == deviceFailed }

// lastEmpty is when the queue is last known to have worked and held nothing. An event ends a sleep at once, so
// the sleep itself is no part of a loss.
func (q *snifferQueue) lastEmpty() time.Time {
	woke := q.woke
	if q.asleep {
		woke = time.Now()
	}
	if noticed := woke.Add(-lookInterval); noticed.After(q.backlog.emptied) {
		return noticed
	}
	return q.backlog.emptied
}

func (q *snifferQueue) timeNote() string {
	if q.clock == nil {
		return "software timestamps: frames that were read together share a time"
	}
	return "hardware timestamps, converted to the host's clock"
}

// napTime is how long to let frames gather before asking for an interrupt.
func (q *snifferQueue) napTime() time.Duration {
	// Ten million frames a second then fill half the queue.
	nap := time.Duration(q.Slots) * 50 * time.Nanosecond
	if q.clock == nil {
		return min(nap, 100*time.Microsecond) // it adds to the timestamps' error
	}
	return min(nap, time.Millisecond)
}
