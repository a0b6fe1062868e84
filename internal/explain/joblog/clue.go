// Package joblog reads the errors that RDMA applications and the kernel print, and picks out what identifies a connection.
package joblog

import (
	"cmp"
	"net/netip"
	"time"
)

// Clue is what one error in a log says. A field that the log does not give is zero.
type Clue struct {
	// Program printed it: nccl, ucx, spdk, perftest, nvme_rdma and so on. It is empty for text of no known form.
	Program string `json:"program,omitzero"`
	// Line is the number of its first line, from 1, and Text that line.
	Line int    `json:"line"`
	Text string `json:"text"`
	// Status is the error in the words of ibv_wc_status_str, if Completion is set, and otherwise in the program's.
	Status     string `json:"status,omitzero"`
	Completion bool   `json:"completion,omitzero"`
	// Repeats is how many more times the same error came.
	Repeats int `json:"repeats,omitzero"`
	// Secondary marks an error that only follows from another, such as a flushed request.
	Secondary bool `json:"secondary,omitzero"`
	// Time is right to within Precision.
	Time      time.Time     `json:"time,omitzero"`
	Precision time.Duration `json:"precision_ns,omitzero"`
	// After and Before are the times of the lines around an error that has none. Time is set only if both are.
	After  time.Time `json:"after,omitzero"`
	Before time.Time `json:"before,omitzero"`
	// DateAssumed is set if the log gives only a time of day, which is taken as the latest past one.
	DateAssumed bool `json:"date_assumed,omitzero"`
	// ZoneAssumed is set if the log gives no zone, so that Time may be off by the difference between two hosts' zones.
	ZoneAssumed bool `json:"zone_assumed,omitzero"`
	// ForeignZone is a name such as CST that the log gives, and that is not the local zone's. Such names mean several zones.
	ForeignZone string `json:"foreign_zone,omitzero"`
	// Uptime is the kernel's stamp of a line that has no other time.
	Uptime time.Duration `json:"uptime_ns,omitzero"`
	Host   string        `json:"host,omitzero"`
	PID    int           `json:"pid,omitzero"`
	Device string        `json:"device,omitzero"`
	Port   int           `json:"port,omitzero"`
	// Local is the end that printed the error, and Remote its peer.
	Local  End `json:"local,omitzero"`
	Remote End `json:"remote,omitzero"`
	// Either has what the text does not tie to the local or the remote end.
	Either []End `json:"either,omitempty"`
}

// End is what a log says of one end of a connection.
type End struct {
	// Address is a GID, or the IP address that stands for it.
	Address netip.Addr `json:"address,omitzero"`
	// Socket is the host's address on the program's side channel, which need not be that of an RDMA port.
	Socket netip.Addr `json:"socket,omitzero"`
	Host   string     `json:"host,omitzero"`
	LID    uint16     `json:"lid,omitzero"`
	QPN    uint32     `json:"qpn,omitzero"`
	// Service is the port that RDMA-CM connected to.
	Service uint16 `json:"service,omitzero"`
}

// Window returns the earliest and the latest time that the error can have. An end that the log leaves open is zero.
func (c *Clue) Window() (from, to time.Time) {
	if c.Time.IsZero() {
		return c.After, c.Before
	}
	return c.Time.Add(-c.Precision), c.Time.Add(c.Precision)
}

// complete takes from another clue what this one does not say of the error and its connection.
func (c *Clue) complete(from *Clue) {
	if from.Status != "" && (c.Status == "" || from.Completion && !c.Completion) {
		c.Status, c.Completion, c.Secondary = from.Status, from.Completion, c.Secondary || from.Secondary
	}
	c.Host, c.PID = cmp.Or(c.Host, from.Host), cmp.Or(c.PID, from.PID)
	if c.Device = cmp.Or(c.Device, from.Device); c.Device == from.Device {
		c.Port = cmp.Or(c.Port, from.Port)
	}
	c.Local, c.Remote = c.Local.or(from.Local), c.Remote.or(from.Remote)
}

// contradicts reports whether two clues give different values for anything.
func (c *Clue) contradicts(other *Clue) bool {
	return c.Completion && other.Completion && c.Status != other.Status || Differ(c.Host, other.Host) || Differ(c.PID, other.PID) ||
		Differ(c.Device, other.Device) || c.Local.or(other.Local) != other.Local.or(c.Local) || c.Remote.or(other.Remote) != other.Remote.or(c.Remote)
}

// Differ reports whether both values are known, and unequal.
func Differ[T comparable](a, b T) bool {
	var unknown T
	return a != unknown && b != unknown && a != b
}

// shared returns the address and the service, as far as the two ends have the same.
func (e End) shared(other End) (both End) {
	if e.Address == other.Address {
		both.Address = e.Address
	}
	if e.Service == other.Service {
		both.Service = e.Service
	}
	return both
}

func (e End) or(other End) End {
	return End{
		Address: cmp.Or(e.Address, other.Address), Socket: cmp.Or(e.Socket, other.Socket), Host: cmp.Or(e.Host, other.Host),
		LID: cmp.Or(e.LID, other.LID), QPN: cmp.Or(e.QPN, other.QPN), Service: cmp.Or(e.Service, other.Service),
	}
}
