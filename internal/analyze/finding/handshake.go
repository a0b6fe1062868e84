package finding

import (
	"fmt"
	"slices"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/roce"
)

// A connection that CM refused, and one that it never answered.
const (
	CMReject  Kind = "cm-reject"
	CMTimeout Kind = "cm-timeout"
)

type handshake struct{ flow.Handshake }

func handshakeRule(o *conn.Observation) *Finding {
	h := o.Handshake
	requests, replies := &h.Attempts[0], &h.Attempts[1]
	f := &Finding{Severity: conn.Error, Frames: slices.Concat(requests.Frames, replies.Frames), Evidence: &handshake{*h}}
	switch h.Result {
	case flow.Repeated:
		f.Kind, f.Severity, f.Count, f.at = Loss, conn.Warning, max(requests.Count, replies.Count), requests.First
	case flow.Rejected:
		f.Kind, f.at = CMReject, h.Rejection
	case flow.TimedOut:
		tries := &h.Attempts[h.By]
		f.Kind, f.Count, f.Frames, f.at, f.opposite = CMTimeout, tries.Count, slices.Clone(tries.Frames), tries.First, h.By == 1
	}
	if h.Rejection.Frame != 0 {
		f.Frames = append(f.Frames, h.Rejection.Frame)
	}
	f.lasted = max(requests.Last.Time, replies.Last.Time, h.Rejection.Time) - f.at.Time
	return f
}

// review drops a time-out if the capture's filter leaves out the answer.
func (h *handshake) review(f *Finding, c *capture) bool {
	if h.Result != flow.TimedOut {
		return true
	}
	answer := awaited{answer: h.Headers.Builder([2]flow.Route{h.Reverse(), h.Route}[h.By]), heard: true}
	answer.answer.SetCM(roce.CM{Kind: [2]roce.CMKind{roce.CMRep, roce.CMRTU}[h.By]})
	return !answer.doubted(f, c)
}

func (h *handshake) Describe(f *Finding) (what, advice string) {
	connection := "the connection"
	if h.Request != nil {
		if port, ok := h.Request.ServiceID.Port(); ok {
			connection = fmt.Sprintf("the connection to port %d", port)
		}
	}
	by, tries := [2]flow.Addr{h.Src, h.Dst}[h.By].String(), &h.Attempts[h.By]
	switch {
	case h.Result == flow.Repeated:
		return fmt.Sprintf("setting up %s took %d tries", connection, f.Count),
			"A CM message was lost, which delays a connection by seconds: check the drop counters along the path."
	case h.Result == flow.Rejected && h.Reason == nil:
		return fmt.Sprintf("%s refused %s for a reason that was not captured", by, connection), "Capture whole frames to see the reason."
	case h.Result == flow.Rejected:
		return fmt.Sprintf("%s refused %s with reason %d, %s", by, connection, uint16(*h.Reason), *h.Reason), rejectAdvice(*h.Reason, by)
	}
	what = fmt.Sprintf("the %s for %s was sent %s, ", [2]string{"request", "reply"}[h.By], connection, timesIn(tries.Count, tries.Last.Time-tries.First.Time))
	if h.Delayed {
		return what + "put off and never accepted", fmt.Sprintf("The program at %s listens but does not accept: see whether it hangs.", f.Dst)
	}
	return what + "never answered",
		fmt.Sprintf("Check that %s is up with RoCE on, that both ends use the same RoCE version and VLAN, and that UDP port 4791 is open.", f.Dst)
}

func rejectAdvice(reason roce.RejectReason, by string) string {
	switch reason {
	case roce.RejectInvalidServiceID:
		return "Nothing listens on that port at " + by + ": start the service, or check the port and the address that it is bound to."
	case roce.RejectByApplication:
		return "The program at " + by + " turned it down: see its log."
	case roce.RejectStaleConnection:
		return by + " still holds an earlier connection with this QPN, as after a restart: connect again."
	case roce.RejectInvalidGID:
		return "Check the GID index and the RoCE version at both ends."
	case roce.RejectInvalidMTU:
		return "Give both ports the same MTU."
	case roce.RejectTimeout:
		return by + " gave up waiting: look for lost CM messages, or a program that is slow to accept."
	default:
		return "See the kernel log and the program's at " + by + "."
	}
}
