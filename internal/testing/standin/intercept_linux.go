package standin

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// call is a system call that waits for an answer: the kernel's struct seccomp_notif.
type call struct {
	id     uint64
	thread uint32
	_      uint32
	number int32
	_      uint32
	_      uint64
	args   [6]uint64
}

// answer is the rest of a struct seccomp_notif_resp.
type answer struct {
	value int64
	errno int32
	flags uint32
}

// letThrough has the kernel make the call after all.
var letThrough = answer{flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}

func returning(value int, err error) answer {
	if err == nil {
		return answer{value: int64(value)}
	}
	errno := unix.EFAULT
	errors.As(err, &errno)
	return answer{errno: -int32(errno)}
}

// listener gets the calls that the filter stops.
type listener struct{ fd int }

// intercept stops some system calls of this thread and its future children: reads, what passes through sockets,
// ethtool's requests, and the opening of RDMA netlink.
func intercept() (listener, error) {
	// The low half of an argument is at its start only on a little-endian CPU.
	argument := func(i uint32) uint32 { return 16 + 8*i + 4*uint32(binary.NativeEndian.Uint16([]byte{0, 1})&1) }
	load := func(offset uint32) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}
	}
	skipUnless := func(value uint32, skipped uint8) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ, K: value, Jf: skipped}
	}
	stop, allow := unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_USER_NOTIF}, unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW}
	filter := []unix.SockFilter{load(0)}
	for _, number := range []uint32{unix.SYS_READ, unix.SYS_PREAD64, unix.SYS_SENDTO, unix.SYS_RECVFROM} {
		filter = append(filter, skipUnless(number, 1), stop)
	}
	filter = append(filter,
		skipUnless(unix.SYS_IOCTL, 4), load(argument(1)), skipUnless(unix.SIOCETHTOOL, 1), stop, allow,
		skipUnless(unix.SYS_SOCKET, 5), load(argument(0)), skipUnless(unix.AF_NETLINK, 3), load(argument(2)), skipUnless(unix.NETLINK_RDMA, 1), stop, allow)
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	// Without the second flag, a signal would make a call start again after it has had its effect here.
	const flags = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
	fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return listener{}, fmt.Errorf("intercepting system calls, which takes Linux 5.19: %w", errno)
	}
	return listener{int(fd)}, nil
}

func (l listener) ioctl(request uintptr, data unsafe.Pointer) (int, error) {
	value, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(l.fd), request, uintptr(data))
	if errno != 0 {
		return 0, errno
	}
	return int(value), nil
}

// serve answers each call on a goroutine of its own, until the last thread that has the filter has ended.
func (l listener) serve(handle func(*call) answer) {
	var answering sync.WaitGroup
	defer func() {
		answering.Wait()
		_ = unix.Close(l.fd) // nobody is left to ask
	}()
	for {
		waiting := []unix.PollFd{{Fd: int32(l.fd), Events: unix.POLLIN}}
		if _, err := unix.Poll(waiting, -1); waiting[0].Revents&unix.POLLHUP != 0 || err != nil && !errors.Is(err, unix.EINTR) {
			return
		}
		c := new(call)
		if waiting[0].Revents&unix.POLLIN == 0 {
			continue
		}
		if _, err := l.ioctl(unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(c)); err != nil {
			continue // A signal took the call back.
		}
		answering.Go(func() {
			response := struct {
				id uint64
				answer
			}{c.id, handle(c)}
			_, _ = l.ioctl(unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&response)) // The caller may have been killed.
		})
	}
}

// give copies a descriptor into the caller, and returns its number there.
func (l listener) give(c *call, fd int) (int, error) {
	request := struct {
		id                             uint64
		flags, source, target, fdFlags uint32
	}{id: c.id, source: uint32(fd), fdFlags: unix.O_CLOEXEC}
	return l.ioctl(unix.SECCOMP_IOCTL_NOTIF_ADDFD, unsafe.Pointer(&request))
}

// descriptor is the path in /proc of the call's first argument.
func (c *call) descriptor() string { return fmt.Sprintf("/proc/%d/fd/%d", c.thread, int32(c.args[0])) }

// file returns what the call's first argument is open on, or "".
func (c *call) file() string {
	name, _ := os.Readlink(c.descriptor())
	return name
}

// read returns bytes of the caller's memory. They are zeros if it has none there.
func (c *call) read(address uint64, length int) []byte {
	data := make([]byte, length)
	_ = c.copyMemory(unix.ProcessVMReadv, address, data)
	return data
}

func (c *call) write(address uint64, data []byte) error {
	return c.copyMemory(unix.ProcessVMWritev, address, data)
}

func (c *call) copyMemory(move func(int, []unix.Iovec, []unix.RemoteIovec, uint) (int, error), address uint64, data []byte) error {
	local := unix.Iovec{Base: unsafe.SliceData(data)}
	local.SetLen(len(data))
	_, err := move(int(c.thread), []unix.Iovec{local}, []unix.RemoteIovec{{Base: uintptr(address), Len: len(data)}}, 0)
	return err
}
