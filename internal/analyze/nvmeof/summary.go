// Package nvmeof follows NVMe over Fabrics on RDMA connections: it matches
// commands with their completions, and tells the disk's errors from the network's.
package nvmeof

import (
	"net/netip"
	"time"
)

// Summary is what a capture shows of NVMe-oF. Counts cover all of it; lists are bounded.
type Summary struct {
	Counts
	QueueCount int `json:"queue_count"`
	// Queues holds those with trouble first, then the rest.
	Queues     []Queue     `json:"queues"`
	Operations []Operation `json:"operations"`
	// Failures and Unfinished are the first of Failed and of NeverCompleted.
	Failures   []Command `json:"failures"`
	Unfinished []Command `json:"unfinished"`
	// Slowest are the commands that took longest.
	Slowest []Command `json:"slowest"`
	// First are the first commands of the capture.
	First []Command `json:"first_commands"`
	Notes []string  `json:"notes"`
}

// Counts says what became of commands. Each is in one of Completed,
// NeverCompleted, Outstanding and Unknown.
type Counts struct {
	Commands  uint64 `json:"commands"`
	Completed uint64 `json:"completed"`
	// Failed are the completed commands whose status is not success.
	Failed         uint64 `json:"failed"`
	NeverCompleted uint64 `json:"never_completed"`
	// Outstanding commands were rightly still open: event requests, and those in flight at the end.
	Outstanding uint64 `json:"outstanding"`
	// Unknown commands may have completed in a frame that the capture lacks.
	Unknown uint64 `json:"unknown"`
	// Unmatched are completions whose command the capture lacks.
	Unmatched uint64 `json:"unmatched_completions"`
	// Truncated are capsules that were captured without enough payload to read.
	Truncated uint64 `json:"truncated"`
}

// Queue is one submission and completion queue pair, which is one connection.
type Queue struct {
	Host      netip.AddrPort `json:"host"`
	Target    netip.AddrPort `json:"target"`
	HostQPN   uint32         `json:"host_qpn"`
	TargetQPN uint32         `json:"target_qpn"`
	// ID is 0 for the admin queue.
	ID    uint16 `json:"id"`
	Depth int    `json:"depth"`
	// The names are as on the wire: escape them before showing them.
	SubsystemNQN string `json:"subsystem_nqn,omitempty"`
	HostNQN      string `json:"host_nqn,omitempty"`
	Counts
}

// Operation sums up the commands of one opcode.
type Operation struct {
	Name string `json:"name"`
	// Set is "admin", "io" or "fabrics". For the last, Opcode is the command type.
	Set       string `json:"set"`
	Opcode    uint8  `json:"opcode"`
	Commands  uint64 `json:"commands"`
	Completed uint64 `json:"completed"`
	Failed    uint64 `json:"failed"`
	// Bytes is the data of the commands that succeeded.
	Bytes uint64 `json:"bytes"`
	// The time from command to completion at the point of capture: 0 if there is no sample.
	P50 time.Duration `json:"latency_p50_ns"`
	P90 time.Duration `json:"latency_p90_ns"`
	P99 time.Duration `json:"latency_p99_ns"`
	Max time.Duration `json:"latency_max_ns"`
}

// Command is one command, with its completion if there was one.
type Command struct {
	Frame     uint64     `json:"frame"`
	Host      netip.Addr `json:"host"`
	Target    netip.Addr `json:"target"`
	TargetQPN uint32     `json:"target_qpn"`
	PSN       uint32     `json:"psn"`
	Queue     uint16     `json:"queue"`
	ID        uint16     `json:"id"`
	Name      string     `json:"name"`
	Opcode    uint8      `json:"opcode"`
	Namespace uint32     `json:"namespace"`
	// LBA and Blocks are set where the command names a range of blocks.
	LBA    *LBA   `json:"lba,omitempty"`
	Blocks uint32 `json:"blocks,omitempty"`
	Bytes  uint32 `json:"bytes"`

	// CompletionFrame is 0 if no completion was seen.
	CompletionFrame uint64 `json:"completion_frame,omitempty"`
	// Status is the completion's status field without the phase bit, as nvme-cli prints it.
	Status uint16 `json:"status"`
	// Outcome is the status by name, or why there is none.
	Outcome string        `json:"outcome"`
	Latency time.Duration `json:"latency_ns,omitempty"`
}
