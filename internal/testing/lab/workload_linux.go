package lab

import (
	"cmp"
	"fmt"
	"time"

	"github.com/rocecap/rocecap/roce"
)

// Verb is a kind of message.
type Verb int

// The verbs.
const (
	Send Verb = iota
	Write
	Read
	WriteWithImmediate
	FetchAdd // needs a Size of 8
)

// Workload is what a requester asks of a responder on reliable connections that are set up without the connection manager.
type Workload struct {
	// From is the requester, by default A, and To the responder, by default B.
	From, To End
	Verb     Verb
	// Each of the QPs (default 1, at most 256) posts Messages (default 10) of Size bytes (default 512), Depth (default 1)
	// at a time.
	QPs, Messages, Size, Depth int
	// Rest is how long the requester waits after a completion before it posts again.
	Rest time.Duration
	// MTU defaults to 1024, and ResponderMTU to MTU.
	MTU, ResponderMTU roce.MTU
	// QP i starts at the PSN FirstPSN + i*PSNStep. The responder expects one that is higher by PSNError.
	FirstPSN, PSNStep, PSNError int
	// SkippedQPNs is how many numbers the responder passes over. All devices count alike, which hides a mix-up of the two ends.
	SkippedQPNs int
	// IPv6 uses the ends' IPv6 addresses, which only A and B have.
	IPv6 bool
	// OtherSource has A send from its second address, while B expects the first.
	OtherSource bool
	// StaysInInit leaves the responder's QPs in the state INIT.
	StaysInInit bool
	// Timeout defaults to 18, about a second: under emulation, a shorter one may pass with nothing lost.
	Timeout roce.Timeout
	// Retries and RNRRetries default to 6. Soft-RoCE takes 7 to mean for ever, in both. A negative number is none.
	Retries, RNRRetries int
	// Receives is how many receives each of the responder's QPs posts. The default is enough, and a negative number is none.
	Receives int
	// BadKey gives the last write or read of each QP an R_Key that the responder never issued.
	BadKey bool
	// PauseAt, if not 0, is how many messages each QP completes in the first Run. The second does the rest.
	PauseAt int
	// Name and ResponderName are the names of the two processes, by default "requester" and "responder".
	Name, ResponderName string
}

func (w Workload) messages() int { return cmp.Or(w.Messages, 10) }

func (w Workload) arguments() []string {
	const rnrTimer = 20 // 10.24 ms
	receives, badKeyAt, staysInInit := 0, -1, 0
	if w.Verb == Send || w.Verb == WriteWithImmediate {
		receives = max(0, cmp.Or(w.Receives, w.messages()))
	}
	if w.BadKey {
		badKeyAt = w.messages() - 1
	}
	if w.StaysInInit {
		staysInInit = 1
	}
	from, to := cmp.Or(w.From, A), cmp.Or(w.To, B)
	source, a, b := from.address(w.IPv6, w.OtherSource), from.address(w.IPv6, false), to.address(w.IPv6, false)
	arguments := []string{
		"requester_device=" + from.Device, "requester_name=" + cmp.Or(w.Name, "requester"),
		"requester_address=" + source, "requester_peer=" + b,
		"responder_device=" + to.Device, "responder_name=" + cmp.Or(w.ResponderName, "responder"),
		"responder_address=" + b, "responder_peer=" + a,
	}
	mtu := cmp.Or(w.MTU, roce.MTU1024)
	for name, value := range map[string]int{
		"opcode": map[Verb]int{Write: 0, WriteWithImmediate: 1, Send: 2, Read: 4, FetchAdd: 6}[w.Verb], // enum ibv_wr_opcode
		"qps":    cmp.Or(w.QPs, 1), "size": cmp.Or(w.Size, 512), "depth": cmp.Or(w.Depth, 1), "rest_us": int(w.Rest.Microseconds()),
		"requester_mtu": int(mtu), "responder_mtu": int(cmp.Or(w.ResponderMTU, mtu)),
		"requester_psn": w.FirstPSN, "responder_psn": w.FirstPSN + w.PSNError, "psn_step": w.PSNStep,
		"requester_skipped_qpns": 0, "responder_skipped_qpns": w.SkippedQPNs,
		"requester_stays_in_init": 0, "responder_stays_in_init": staysInInit,
		"timeout": int(cmp.Or(w.Timeout, 18)), "retries": max(0, cmp.Or(w.Retries, 6)),
		"rnr_retries": max(0, cmp.Or(w.RNRRetries, 6)), "rnr_timer": rnrTimer,
		"receives": receives, "bad_key_at": badKeyAt,
	} {
		arguments = append(arguments, fmt.Sprintf("%s=%d", name, value))
	}
	return arguments
}
