//go:build cgo

package verbs

import (
	"encoding/binary"
	"errors"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Sleeper lets one goroutine wait for the events of queues in Go's own poller, which takes no thread and no timer.
type Sleeper struct {
	// set is an epoll descriptor, which is readable while any of its members is.
	set    *os.File
	poller syscall.RawConn
	setFD  int
	// bell is the member that Wake writes to.
	bell   *os.File
	bellFD int
	// woken is isWoken, bound once so that a sleep allocates nothing.
	woken func(uintptr) bool
}

// NewSleeper returns a Sleeper for a Config.
func NewSleeper() (_ *Sleeper, err error) {
	s := &Sleeper{}
	s.woken = s.isWoken
	if s.setFD, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		return nil, callError("epoll_create1", err)
	}
	// Go's poller takes only a descriptor that does not block.
	blockErr := callError("fcntl", unix.SetNonblock(s.setFD, true))
	s.set = os.NewFile(uintptr(s.setFD), "verbs events")
	if s.bellFD, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK); err != nil {
		s.Close()
		return nil, callError("eventfd", err)
	}
	s.bell = os.NewFile(uintptr(s.bellFD), "verbs wake-up")
	_, watchErr := s.watch(s.bellFD)
	s.poller, err = s.set.SyscallConn()
	// A deadline is refused if the poller did not take the descriptor.
	if err = errors.Join(blockErr, watchErr, err, s.set.SetReadDeadline(time.Time{})); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func callError(call string, err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return &Error{Call: call, Errno: errno}
	}
	return err
}

func (s *Sleeper) watch(fds ...int) (unwatch func(), err error) {
	unwatch = func() {
		for _, fd := range fds {
			_ = unix.EpollCtl(s.setFD, unix.EPOLL_CTL_DEL, fd, nil) // It fails only for one that was not added.
		}
	}
	for _, fd := range fds {
		if err := unix.EpollCtl(s.setFD, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(fd)}); err != nil {
			unwatch()
			return nil, callError("epoll_ctl", err)
		}
	}
	return unwatch, nil
}

// Sleep returns when a queue has Events, when Wake has been called since the last Sleep, or at the deadline, unless
// that is zero.
func (s *Sleeper) Sleep(deadline time.Time) {
	if s.set.SetReadDeadline(deadline) == nil {
		_ = s.poller.Read(s.woken) // It fails at the deadline.
	}
}

func (s *Sleeper) isWoken(uintptr) bool {
	var ready [3]unix.EpollEvent
	n, err := unix.EpollWait(s.setFD, ready[:], 0)
	for _, event := range ready[:max(n, 0)] {
		if int(event.Fd) == s.bellFD {
			var count [8]byte
			_, _ = unix.Read(s.bellFD, count[:]) // It is readable, and nobody else reads it.
		}
	}
	return n > 0 || err != nil
}

// Wake ends the present Sleep, or else the next. Any goroutine may call it, even after Close.
func (s *Sleeper) Wake() {
	_, _ = s.bell.Write(binary.NativeEndian.AppendUint64(nil, 1)) // It fails only after Close.
}

// Close must follow that of the queues.
func (s *Sleeper) Close() {
	_, _ = s.set.Close(), s.bell.Close() // Neither holds data.
}
