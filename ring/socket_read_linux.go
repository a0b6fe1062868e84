package ring

import (
	"errors"
	"fmt"
	"io"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rocecap/rocecap/packet"
)

// label mirrors struct label in bpf/src/redirect.h.
type label struct {
	time          int64
	filters, keep uint32
	tag           [4]byte // zeros unless one was stripped
	_             uint32
}

const (
	labelSize = uint64(unsafe.Sizeof(label{}))
	macsSize  = 12
	// A sleep is short enough for the socket to hold what arrives meanwhile, at 2 million frames a second.
	sleepPerChunk = 500 * time.Nanosecond
	longestNap    = 10 * time.Millisecond
)

// Read works as in packet.Source. The frames point into the socket's memory.
func (s *Socket) Read(batch *packet.Batch) error {
	batch.Reset()
	s.refill()
	finished := s.finished.Load()
	if !finished {
		if err := s.wait(); err != nil {
			return err
		}
	}
	s.clock.sync()
	first := s.received.consumer.Load()
	waiting := s.received.producer.Load() - first
	if waiting == 0 && finished {
		return io.EOF
	}
	s.joined = s.joined[:0]
	for s.lent < waiting && len(batch.Frames) < batchFrames && len(s.joined) < batchBytes {
		pieces := s.countPieces(first+s.lent, waiting-s.lent)
		if pieces == 0 {
			break
		}
		batch.Frames = append(batch.Frames, packet.Frame{})
		s.take(&batch.Frames[len(batch.Frames)-1], first+s.lent, pieces)
		s.lent += pieces
	}

	// While frames flow, a short sleep saves the receiving CPU from waking this thread after each of its polls.
	size := uint32(len(s.received.entries))
	s.nap = 0
	if s.lent > 0 && s.lent == waiting && waiting < size/4 {
		s.nap = min(time.Duration(size)*sleepPerChunk, longestNap)
	}
	return nil
}

func (s *Socket) wait() error {
	time.Sleep(s.nap)
	if s.received.producer.Load() != s.received.consumer.Load() {
		return nil
	}
	fds := [1]unix.PollFd{{Fd: int32(s.fd), Events: unix.POLLIN}}
	if _, err := unix.Poll(fds[:], int(packet.MaxWait.Milliseconds())); err != nil && !errors.Is(err, unix.EINTR) {
		return fmt.Errorf("wait for frames: %w", err)
	}
	return nil
}

// refill gives the last batch's chunks back to the kernel.
func (s *Socket) refill() {
	if s.lent == 0 {
		return
	}
	from, to := s.received.consumer.Load(), s.fill.producer.Load()
	for i := range s.lent {
		*s.fill.at(to + i) = s.received.at(from+i).Addr &^ (s.chunk - 1)
	}
	s.received.consumer.Store(from + s.lent)
	s.fill.producer.Store(to + s.lent)
	s.lent = 0
	if s.fill.flags.Load()&unix.XDP_RING_NEED_WAKEUP != 0 {
		_, _, _ = unix.Recvfrom(s.fd, nil, unix.MSG_DONTWAIT) // It only wakes the driver.
	}
}

// countPieces returns 0 if the frame's last piece has not come yet.
func (s *Socket) countPieces(first, waiting uint32) uint32 {
	for n := range waiting {
		if s.received.at(first+n).Options&unix.XDP_PKT_CONTD == 0 {
			return n + 1
		}
	}
	return 0
}

func (s *Socket) take(f *packet.Frame, first, pieces uint32) {
	head := s.received.at(first)
	var l label
	copy(unsafe.Slice((*byte)(unsafe.Pointer(&l)), labelSize), s.memory[head.Addr:])
	start, end := head.Addr+labelSize, head.Addr+uint64(head.Len)
	if l.tag[0] != 0 {
		start -= uint64(len(l.tag))
		copy(s.memory[start:start+macsSize], s.memory[head.Addr+labelSize:])
		copy(s.memory[start+macsSize:], l.tag[:])
	}
	data, length := s.memory[start:end:end], uint32(end-start)
	if pieces > 1 && l.keep > length {
		// Growing may move the buffer, but earlier frames keep the old one alive.
		at := len(s.joined)
		s.joined = append(s.joined, data...)
		for n := uint32(1); n < pieces && uint32(len(s.joined)-at) < l.keep; n++ {
			piece := s.received.at(first + n)
			s.joined = append(s.joined, s.memory[piece.Addr:piece.Addr+uint64(piece.Len)]...)
		}
		data = s.joined[at:]
	}
	for n := uint32(1); n < pieces; n++ {
		length += s.received.at(first + n).Len
	}
	f.Data, f.Length = data[:min(l.keep, uint32(len(data)))], length
	f.Time, f.Filters = s.clock.stamp(l.time), l.filters
	f.Interface, f.Direction = s.iface, packet.DirectionIn
}
