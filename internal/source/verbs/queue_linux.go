//go:build cgo

package verbs

/*
#cgo verbs_h CFLAGS: -DSHIM_NEEDS_VERBS_H
#cgo LDFLAGS: -ldl
#cgo noescape shim_ticks
#cgo nocallback shim_ticks
#include <stdlib.h>
#include "shim.h"
*/
import "C"

import (
	"fmt"
	"runtime"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rocecap/rocecap/internal/source/numa"
)

// This compiles only if the two have the same size.
var _ [unsafe.Sizeof(Completion{})]byte = [C.sizeof_struct_shim_completion]byte{}

// BuiltIn reports whether this build can use libibverbs.
func BuiltIn() bool { return C.SHIM_BUILT != 0 }

// Load loads libibverbs, once, and touches no device.
func Load() error { return load() }

var load = sync.OnceValue(func() error {
	if !BuiltIn() {
		return fmt.Errorf("%w: it was built without infiniband/verbs.h", ErrNotBuilt)
	}
	// dlerror's text belongs to the thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if reason := C.shim_load(); reason != nil {
		return fmt.Errorf("%w: %s", ErrNoLibrary, C.GoString(reason))
	}
	return nil
})

// Queue is a QP that only receives, with its own context, CQ and buffers. It is
// for one goroutine at a time.
type Queue struct {
	Properties
	shim     *C.struct_shim_queue
	memory   []byte // from the first slot's headroom
	slotSize int
	capacity int
	batch    []Completion
	armed    bool
	unwatch  func()
}

// Open builds a queue and leaves its QP in RESET, the one state in which every
// device lets it be bound to a counter set.
func Open(config Config) (*Queue, error) {
	if err := Load(); err != nil {
		return nil, err
	}
	device := C.CString(config.Device)
	defer C.free(unsafe.Pointer(device))
	shape := C.struct_shim_shape{
		port:      C.uint8_t(config.Port),
		datagram:  C.bool(config.Datagram),
		slot_size: C.uint32_t(config.SlotSize),
		capacity:  C.uint32_t(config.SlotSize - Headroom),
		slots:     C.uint32_t(min(config.Slots, 1<<30)),
	}
	if config.Head > 0 {
		shape.capacity, shape.discard = C.uint32_t(config.Head), C.uint32_t(LongestFrame-config.Head)
	}
	var shim *C.struct_shim_queue
	// Pinning the buffers and the device's queues allocates them, on the node of the thread that does it.
	leave := numa.OfPCI(config.PCI).Enter()
	result := C.shim_open(device, &shape, &shim) //nolint:gocritic // it trips on the pointer check that cgo generates
	leave()
	if result.call != nil {
		if shim != nil {
			C.shim_close(shim)
		}
		if result.error == 0 {
			return nil, fmt.Errorf("%w %s", ErrNoDevice, config.Device)
		}
		return nil, errorOf(result)
	}
	unwatch, err := config.Sleeper.watch(int(shape.completion_fd), int(shape.event_fd))
	if err != nil {
		C.shim_close(shim)
		return nil, err
	}
	slots := int(shape.slots)
	// A batch's buffers are out of the queue while the caller reads them, so it takes only a part.
	batch := max(1, min(C.SHIM_BATCH, slots/4))
	return &Queue{
		Properties: Properties{
			QPN: uint32(shape.qpn), Slots: slots, Batch: batch, LMC: uint8(shape.lmc),
			ClockKHz: uint64(shape.clock_khz), ClockMask: uint64(shape.clock_mask),
		},
		shim:     shim,
		memory:   unsafe.Slice((*byte)(unsafe.Add(unsafe.Pointer(shape.first_slot), -Headroom)), slots*config.SlotSize),
		slotSize: config.SlotSize,
		capacity: int(shape.capacity),
		unwatch:  unwatch,
		batch:    make([]Completion, 0, batch),
	}, nil
}

func errorOf(result C.struct_shim_result) error {
	if result.call == nil {
		return nil
	}
	return &Error{Call: C.GoString(result.call), Errno: syscall.Errno(result.error)}
}

// Start posts every buffer and makes the QP ready to receive.
func (q *Queue) Start() error { return errorOf(C.shim_start(q.shim)) }

// Sniff creates the flow that copies the port's traffic to the queue.
func (q *Queue) Sniff() error { return errorOf(C.shim_sniff(q.shim)) }

// StopSniffing destroys the flow, if there is one.
func (q *Queue) StopSniffing() error { return errorOf(C.shim_stop_sniffing(q.shim)) }

// Receive returns what has completed, without waiting; an error may come with
// it. With repost, it first gives the last call's buffers back to the device.
func (q *Queue) Receive(repost bool) ([]Completion, error) {
	used := 0
	if repost {
		used = len(q.batch)
	}
	batch := (*C.struct_shim_completion)(unsafe.Pointer(unsafe.SliceData(q.batch)))
	result := C.shim_receive(q.shim, batch, C.uint32_t(used), C.uint32_t(cap(q.batch)))
	q.batch = q.batch[:result.count]
	return q.batch, errorOf(result)
}

// Buffer returns Headroom bytes and then what was delivered of the frame of a successful completion.
// They are valid until the next Receive or Close.
func (q *Queue) Buffer(c Completion) []byte {
	start := int(c.Slot) * q.slotSize
	end := start + Headroom + min(int(c.Length), q.capacity)
	return q.memory[start:end:end]
}

// Ticks reads the device's clock.
func (q *Queue) Ticks() (uint64, error) {
	var ticks C.uint64_t
	err := errorOf(C.shim_ticks(q.shim, &ticks))
	return uint64(ticks), err
}

// Arm has the next completion wake the Sleeper. One that came earlier does not, so
// Receive once more in between.
func (q *Queue) Arm() (err error) {
	if !q.armed {
		err = errorOf(C.shim_arm(q.shim))
		q.armed = err == nil
	}
	return err
}

// Armed reports whether Events has yet to report a completion since Arm.
func (q *Queue) Armed() bool { return q.armed }

// Events takes what has happened, without waiting. It never reports both PortDown and PortUp.
func (q *Queue) Events() Events {
	events := Events(C.shim_events(q.shim))
	q.armed = q.armed && events&Completed == 0
	return events
}

// Close releases everything, whatever fails on the way, and returns the first error.
func (q *Queue) Close() error {
	shim := q.shim
	q.shim, q.memory = nil, nil
	if shim == nil {
		return nil
	}
	q.unwatch()
	return errorOf(C.shim_close(shim))
}

// Nap sleeps for less than the millisecond that time.Sleep rounds up to. A signal ends it early.
func Nap(d time.Duration) {
	duration := unix.NsecToTimespec(int64(d))
	_ = unix.Nanosleep(&duration, nil)
}
