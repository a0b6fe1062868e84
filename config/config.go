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
)

// The values of Trigger.Event.
const (
	EventStall    = "stall"
	EventQPError  = "qp-error"
	EventCMReject = "cm-reject"
	EventFatalNAK = "fatal-nak"
	EventLink     = "link"
	EventLatency  = "latency"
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
	// PollsIdlePorts says that PollInterval holds even for a port without traffic, since the file sets it.
	PollsIdlePorts bool
	Policies       []Policy
	Fleet          *Fleet // nil: this host talks to no other

	// Warnings list what is allowed but is probably not what the file's author meant.
	Warnings []string
}

// Free is the room to leave on a file system. At most one field is set.
type Free struct {
	Bytes   int64
	Percent float64 // of the file system's size, from 0 to 100
}

// Policy says what to capture on each of its ports, and what to keep of it.
type Policy struct {
	Name      string
	Devices   []string // RDMA devices, DEVICE:PORT and patterns; nil if Interface is set
	Interface string
	Source    string
	Mirror    bool
	Force     bool
	Buffer    int64   // 0 is the source's default
	OnTrigger bool    // capture only after a counter trigger fires
	Budgeted  bool    // a sniffer stands by while the host cannot afford its copy
	MaxRate   float64 // bits a second; 0 is no limit

	Filter   *filter.Filter // never nil after Load
	Snap     packet.Snap
	Record   *Record   // nil: no routine files
	Recorder *Recorder // nil: no history and no incidents
	Triggers []Trigger

	OnIncident        []string // a program and its arguments
	OnIncidentTimeout time.Duration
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
	// Workers is how many share a port's frames and the memory. 0 is one, and more when the load asks for them.
	Workers int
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
