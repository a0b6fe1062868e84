// Package verbs drives one receive queue through libibverbs.
//
// The library is loaded at run time, so that one binary starts on every host.
// A build without cgo or without <infiniband/verbs.h> has the same API, and
// fails with ErrNotBuilt.
package verbs

import (
	"errors"
	"syscall"
)

// These come wrapped, with detail.
var (
	ErrNotBuilt  = errors.New("this build of rocecap lacks verbs")
	ErrNoLibrary = errors.New("libibverbs cannot be loaded")
	ErrNoDevice  = errors.New("libibverbs does not list the device")
)

// Error is the failure of one call.
type Error struct {
	// Call is a name such as "ibv_create_flow".
	Call  string
	Errno syscall.Errno
}

func (e *Error) Error() string { return e.Call + ": " + e.Errno.Error() }

func (e *Error) Unwrap() error { return e.Errno }

// Headroom is how many bytes before each frame belong to the caller.
const Headroom = 16

// LongestFrame exceeds the largest MTU of any port.
const LongestFrame = 16 << 10

// Config describes a Queue.
type Config struct {
	Device string
	Port   int
	// PCI, unless empty, is the device's address. The queue's memory is taken from its NUMA node.
	PCI string
	// Datagram asks for a UD QP, as InfiniBand needs, in place of RAW_PACKET.
	Datagram bool
	// SlotSize is the distance between buffers, each of which holds a frame of
	// up to SlotSize-Headroom bytes. The first buffer starts a page.
	SlotSize int
	// Head, unless 0, is how much of a frame to deliver. The device counts the rest, up to LongestFrame, and discards
	// it without crossing PCIe. Open fails if it has no way to.
	Head int
	// Sleeper is woken by the queue's events.
	Sleeper *Sleeper
	// Slots is the depth wanted. The device's limits may lower it.
	Slots int
}

// Properties is what a Queue turned out to be.
type Properties struct {
	QPN   uint32
	Slots int
	// Batch is the most completions that one Receive returns.
	Batch int
	// LMC is how many low bits of an InfiniBand LID do not name the port.
	LMC uint8
	// ClockKHz and ClockMask describe the counter behind Completion.Ticks.
	// They are 0 if completions carry no time.
	ClockKHz, ClockMask uint64
}

// Status is an ibv_wc_status.
type Status uint32

// The statuses that leave a queue usable.
const (
	Success  Status = 0
	Oversize Status = 1
)

// Completion is one used buffer. It has the layout of struct shim_completion.
type Completion struct {
	// Ticks and Length are meaningful only on Success.
	Ticks  uint64
	Length uint32
	Slot   uint32
	Status Status
	_      uint32
}

// Events is a set of things that happened to the port or the queue.
type Events uint32

// The values are those of enum shim_event.
const (
	PortDown Events = 1 << iota
	PortUp
	AddressChanged
	QueueFailed
	DeviceFailed
	Completed
)
