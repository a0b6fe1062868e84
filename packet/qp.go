package packet

import (
	"encoding/json"
	"net/netip"
	"time"
)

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

	// The rest is known only of what happened while the journal followed the kernel.

	// GID and PeerGID are the two ends' addresses, with IPv4 in its plain form.
	GID     netip.Addr `json:"gid,omitzero"`
	PeerGID netip.Addr `json:"peer_gid,omitzero"`
	// SQPSN is the first PSN that the QP sends, and RQPSN the first that it expects.
	SQPSN Setting[uint32] `json:"sq_psn,omitzero"`
	RQPSN Setting[uint32] `json:"rq_psn,omitzero"`
	Path
	// DEVX is set for a QP that its owner made with mlx5's firmware commands. The kernel lists no such QP.
	DEVX    bool      `json:"devx,omitzero"`
	Created time.Time `json:"created,omitzero"`
	// Destroyed is, without the journal, the time of the first listing that lacked the QP.
	Destroyed time.Time `json:"destroyed,omitzero"`
	// States has the changes of state, oldest first.
	States []StateChange `json:"states,omitempty"`
}

// Address returns the QP's own address, which is not valid if it is unknown.
func (q *QP) Address() netip.Addr {
	if q.GID.IsValid() {
		return q.GID
	}
	return q.Local.Addr()
}

// PeerAddress returns the peer's address, which is not valid if it is unknown.
func (q *QP) PeerAddress() netip.Addr {
	if q.PeerGID.IsValid() {
		return q.PeerGID
	}
	return q.Peer.Addr()
}

// Failure returns the QP's last change of state, if that took it to the error state without its owner asking.
func (q *QP) Failure() (StateChange, bool) {
	for i := len(q.States) - 1; i >= 0; i-- {
		// An owner often resets a QP before it destroys it.
		if change := q.States[i]; change.State != "RESET" {
			return change, change.State == "ERR" && change.Cause != ""
		}
	}
	return StateChange{}, false
}

// Path is the settings that the QPs of a job tend to share.
type Path struct {
	// MTU is in bytes.
	MTU int `json:"mtu,omitzero"`
	// Timeout is the ACK time-out as verbs takes it: 4.096 µs times 2 to that power, or never for 0.
	Timeout      Setting[uint8] `json:"timeout,omitzero"`
	Retries      Setting[uint8] `json:"retries,omitzero"`
	RNRRetries   Setting[uint8] `json:"rnr_retries,omitzero"`
	TrafficClass Setting[uint8] `json:"traffic_class,omitzero"`
}

// Setting is a number for which 0 is not the same as unknown.
type Setting[T uint8 | uint32] struct {
	Value T
	Known bool
}

// SetTo returns a known Setting.
func SetTo[T uint8 | uint32](value T) Setting[T] { return Setting[T]{value, true} }

// MarshalJSON gives a number, or null.
func (s Setting[T]) MarshalJSON() ([]byte, error) {
	if !s.Known {
		return []byte("null"), nil
	}
	return json.Marshal(s.Value)
}

// UnmarshalJSON takes a number, or null.
func (s *Setting[T]) UnmarshalJSON(data []byte) error {
	*s = Setting[T]{Known: string(data) != "null"}
	return json.Unmarshal(data, &s.Value)
}

// StateChange is a QP entering a state.
type StateChange struct {
	State string    `json:"state"`
	Time  time.Time `json:"time"`
	// Cause is empty if the QP's owner asked for the change.
	Cause string `json:"cause,omitzero"`
}

// The causes of a change of state that the owner did not ask for.
const (
	// CauseDevice is all that Soft-RoCE tells: the retries ran out, or a request failed.
	CauseDevice = "device"
	// These three are the device's asynchronous events.
	CauseFatal          = "fatal-error"
	CauseInvalidRequest = "invalid-request"
	CauseAccess         = "access-error"
	// CauseListed marks a state that a listing found, so the change came before its Time.
	CauseListed = "listed"
)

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
	// Cgroup is the process's control group, which names its container, unit or batch job.
	Cgroup string `json:"cgroup,omitzero"`
}

// Job is a place in a parallel job.
type Job struct {
	// Launcher is "mpi", "slurm" or "torch".
	Launcher string `json:"launcher"`
	Rank     int    `json:"rank"`
}
