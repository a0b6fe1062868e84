package netlab

import (
	"errors"
	"fmt"
	"time"
	"unsafe"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	// batchSize is well below the 256 frames of veth's XDP ring and the 1000 of
	// a CPU's backlog.
	batchSize = 64
	// A frame refused this many times, a millisecond apart, is an error.
	maxRefusals = 1000
)

// mmsghdr is the kernel's struct of that name, which x/sys/unix lacks.
type mmsghdr struct {
	header unix.Msghdr
	_      uint32
}

// Sender puts Ethernet frames on one end of the pair, through its tc egress
// hook. It is for one goroutine at a time.
type Sender struct {
	fd       int
	ifname   string
	resent   int
	messages [batchSize]mmsghdr
	vectors  [batchSize]unix.Iovec
}

// Sender opens a Sender on an interface of the namespace.
func (n *Net) Sender(ifname string) (*Sender, error) {
	s := &Sender{fd: -1, ifname: ifname}
	err := n.Do(func() error {
		link, err := netlink.LinkByName(ifname)
		if err != nil {
			return err
		}
		// Protocol 0 receives nothing, so the socket adds no cost to either path.
		if s.fd, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0); err != nil {
			return err
		}
		return unix.Bind(s.fd, &unix.SockaddrLinklayer{Ifindex: link.Attrs().Index})
	})
	if err != nil {
		return nil, errors.Join(fmt.Errorf("open a packet socket on %s: %w", ifname, err), s.Close())
	}
	for i := range s.messages {
		s.messages[i].header.Iov = &s.vectors[i]
		s.messages[i].header.SetIovlen(1)
	}
	return s, nil
}

// Send hands every frame to the other end, once and in order, or returns an
// error. The other end's receive path runs on the sending CPU, as a rule before
// Send returns. When its queue is full, Send waits and tries again.
func (s *Sender) Send(frames ...[]byte) error {
	for done, refusals := 0, 0; done < len(frames); {
		batch := frames[done:min(done+batchSize, len(frames))]
		sent, err := s.sendBatch(batch)
		if done += sent; sent > 0 {
			refusals = 0
		}
		switch {
		case sent == len(batch), errors.Is(err, unix.EINTR):
		case err == nil, errors.Is(err, unix.ENOBUFS) && refusals < maxRefusals:
			// sendmmsg does not say why it stopped short. If the cause
			// was not a full queue, the next call names it.
			refusals++
			s.resent++
			time.Sleep(time.Millisecond)
		default:
			return fmt.Errorf("send frame %d of %d (%d bytes) on %s: %w", done+1, len(frames), len(frames[done]), s.ifname, err)
		}
	}
	return nil
}

// SendFrom is Send on a chosen CPU, one of those that CPUs lists.
func (s *Sender) SendFrom(cpu int, frames ...[]byte) error {
	return OnCPU(cpu, func() error { return s.Send(frames...) })
}

// Resent counts the tries that a full queue refused. The sending end's egress
// hook saw those too; the receiving end did not.
func (s *Sender) Resent() int { return s.resent }

// Close closes the socket.
func (s *Sender) Close() error {
	if s.fd < 0 {
		return nil
	}
	fd := s.fd
	s.fd = -1
	return unix.Close(fd)
}

func (s *Sender) sendBatch(frames [][]byte) (int, error) {
	for i, frame := range frames {
		s.vectors[i].Base = unsafe.SliceData(frame)
		s.vectors[i].SetLen(len(frame))
	}
	sent, _, errno := unix.Syscall6(unix.SYS_SENDMMSG, uintptr(s.fd), uintptr(unsafe.Pointer(&s.messages[0])), uintptr(len(frames)), 0, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(sent), nil
}
