// Package config reads and checks the file that tells the rocecap daemon what to capture.
// docs/configuration.md describes every key.
package config

import (
	"time"

	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/packet"
)

const (
	// DefaultFile is where the commands look for the configuration.
	DefaultFile = "/etc/rocecap/config.yaml"
	// DefaultDirectory is where the daemon keeps its files when the file names no other place.
	DefaultDirectory = "/var/lib/rocecap"
	// DefaultSocket is the daemon's control socket when the file names none.
	DefaultSocket = "/run/rocecap/control.sock"
	// DefaultRecorderMemory lets a recorder follow 100,000 connections.
	DefaultRecorderMemory = 192 << 20
	// AutoDevice is the Device that means the host's only RDMA port.
	AutoDevice = "auto"
)

// The values of Trigger.Event.
const (
	EventStall    = "stall"
	EventQPError  = "qp-error"
	EventCMReject = "cm-reject"
	EventFatalNAK = "fatal-nak"
	EventLink     = "link"
)

// Config is a checked configuration, with its defaults filled in. Sizes are in bytes.
type Config struct {
	Version      int
	Directory    string
	DiskBudget   int64
	MinFree      Free
	Socket       string
	Metrics      string // host:port, or "" for no metrics
	PollInterval time.Duration
	Policies     []Policy
	Fleet        *Fleet // nil: this host talks to no other

	// Warnings list what is allowed but is probably not what the file's author meant.
	Warnings []string
}

// Free is the room to leave on a file system. At most one field is set.
type Free struct {
	Bytes   int64
	Percent float64 // of the file system's size, from 0 to 100
}

// Policy says what to capture on one port, and what to keep of it.
type Policy struct {
	Name      string
	Device    string // an RDMA device, DEVICE:PORT or AutoDevice; "" if Interface is set
	Interface string
	Source    string
	Mirror    bool
	Force     bool
	Buffer    int64   // 0 is the source's default
	OnTrigger bool    // capture only after a counter trigger fires
	MaxRate   float64 // bits a second; 0 is no limit

	Filter   *filter.Filter // never nil after Load
	Snap     packet.Snap
	Record   *Record   // nil: no routine files
	Recorder *Recorder // nil: no history and no incidents
	Triggers []Trigger

	OnIncident        []string // a program and its arguments
	OnIncidentTimeout time.Duration
}

// Target is the policy's Device or Interface, whichever is set.
func (p Policy) Target() string {
	if p.Device != "" {
		return p.Device
	}
	return p.Interface
}

// Record says how a policy's routine files are rotated and kept.
type Record struct {
	RotateSize  int64
	RotateEvery time.Duration
	Keep        time.Duration // 0: until the disk budget needs the room
	Compress    bool
}

// Recorder sizes a policy's history in memory, and the span of an incident.
type Recorder struct {
	Memory        int64
	Before, After time.Duration
}

// Trigger is a cause for an incident. Exactly one of Counter, Frame and Event is set.
type Trigger struct {
	Counter string // a class, a name or a glob
	Frame   *filter.Filter
	Event   string

	Increase uint64        // counters only; at least 1
	Within   time.Duration // counters only; 0: between two polls
	Cooldown time.Duration
}

// A recording's frames wait for the disk in a queue, which may grow to DefaultQueue, and all such queues together
// to DefaultQueues.
const (
	DefaultQueue  = 16 * mebibyte
	DefaultQueues = 32 * mebibyte
)

// OwnQueue returns the size of the policy's queue if its Buffer is at least DefaultQueue, and otherwise 0.
func (p Policy) OwnQueue() int64 {
	if p.Buffer < DefaultQueue {
		return 0
	}
	return p.Buffer
}

// queueMemory returns the most that the recordings' queues hold while the disk lags.
func (c *Config) queueMemory() int64 {
	var own, shared int64
	for _, p := range c.Policies {
		if p.Record == nil {
			continue
		}
		if size := p.OwnQueue(); size > 0 {
			own += size
		} else {
			shared += DefaultQueue
		}
	}
	return own + min(shared, DefaultQueues)
}
