package afpacket

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rocecap/rocecap/packet"
)

// maxIdleDrains bounds the wait for the last block, which is due within one Read.
const maxIdleDrains = 40

type source struct {
	fd    int
	index int
	name  string

	// These belong to the reader.
	ring       ring
	delivered  uint64
	idleDrains int

	mu       sync.Mutex
	end      error // once set, what Read returns when the ring is empty
	closed   bool
	accepted uint64 // frames that the kernel put in the ring
	missed   uint64
	counted  int64      // when the kernel's counts were last fetched
	gap      packet.Gap // loss that no batch has reported yet
}

func (s *source) Interfaces() []packet.Interface {
	return []packet.Interface{{Name: s.name, Source: "packet", Link: packet.LinkEthernet}}
}

func (s *source) Read(batch *packet.Batch) error {
	batch.Reset()
	if s.ring.memory == nil {
		return os.ErrClosed
	}
	if err := s.fill(batch); err != nil {
		return fmt.Errorf("capture on %s: %w", s.name, err)
	}
	s.delivered += uint64(len(batch.Frames))

	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.count(); err != nil {
		return err
	}
	if s.gap.Frames.N > 0 {
		batch.Gaps, s.gap = append(batch.Gaps, s.gap), packet.Gap{}
	}
	switch {
	case len(batch.Frames) > 0 || len(batch.Gaps) > 0:
		s.idleDrains = 0
	case s.end == nil:
		// The socket gets no error when an interface that is down is removed, so check its address.
		if address, err := s.address(); err == nil && address.Ifindex != s.index {
			s.end = fmt.Errorf("capture on %s: the interface was removed (%w); start again when it is back", s.name, unix.ENODEV)
		}
	case s.delivered >= s.accepted:
		return s.end
	default:
		if s.idleDrains++; s.idleDrains > maxIdleDrains {
			return fmt.Errorf("capture on %s: the kernel never handed over the last %d frames", s.name, s.accepted-s.delivered)
		}
	}
	return nil
}

// fill takes frames from the ring, waiting for them if any can still come.
func (s *source) fill(batch *packet.Batch) error {
	for start := time.Now(); ; {
		s.ring.giveBack()
		if batch.Frames = s.ring.take(batch.Frames); len(batch.Frames) > 0 {
			return nil
		}
		if s.ring.borrowed > 0 { // old kernels hand over empty blocks
			continue
		}
		left := (packet.MaxWait - time.Since(start)).Milliseconds()
		if left <= 0 || s.drained() {
			return nil
		}
		fds := [1]unix.PollFd{{Fd: int32(s.fd), Events: unix.POLLIN}}
		if _, err := unix.Poll(fds[:], int(left)); err != nil && !errors.Is(err, unix.EINTR) {
			return os.NewSyscallError("poll", err)
		}
		if fds[0].Revents&unix.POLLERR != 0 {
			// The link went down. Fetching the error clears it, and the kernel
			// resumes by itself when the link is back.
			if _, err := unix.GetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_ERROR); err != nil {
				return os.NewSyscallError("SO_ERROR", err)
			}
		}
	}
}

func (s *source) drained() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.end != nil && s.delivered >= s.accepted
}

// count adds up the kernel's counts, which fetching resets. It needs s.mu.
func (s *source) count() error {
	before := now()
	counts, err := unix.GetsockoptTpacketStatsV3(s.fd, unix.SOL_PACKET, unix.PACKET_STATISTICS)
	if err != nil {
		return fmt.Errorf("capture on %s: fetch the count of drops: %w", s.name, err)
	}
	s.accepted += uint64(counts.Packets - counts.Drops)
	if counts.Drops > 0 {
		s.missed += uint64(counts.Drops)
		if s.gap.Frames.N == 0 {
			s.gap = packet.Gap{From: s.counted, Frames: packet.Exactly(0), Reason: "packet ring full"}
		}
		s.gap.To = max(now(), s.gap.From)
		s.gap.Frames.N += uint64(counts.Drops)
	}
	s.counted = before
	return nil
}

func (s *source) Stop() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.end != nil || s.closed {
		return nil
	}
	if err := s.stopIntake(); err != nil {
		return fmt.Errorf("stop the capture on %s: %w", s.name, err)
	}
	s.end = io.EOF
	return s.count()
}

func (s *source) Stats() ([]packet.Stats, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed {
		if err := s.count(); err != nil {
			return nil, err
		}
	}
	return []packet.Stats{{Missed: packet.Exactly(s.missed)}}, nil
}

func (s *source) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil
	}
	s.closed = true
	var err error
	if s.ring.memory != nil {
		err = errors.Join(s.count(), unix.Munmap(s.ring.memory))
		s.ring.memory = nil
	}
	return errors.Join(err, unix.Close(s.fd))
}
