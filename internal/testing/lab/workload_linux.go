package lab

import (
	"cmp"
	"fmt"

	"github.com/rocecap/rocecap/roce"
)

// Verb is a kind of message.
type Verb int

// The verbs.
const (
	Send Verb = iota
	Write
	Read
)

// Workload is what A asks of B on reliable connections that are set up without the connection manager.
type Workload struct {
	Verb Verb
	// Each of the QPs (default 1, at most 256) posts Messages (default 10) of Size bytes (default 512), Depth (default 1)
	// at a time.
	QPs, Messages, Size, Depth int
	// MTU defaults to 1024.
	MTU roce.MTU
	// QP i starts at the PSN FirstPSN + i*PSNStep.
	FirstPSN, PSNStep int
	// Timeout defaults to 18, about a second: under emulation, a shorter one may pass with nothing lost.
	Timeout roce.Timeout
	// Retries and RNRRetries default to 6. Soft-RoCE takes 7 to mean for ever, in both.
	Retries, RNRRetries int
	// Receives is how many receives each of B's QPs posts. The default is enough, and a negative number is none.
	Receives int
	// BadKey gives the last write or read of each QP an R_Key that B never issued.
	BadKey bool
	// PauseAt, if not 0, is how many messages each QP completes in the first Run. The second does the rest.
	PauseAt int
	// Name and ResponderName are the names of the two processes, by default "requester" and "responder".
	Name, ResponderName string
}

func (w Workload) arguments() []string {
	const rnrTimer = 20 // 10.24 ms
	messages, receives, badKeyAt := cmp.Or(w.Messages, 10), 0, -1
	if w.Verb == Send {
		receives = max(0, cmp.Or(w.Receives, messages))
	}
	if w.BadKey {
		badKeyAt = messages - 1
	}
	arguments := []string{
		"requester=" + A.Device, "name=" + cmp.Or(w.Name, "requester"),
		"responder=" + B.Device, "responder_name=" + cmp.Or(w.ResponderName, "responder"),
	}
	for name, value := range map[string]int{
		"opcode": map[Verb]int{Write: 0, Send: 2, Read: 4}[w.Verb], // enum ibv_wr_opcode
		"qps":    cmp.Or(w.QPs, 1), "messages": messages, "size": cmp.Or(w.Size, 512), "depth": cmp.Or(w.Depth, 1),
		"mtu": int(cmp.Or(w.MTU, roce.MTU1024)), "psn": w.FirstPSN, "psn_step": w.PSNStep,
		"timeout": int(cmp.Or(w.Timeout, 18)), "retries": cmp.Or(w.Retries, 6),
		"rnr_retries": cmp.Or(w.RNRRetries, 6), "rnr_timer": rnrTimer,
		"receives": receives, "bad_key_at": badKeyAt, "pause_at": w.PauseAt,
	} {
		arguments = append(arguments, fmt.Sprintf("%s=%d", name, value))
	}
	return arguments
}
