// Package control is the daemon's Unix socket: its server, its client, and
// what passes between them.
package control

import (
	"context"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/text"
)

// Daemon is what the socket gives access to. Its methods are called from
// several goroutines at once.
type Daemon interface {
	Status() Status
	// Snapshot returns once the incidents are published. The policy "" means
	// all. Incidents returned beside an error reach the client too.
	Snapshot(ctx context.Context, policy string) ([]Incident, error)
	// Reload's error is taken for a mistake in the configuration file.
	Reload() error
}

// Status is the daemon at one moment, and the output of "status --json".
type Status struct {
	Version         string         `json:"version"`
	Started         time.Time      `json:"started"`
	Config          string         `json:"config"`
	Directory       string         `json:"directory"`
	Disk            Disk           `json:"disk"`
	Memory          int64          `json:"memory"`  // of all recorders and buffers
	Reloads         uint64         `json:"reloads"` // that succeeded
	ReloadFailures  uint64         `json:"reload_failures"`
	LastReloadError string         `json:"last_reload_error"` // "" once a reload has succeeded
	Log             LogStatus      `json:"log"`
	Journal         JournalStatus  `json:"journal"`
	Policies        []PolicyStatus `json:"policies"`
	Fleet           *FleetStatus   `json:"fleet,omitempty"`
}

// LogStatus is how the reader of the daemon's stderr is doing.
type LogStatus struct {
	Lost uint64 `json:"lines_lost"`
	// Error is why no line gets out at present. Any text here makes the daemon unhealthy.
	Error string `json:"error"`
}

// FleetStatus is the daemon's link to other hosts, and its counts since the start.
type FleetStatus struct {
	Name      string `json:"name"`
	Host      string `json:"host"`
	Servers   string `json:"servers"`
	Connected bool   `json:"connected"`
	// Error is what keeps uploads from going out at present. It does not make the daemon unhealthy.
	Error string `json:"error"`

	Pending        int    `json:"uploads_pending"`
	Uploads        uint64 `json:"uploads"`
	UploadFailures uint64 `json:"upload_failures"`
	Abandoned      uint64 `json:"uploads_abandoned"`
	Sent           uint64 `json:"requests_sent"`
	Obeyed         uint64 `json:"requests_obeyed"`
	Refused        uint64 `json:"requests_refused"`
}

// Disk is the directory's use of its file system, in bytes.
type Disk struct {
	Bytes  int64 `json:"bytes"`
	Budget int64 `json:"budget"`
	Free   int64 `json:"free"`
}

// PolicyStatus is one policy's state, and its counts since it started.
type PolicyStatus struct {
	Name   string `json:"name"`
	Target string `json:"target"`
	// PortStatus is that of all its Ports together. The counts include those of ports that have gone.
	PortStatus
	Ports []PortStatus `json:"ports"`

	Incidents       uint64    `json:"incidents"`
	IncidentsFailed uint64    `json:"incidents_failed"`
	Suppressed      uint64    `json:"suppressed"`
	Deferred        uint64    `json:"deferred"` // firings that wait for an incident
	HooksFailed     uint64    `json:"hooks_failed"`
	HooksRunning    int       `json:"hooks_running"`
	HooksQueued     int       `json:"hooks_queued"`
	LastIncident    *Incident `json:"last_incident"`
}

// Forgotten counts what a recorder had no room to follow. Each may have hidden a fault.
type Forgotten struct {
	// Connections were evicted while active.
	Connections uint64 `json:"connections"`
	// Retries counts the flows whose retries were not followed.
	Retries uint64 `json:"retries"`
	// Handshakes were dropped before their outcome.
	Handshakes uint64 `json:"handshakes"`
}

// String lists the counts that are not 0.
func (f Forgotten) String() string {
	var parts []string
	if f.Connections != 0 {
		parts = append(parts, text.Count(f.Connections, "active connection"))
	}
	if f.Retries != 0 {
		parts = append(parts, "the retries of "+text.Count(f.Retries, "flow"))
	}
	if f.Handshakes != 0 {
		parts = append(parts, text.Count(f.Handshakes, "unfinished handshake"))
	}
	return strings.Join(parts, ", ")
}

// Incident is a published incident.
type Incident struct {
	ID       string    `json:"id"`
	Policy   string    `json:"policy"`
	Time     time.Time `json:"time"`
	Path     string    `json:"path"`
	Verdict  string    `json:"verdict"`
	Severity string    `json:"severity"`
	Cause    string    `json:"cause,omitzero"`
}

// Problem says why the policy is not doing its job, or is "".
func (p *PolicyStatus) Problem() string {
	if p.Error == "" && p.State == Waiting {
		return "waiting for " + p.Target
	}
	return p.Error
}
