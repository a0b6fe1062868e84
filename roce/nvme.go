package roce

import (
	"bytes"
	"encoding/binary"
)

// NVMePort is the usual port of NVMe over Fabrics.
const NVMePort = 4420

const (
	// nvmePrivateLen is the size of NVMe's private data. In a REQ it follows RDMA-CM's addresses.
	nvmePrivateLen = 32
	// These are how many of those bytes are decoded.
	nvmeRequestFields, nvmeReplyFields = 8, 4
)

// IsNVMe reports whether the service is RDMA-CM's on that port.
func (s ServiceID) IsNVMe() bool {
	port, _ := s.Port()
	return port == NVMePort
}

// NVMeQueue is what a host of NVMe over Fabrics asks for.
type NVMeQueue struct {
	// ID is 0 for the admin queue.
	ID uint16
	// ReceiveSize and SendSize are the host's queue sizes. SendSize counts from 0.
	ReceiveSize, SendSize uint16
}

// NVMeQueue reads the private data of a REQ of NVMe's RDMA transport. That has no
// magic number: it is known by format 0, sizes that are set, and reserved zeros.
func (c *CM) NVMeQueue() (NVMeQueue, bool) {
	if _, _, viaIP := c.Addresses(); !viaIP || c.Kind != CMReq || c.Transport != RC || len(c.PrivateData) < rdmaCMHeaderLen+nvmePrivateLen {
		return NVMeQueue{}, false
	}
	data, le := c.PrivateData[rdmaCMHeaderLen:][:nvmePrivateLen], binary.LittleEndian
	q := NVMeQueue{ID: le.Uint16(data[2:]), ReceiveSize: le.Uint16(data[4:]), SendSize: le.Uint16(data[6:])}
	return q, allZero(data[:2]) && q.ReceiveSize != 0 && q.SendSize != 0 && allZero(data[10:])
}

// AcceptsNVMeQueue reports whether a REP has the private data of an NVMe target.
func (c *CM) AcceptsNVMeQueue() bool {
	data := c.PrivateData
	return len(data) >= nvmePrivateLen &&
		allZero(data[:2]) && !allZero(data[2:nvmeReplyFields]) && allZero(data[nvmeReplyFields:nvmePrivateLen])
}

// NVMeRejectStatus is an NVMe target's reason for refusing a queue. No reason is 0.
type NVMeRejectStatus uint16

// The statuses of NVMe's RDMA transport.
const (
	NVMeInvalidLength NVMeRejectStatus = iota + 1
	NVMeInvalidFormat
	NVMeInvalidQueueID
	NVMeInvalidSendSize
	NVMeInvalidReceiveSize
	NVMeNoResources
	NVMeInvalidIRD
	NVMeInvalidORD
	NVMeInvalidController
)

var nvmeRejectStatuses = [...]string{
	NVMeInvalidLength:      "invalid private data length",
	NVMeInvalidFormat:      "invalid record format (RECFMT)",
	NVMeInvalidQueueID:     "invalid queue ID",
	NVMeInvalidSendSize:    "invalid queue size for sending (HSQSIZE)",
	NVMeInvalidReceiveSize: "invalid queue size for receiving (HRQSIZE)",
	NVMeNoResources:        "no resources",
	NVMeInvalidIRD:         "invalid inbound READ depth (IRD)",
	NVMeInvalidORD:         "invalid outbound READ depth (ORD)",
	NVMeInvalidController:  "invalid controller ID",
}

// String returns the status in words, or "unknown".
func (s NVMeRejectStatus) String() string {
	if s == 0 || int(s) >= len(nvmeRejectStatuses) {
		return "unknown"
	}
	return nvmeRejectStatuses[s]
}

// NVMeRejectStatus reads the private data of a REJ that answers the request. It is 0 unless that was NVMe's, and the
// target's status was captured. On NVMe's own port the request need not be well formed, as the status may say just that.
func (c *CM) NVMeRejectStatus(request *CM) NVMeRejectStatus {
	data := c.PrivateData
	if c.Kind != CMRej || c.Reason != RejectByApplication || !request.ServiceID.IsNVMe() && !request.isSurelyNVMe() || len(data) < nvmeReplyFields ||
		!allZero(data[:2]) || !allZero(data[nvmeReplyFields:min(len(data), nvmePrivateLen)]) {
		return 0
	}
	return NVMeRejectStatus(binary.LittleEndian.Uint16(data[2:]))
}

// isSurelyNVMe asks for the usual port or for queues of one size, since a lone big-endian memory address also passes NVMeQueue.
func (c *CM) isSurelyNVMe() bool {
	q, ok := c.NVMeQueue()
	return ok && (c.ServiceID.IsNVMe() || q.ReceiveSize-q.SendSize <= 1)
}

func allZero(b []byte) bool { return bytes.Count(b, []byte{0}) == len(b) }
