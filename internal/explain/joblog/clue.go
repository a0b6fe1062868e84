// Package joblog reads the errors that RDMA applications and the kernel print, and picks out what identifies a connection.
package joblog

import (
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
	// Status is the error in the words of ibv_wc_status_str, if it is a completion's, and otherwise in the program's.
	Status string `json:"status,omitzero"`
	// Secondary marks an error that only follows from another, such as a flushed request.
	Secondary bool `json:"secondary,omitzero"`
	// Time is right to within Precision.
	Time      time.Time     `json:"time,omitzero"`
	Precision time.Duration `json:"precision_ns,omitzero"`
	// ZoneAssumed is set if the log gives no zone, so that Time may be off by the difference between two hosts' zones.
	ZoneAssumed bool `json:"zone_assumed,omitzero"`
	// Uptime is the kernel's stamp of a line that has no other time.
	Uptime time.Duration `json:"uptime_ns,omitzero"`
	Host   string        `json:"host,omitzero"`
	PID    int           `json:"pid,omitzero"`
	Device string        `json:"device,omitzero"`
	Port   int           `json:"port,omitzero"`
	// Local is the end that printed the error, and Remote its peer.
	Local  End `json:"local,omitzero"`
	Remote End `json:"remote,omitzero"`
	// Either has the values that the text does not tie to one end.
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
