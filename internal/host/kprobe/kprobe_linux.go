package kprobe

import (
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"strconv"
	"strings"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// Point is the start of a kernel function, or its return.
type Point struct {
	Function string
	Return   bool
}

// Attach runs a program at a point until the result is closed. The error matches os.ErrNotExist if the kernel has no
// such function. Unlike link.Kprobe, it can go through the opener, and never falls back on changing tracefs.
func Attach(p Point, program *ebpf.Program) (io.Closer, error) {
	fd, err := p.open()
	if errors.Is(err, os.ErrPermission) {
		fd, err = askOpener(p, err)
	}
	if err != nil {
		return nil, fmt.Errorf("probe %s: %w", p.Function, err)
	}
	event := os.NewFile(uintptr(fd), "kprobe")
	if err = unix.IoctlSetInt(fd, unix.PERF_EVENT_IOC_SET_BPF, program.FD()); err == nil {
		err = unix.IoctlSetInt(fd, unix.PERF_EVENT_IOC_ENABLE, 0)
	}
	if err != nil {
		_ = event.Close()
		return nil, fmt.Errorf("attach to %s: %w", p.Function, err)
	}
	return event, nil
}

func (p Point) open() (fd int, err error) {
	source, err := readNumber("/sys/bus/event_source/devices/kprobe/type")
	if err != nil {
		return 0, errors.New("this kernel lacks CONFIG_KPROBE_EVENTS")
	}
	name, err := unix.BytePtrFromString(p.Function)
	if err != nil {
		return 0, err
	}
	var pinner runtime.Pinner
	pinner.Pin(name)
	defer pinner.Unpin()
	attr := unix.PerfEventAttr{Size: unix.PERF_ATTR_SIZE_VER1, Type: uint32(source), Ext1: uint64(uintptr(unsafe.Pointer(name)))}
	if p.Return {
		attr.Config = 1
	}
	// An event is for one CPU, but its program runs on all.
	return unix.PerfEventOpen(&attr, -1, 0, -1, unix.PERF_FLAG_FD_CLOEXEC)
}

// NeedsAdmin reports whether this host allows probes only with CAP_SYS_ADMIN.
func NeedsAdmin() bool {
	level, _ := readNumber("/proc/sys/kernel/perf_event_paranoid")
	return level >= 3
}

func readNumber(path string) (int, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(strings.TrimSpace(string(content)))
}
