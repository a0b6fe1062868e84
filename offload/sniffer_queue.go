package offload

import (
	"cmp"
	"net"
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
	clock    *deviceClock // nil with software timestamps
	opened   time.Time
	backlog  backlog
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
	return (mtu + ethernetOverhead + verbs.Headroom + cacheLine - 1) / cacheLine * cacheLine
}

func (o SnifferOptions) slots(slotSize int) int {
	if o.Slots > 0 {
		return o.Slots
	}
	return int(min(max(cmp.Or(o.BufferSize, defaultSnifferBuffer)/int64(slotSize), minSnifferSlots), 1<<30))
}

func (s *sniffer) openQueue() error {
	port := s.options.Port
	size := slotSize(port)
	queue, err := verbs.Open(verbs.Config{
		Device: port.Device, Port: port.Number, Datagram: port.InfiniBand,
		SlotSize: size, Slots: s.options.slots(size),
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
	q := &snifferQueue{Queue: queue, slotSize: size, opened: time.Now()}
	q.backlog = backlog{slots: queue.Slots, room: queue.Slots, since: q.opened, emptied: q.opened}
	if queue.ClockKHz != 0 {
		q.clock = newDeviceClock(queue.ClockKHz, queue.ClockMask)
		if q.clock.calibrate(queue.Ticks, s.timeline.Now) != nil {
			q.clock = nil
		}
	}
	s.queue = q
	if err = queue.Start(); err == nil {
		err = s.steer(queue)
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
