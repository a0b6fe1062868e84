package roce

import "time"

// Syndrome is the responder's verdict in an [AETH].
type Syndrome uint8

const (
	// SyndromeACK is an acknowledgement that sets no limit on credits.
	SyndromeACK Syndrome = 0x1f
	// SyndromeRNR says "receiver not ready". The low five bits take a timer code.
	SyndromeRNR Syndrome = 0x20
	// NAKSequence asks for everything from the packet's PSN again. It is the
	// only NAK that a queue pair survives.
	NAKSequence Syndrome = 0x60
	// NAKInvalidRequest refuses an operation that is unsupported or malformed.
	NAKInvalidRequest Syndrome = 0x61
	// NAKRemoteAccess refuses an R_Key, an address range or a kind of access.
	NAKRemoteAccess Syndrome = 0x62
	// NAKRemoteOperation reports a fault within the responder.
	NAKRemoteOperation Syndrome = 0x63

	syndromeValueMask Syndrome = 0x1f
)

// IsACK reports whether s is a positive acknowledgement, 0x00 to 0x1f.
func (s Syndrome) IsACK() bool { return s&^syndromeValueMask == 0 }

// IsRNR reports whether s says "receiver not ready", 0x20 to 0x3f.
func (s Syndrome) IsRNR() bool { return s&^syndromeValueMask == SyndromeRNR }

// IsNAK reports whether s is an error NAK, 0x60 to 0x7f. An RNR NAK is not one.
func (s Syndrome) IsNAK() bool { return s&^syndromeValueMask == NAKSequence }

// IsFatal reports whether the syndrome is a NAK that ends the connection.
func (s Syndrome) IsFatal() bool { return s.IsNAK() && s != NAKSequence }

// RNRDelay returns how long the requester must wait before it tries again, or
// 0 if s is not an RNR NAK.
func (s Syndrome) RNRDelay() time.Duration {
	if !s.IsRNR() {
		return 0
	}
	const unit = 10 * time.Microsecond
	switch code := s & syndromeValueMask; {
	case code == 0: // the longest, as if it were 32
		return unit << 16
	case code == 1:
		return unit
	case code%2 == 0:
		return unit << (code / 2)
	default:
		return unit << (code / 2) * 3 / 2
	}
}

// String returns the kind of verdict, such as "ACK", "RNR NAK" or "NAK sequence error".
func (s Syndrome) String() string {
	switch {
	case s.IsACK():
		return "ACK"
	case s.IsRNR():
		return "RNR NAK"
	case s == NAKSequence:
		return "NAK sequence error"
	case s == NAKInvalidRequest:
		return "NAK invalid request"
	case s == NAKRemoteAccess:
		return "NAK remote access error"
	case s == NAKRemoteOperation:
		return "NAK remote operational error"
	case s.IsNAK():
		return "NAK"
	default:
		return "reserved"
	}
}
