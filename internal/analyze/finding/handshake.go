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
	case h.NVMeStatus != 0:
		return fmt.Sprintf("%s refused %s with NVMe status %d, %s%s", by, connection, uint16(h.NVMeStatus), h.NVMeStatus, h.nvmeAsked()),
			h.nvmeAdvice(by)
	case h.Result == flow.Rejected && h.Reason == nil:
		return fmt.Sprintf("%s refused %s for a reason that was not captured", by, connection), "Capture whole frames to see the reason."
	case h.Result == flow.Rejected:
		return fmt.Sprintf("%s refused %s with reason %d, %s", by, connection, uint16(*h.Reason), *h.Reason), h.rejectAdvice(by)
	}
	what = fmt.Sprintf("the %s for %s was sent %s, ", [2]string{"request", "reply"}[h.By], connection, timesIn(tries.Count, tries.Last.Time-tries.First.Time))
	if h.Delayed {
		return what + "put off and never accepted", fmt.Sprintf("The program at %s listens but does not accept: see whether it hangs.", f.Dst)
	}
	return what + "never answered", h.silenceAdvice(f) + f.undecided()
}

// variant keeps different refusals, and a peer that is silent and one that is slow, in groups of their own.
func (h *handshake) variant() uint32 {
	switch {
	case h.Result == flow.Rejected && h.Reason != nil:
		return uint32(h.NVMeStatus)<<16 | uint32(*h.Reason)
	case h.Delayed:
		return 1
	}
	return 0
}

// infiniBand also looks at the address, since a REJ without its REQ has no Headers.
func (h *handshake) infiniBand() bool {
	_, lid := h.Src.LID()
	return lid || h.Headers.Version == roce.IB
}

// silenceAdvice leaves out what the capture rules out.
func (h *handshake) silenceAdvice(f *Finding) string {
	switch silent := f.Dst; {
	case f.failure != nil && f.failure.arrives && h.By == 0:
		return fmt.Sprintf("The requests arrive at %s and get no answer: check that its RDMA device is up and has this address, and that ib_cm is loaded.", silent)
	case h.By == 1:
		return fmt.Sprintf("The request from %s arrived, so check the way back to it, and whether its program is still running.", silent)
	case h.infiniBand():
		return fmt.Sprintf("Check that the port at %s is active and still has that address (ibstat), that ib_cm is loaded there, "+
			"and that it is in the partition of P_Key %#04x.", silent, h.Headers.PKey)
	case slices.Contains(f.RuledOut, RoCEVersion):
		return fmt.Sprintf("%s uses the same RoCE version: check that it is up, and that nothing on the way drops CM messages.", silent)
	case h.Headers.Version == roce.V1:
		return fmt.Sprintf("The request is RoCE v1, which no router forwards: check that %s is up with RoCE on, uses v1 too, and is on the same VLAN.", silent)
	}
	return fmt.Sprintf("Check that %s is up with RoCE on, that both ends use the same RoCE version and VLAN, and that UDP port 4791 is open.", f.Dst)
}

// nvmeAsked returns the part of the request that the status is about.
func (h *handshake) nvmeAsked() string {
	queue, ok := h.Request.NVMeQueue()
	switch status := h.NVMeStatus; {
	case status == roce.NVMeInvalidIRD || status == roce.NVMeInvalidORD:
		return fmt.Sprintf("; the host offered to serve %d READs at a time, and to send %d", h.Request.ResponderResources, h.Request.InitiatorDepth)
	case !ok:
		return ""
	case status == roce.NVMeInvalidSendSize:
		return fmt.Sprintf("; the host asked for %d entries on queue %d", int(queue.SendSize)+1, queue.ID)
	case status == roce.NVMeInvalidReceiveSize:
		return fmt.Sprintf("; the host asked for %d entries on queue %d", queue.ReceiveSize, queue.ID)
	}
	return fmt.Sprintf("; the host asked for queue %d", queue.ID)
}

func (h *handshake) nvmeAdvice(by string) string {
	switch h.NVMeStatus {
	case roce.NVMeInvalidLength, roce.NVMeInvalidFormat:
		return "The target at " + by + " cannot read the request: check that the program that connects is an NVMe host, and update the older end."
	case roce.NVMeInvalidQueueID:
		return "The target at " + by + " has fewer queues: lower --nr-io-queues of nvme connect, or raise the target's limit."
	case roce.NVMeInvalidSendSize, roce.NVMeInvalidReceiveSize:
		if queue, ok := h.Request.NVMeQueue(); ok && queue.ID == 0 {
			return "This is the admin queue, which --queue-size does not set: raise the admin queue depth of the target at " + by + ", or lower it in the host's driver."
		}
		return "Lower --queue-size of nvme connect, or raise the queue depth of the target at " + by + "."
	case roce.NVMeNoResources:
		return "The target at " + by + " could not make the queue: connect with fewer or smaller queues, and check its free memory and its device's QP limit."
	case roce.NVMeInvalidIRD, roce.NVMeInvalidORD:
		return "Compare max_qp_rd_atom and max_qp_init_rd_atom in 'ibv_devinfo -v' here and at " + by + "."
	case roce.NVMeInvalidController:
		return "The target at " + by + " no longer has this controller, as after a restart or a keep-alive time-out: disconnect, and connect again."
	default:
		return "Look the status up in the manual of the target at " + by + "."
	}
}

func (h *handshake) rejectAdvice(by string) string {
	switch *h.Reason {
	case roce.RejectInvalidServiceID:
		return "Nothing listens on that port at " + by + ": start the service, or check the port and the address that it is bound to."
	case roce.RejectByApplication:
		if h.Request != nil && h.Request.ServiceID.IsNVMe() && h.By == 1 {
			return "The capture has no NVMe status in the refusal, as when frames are cut: capture CM messages whole, or see the target's log at " + by + "."
		}
		return "The program at " + by + " turned it down: see its log."
	case roce.RejectStaleConnection:
		return by + " still holds an earlier connection with this QPN, as after a restart: connect again."
	case roce.RejectInvalidGID:
		if h.infiniBand() {
			return by + " does not have the GID that was asked for: resolve the path again, and check the subnet prefix."
		}
		return "Check the GID index and the RoCE version at both ends."
	case roce.RejectInvalidLID, roce.RejectInvalidSL:
		return "The path record is out of date, as after the subnet manager has restarted: resolve the path again."
	case roce.RejectInvalidMTU:
		return "Give both ports the same MTU."
	case roce.RejectTimeout:
		return by + " gave up waiting: look for lost CM messages, or a program that is slow to accept."
	default:
		return "See the kernel log and the program's at " + by + "."
	}
}
