package packet

import "net/netip"

// QP is what a host knows about one of its queue pairs. Its JSON form is that
// of "rocecap qps --json".
type QP struct {
	Device string `json:"device"`
	// Port is 0 until the QP has been given one.
	Port int `json:"port"`
	// LQPN is the QP's own number, which incoming frames carry.
	LQPN uint32 `json:"lqpn"`
	// RQPN is the peer's number, which outgoing frames carry. It is 0 for a QP
	// that is not connected.
	RQPN uint32 `json:"rqpn,omitzero"`
	// Type is RC, UC, UD, GSI and so on, as the rdma command names it.
	Type string `json:"type"`
	// State is RESET, INIT, RTR, RTS, SQD, SQE or ERR.
	State string `json:"state"`
	// Local and Peer are the two ends, known only for a QP that the RDMA
	// connection manager set up.
	Local netip.AddrPort `json:"local,omitzero"`
	Peer  netip.AddrPort `json:"peer,omitzero"`
	// PortGIDs are the addresses of the QP's port, with IPv4 in its plain form.
	// The QPs of a port share the slice.
	PortGIDs []netip.Addr `json:"-"`
	Owner
}

// Owner is the process or kernel module that a QP belongs to. Its strings come
// from that process, and are not safe to print as they are.
type Owner struct {
	// PID is 0 for the kernel.
	PID int `json:"pid,omitzero"`
	// Command is the process's name, or the module's if Kernel is set.
	Command string `json:"comm,omitzero"`
	Kernel  bool   `json:"kernel,omitzero"`
	// Job is the process's place in a parallel job, if its environment names one.
	Job Job `json:"job,omitzero"`
}

// Job is a place in a parallel job.
type Job struct {
	// Launcher is "mpi", "slurm" or "torch".
	Launcher string `json:"launcher"`
	Rank     int    `json:"rank"`
}
