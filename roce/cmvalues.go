package roce

import "time"

// ServiceID names what a connection is made to.
type ServiceID uint64

// The port spaces of RDMA-CM.
const (
	portSpaceIPoIB ServiceID = 0x0002
	portSpaceTCP   ServiceID = 0x0106
	portSpaceUDP   ServiceID = 0x0111
	portSpaceIB    ServiceID = 0x013f
)

// Port returns the destination port, if this is a service id of RDMA-CM.
func (s ServiceID) Port() (uint16, bool) {
	switch s >> 16 {
	case portSpaceIPoIB, portSpaceTCP, portSpaceUDP, portSpaceIB:
		return uint16(s), true
	default:
		return 0, false
	}
}

// MTU is the code of a path MTU, the most payload that one packet carries.
type MTU uint8

// The path MTUs.
const (
	MTU256 MTU = iota + 1
	MTU512
	MTU1024
	MTU2048
	MTU4096
)

// Bytes returns the size that the code stands for, or 0 if it stands for none.
func (m MTU) Bytes() int {
	if m < MTU256 || m > MTU4096 {
		return 0
	}
	return 128 << m
}

// Timeout is a five-bit exponent n that stands for 4.096 µs × 2^n.
type Timeout uint8

// Duration returns the time that t stands for. A queue pair treats an
// acknowledgement timeout of 0 as infinite, which is left to the caller.
func (t Timeout) Duration() time.Duration { return 4096 * time.Nanosecond << (t & 0x1f) }

// RejectReason says why a connection was refused.
type RejectReason uint16

// The reasons that are common in practice. String knows the others too.
const (
	RejectTimeout          RejectReason = 4
	RejectInvalidServiceID RejectReason = 8 // nothing listens on the port
	RejectStaleConnection  RejectReason = 10
	RejectInvalidGID       RejectReason = 12
	RejectInvalidLID       RejectReason = 13
	RejectInvalidSL        RejectReason = 14
	RejectInvalidMTU       RejectReason = 26
	RejectByApplication    RejectReason = 28
)

var rejectReasons = [...]string{
	1:  "no QP available",
	2:  "no EE context available",
	3:  "no resources available",
	4:  "timeout",
	5:  "unsupported request",
	6:  "invalid communication id",
	7:  "invalid communication instance",
	8:  "invalid service id (no listener)",
	9:  "invalid transport type",
	10: "stale connection",
	11: "RD channel does not exist",
	12: "invalid GID",
	13: "invalid LID",
	14: "invalid service level",
	15: "invalid traffic class",
	16: "invalid hop limit",
	17: "invalid packet rate",
	18: "invalid alternate GID",
	19: "invalid alternate LID",
	20: "invalid alternate service level",
	21: "invalid alternate traffic class",
	22: "invalid alternate hop limit",
	23: "invalid alternate packet rate",
	24: "port and CM redirected",
	25: "port redirected",
	26: "invalid path MTU",
	27: "insufficient responder resources",
	28: "refused by the application",
	29: "invalid RNR retry count",
	30: "duplicate local communication id",
	31: "unsupported class version",
	32: "invalid flow label",
	33: "invalid alternate flow label",
	35: "vendor option not supported",
}

// String returns the reason in words, or "unknown".
func (r RejectReason) String() string {
	if int(r) >= len(rejectReasons) || rejectReasons[r] == "" {
		return "unknown"
	}
	return rejectReasons[r]
}
