//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"
)

// socketFilterLength counts the instructions of the longest filter on a child's
// packet sockets. It tells whether the kernel took a filter: when it does not,
// libpcap filters in the process instead. ss(8) cannot show a filter this long.
func socketFilterLength(pid int) (longest int, err error) {
	descriptors, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	if err != nil {
		return 0, err
	}
	child, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return 0, fmt.Errorf("pidfd_open: %w", err)
	}
	defer func() { _ = unix.Close(child) }()
	for _, descriptor := range descriptors {
		number, _ := strconv.Atoi(descriptor.Name())
		fd, err := unix.PidfdGetfd(child, number, 0)
		if errors.Is(err, unix.EBADF) { // closed since it was listed
			continue
		}
		if err != nil {
			return 0, fmt.Errorf("pidfd_getfd: %w", err)
		}
		longest = max(longest, filterLength(fd))
		_ = unix.Close(fd)
	}
	return longest, nil
}

// filterLength is 0 for anything but a packet socket with a filter.
func filterLength(fd int) int {
	if domain, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DOMAIN); domain != unix.AF_PACKET {
		return 0
	}
	// Given no room for the filter, the kernel answers with its length.
	var length uint32
	_, _, _ = unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(fd), unix.SOL_SOCKET, unix.SO_GET_FILTER, 0, uintptr(unsafe.Pointer(&length)), 0)
	return int(length)
}
