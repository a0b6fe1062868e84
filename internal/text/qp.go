package text

import (
	"fmt"

	"github.com/rocecap/rocecap/packet"
)

// QP names a QP with what is known of its owner and peer: "QP 0x11 of mlx5_0 (train, pid 4242) to 192.0.2.2 QP 0x12".
func QP(q *packet.QP) string {
	s := fmt.Sprintf("QP %#x of %s", q.LQPN, Line(q.Device))
	if q.Owner != (packet.Owner{}) {
		s += " (" + Owner(q.Owner) + ")"
	}
	if peer := q.PeerAddress(); peer.IsValid() {
		if s += " to " + Line(peer.String()); q.RQPN != 0 {
			s += fmt.Sprintf(" QP %#x", q.RQPN)
		}
	}
	return s
}

// Failure says how a QP came to be in the error state, given the cause of that change.
func Failure(cause string) string {
	switch cause {
	case packet.CauseAccess:
		return "entered the error state on an access error"
	case packet.CauseInvalidRequest:
		return "entered the error state on an invalid request"
	case packet.CauseFatal:
		return "entered the error state on a fatal error"
	}
	return "was put in the error state by its device"
}
