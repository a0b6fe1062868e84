package source

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/safchain/ethtool"

	"github.com/rocecap/rocecap/internal/source/numa"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/loader"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/ring"
)

const (
	// leastSocketBuffer is the least default size of a socket: enough to fill a zero-copy driver's own ring.
	leastSocketBuffer = 8 << 20
	// spareRingBuffer is small, since the BPF rings get only the frames that no socket can take.
	spareRingBuffer = 2 << 20
	dropInterval    = 100 * time.Millisecond
)

// socketSource is the afxdp source: the programs, and a socket and a goroutine for each receive queue.
type socketSource struct {
	*kernelSource
	queues []*queue
	merger *merger
	drops  *socketDrops
}

// queue is the socket of one receive queue. It reports its drops as gaps.
type queue struct {
	*ring.Socket
	iface     uint16
	counted   ring.SocketStats
	checkedAt time.Time
}

func (q *queue) Read(batch *packet.Batch) error {
	err := q.Socket.Read(batch)
	now := time.Now()
	if err == nil && now.Sub(q.checkedAt) < dropInterval {
		return nil
	}
	stats, countErr := q.Stats()
	if countErr == nil && stats != q.counted {
		gap := packet.Gap{From: q.checkedAt.UnixNano(), To: time.Now().UnixNano(), Reason: "an AF_XDP socket was full", Interface: q.iface, Dropped: true}
		if stats.Starved == q.counted.Starved {
			gap.Frames = packet.Exactly(stats.Dropped - q.counted.Dropped)
		}
		batch.Gaps, q.counted = append(batch.Gaps, gap), stats
		if errors.Is(err, io.EOF) {
			err = nil // Deliver the gap first. The next Read returns io.EOF again.
		}
	}
	q.checkedAt = now
	return cmp.Or(err, countErr)
}

// openSockets comes after the programs are attached, as zero-copy drivers
// require. Until a queue has its socket, its frames go to the rings.
func openSockets(kernel *kernelSource, taps []netdevTap, bufferSize int64) (*socketSource, error) {
	s := &socketSource{kernelSource: kernel, drops: newSocketDrops(len(taps))}
	inputs := []input{{read: (&progress{source: kernel}).read, idle: kernel.reader.Idle}}
	for i, tap := range taps {
		node := numa.Of(tap.Name)
		first := len(s.queues)
		if err := s.openQueues(i, tap, bufferSize, node); err != nil {
			_ = s.Close()
			return nil, fmt.Errorf("%s: %w; --source xdp needs no sockets", tap.Name, err)
		}
		for _, q := range s.queues[first:] {
			inputs = append(inputs, input{read: (&progress{source: q, pin: func() { node.Enter() }}).read, idle: q.Idle})
		}
	}
	s.merger = newMerger(inputs, s.Stop)
	return s, nil
}

func (s *socketSource) openQueues(index int, tap netdevTap, bufferSize int64, node *numa.Node) error {
	defer node.Enter()()
	count, zeroCopy := receiveQueues(tap), 0
	each := bufferSize / int64(count)
	if bufferSize == 0 {
		each = max(loader.DefaultBufferSize/int64(count), leastSocketBuffer)
	}
	for n := range count {
		socket, err := ring.OpenSocket(ring.SocketOptions{Index: tap.Index, MTU: tap.MTU, Queue: n, BufferSize: each, Interface: uint16(index)})
		if err != nil {
			return err
		}
		s.queues = append(s.queues, &queue{Socket: socket, iface: uint16(index), checkedAt: time.Now()})
		if err := s.probe.SetSocket(index, n, socket.FD()); err != nil {
			return err
		}
		if socket.ZeroCopy() {
			zeroCopy++
		}
	}
	mode := "copy mode"
	if zeroCopy > 0 {
		mode = fmt.Sprintf("zero-copy on %d of them", zeroCopy)
	}
	described := &s.interfaces[index]
	described.Source = string(AFXDP)
	described.Notes = append(described.Notes, fmt.Sprintf("AF_XDP on %s, %s; frames are stamped at the XDP hook, not when read", text.Count(count, "queue"), mode))
	return nil
}

// receiveQueues counts those in use, which may be fewer than the netdev has room for.
func receiveQueues(tap netdevTap) int {
	count := tap.NumRxQueues
	if tool, err := ethtool.NewEthtool(); err == nil {
		defer tool.Close()
		if channels, err := tool.GetChannels(tap.Name); err == nil {
			count = int(channels.RxCount + channels.CombinedCount)
		}
	}
	return min(max(count, 1), loader.MaxQueues)
}

func (s *socketSource) Read(batch *packet.Batch) error {
	err := s.merger.read(batch)
	s.drops.deliver(batch.Frames, batch.Horizon, err != nil)
	return err
}

func (s *socketSource) Stop() error {
	err := s.kernelSource.Stop()
	for _, q := range s.queues {
		q.Finish()
	}
	return err
}

func (s *socketSource) Stats() ([]packet.Stats, error) {
	refused := s.refused()
	stats, err := s.kernelSource.Stats()
	if err != nil {
		return nil, err
	}
	s.drops.complete(stats, refused)
	return stats, nil
}

// refused returns, for each interface, how many frames its sockets had no room for.
func (s *socketSource) refused() []uint64 {
	refused := make([]uint64, len(s.interfaces))
	for _, q := range s.queues {
		stats, _ := q.Stats() // Read reports the failure.
		refused[q.iface] += stats.Dropped
	}
	return refused
}

func (s *socketSource) Close() error {
	err := s.Stop()
	if s.merger != nil {
		s.merger.close()
	}
	for _, q := range s.queues {
		err = cmp.Or(err, q.Close())
	}
	return cmp.Or(err, s.kernelSource.Close())
}
