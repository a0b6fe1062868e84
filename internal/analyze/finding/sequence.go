package finding

import (
	"fmt"
	"slices"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/text"
)

// mismatch is a disagreement between two ends that the connection's own frames show.
type mismatch struct{ flow.Mismatch }

// segmentsDiffer explains a refused request by the sizes at which the two ends cut messages, or by their PSNs, or returns nil.
func segmentsDiffer(f conn.Flow, request flow.Sent) explanation {
	m := f.Disagreement()
	if m.Kind == flow.SegmentSize && request.Frame != 0 && !request.IsRead() && int(request.Size) < m.Own && int(request.Size) <= m.Peer {
		return nil // This frame would have been the same at either size.
	}
	return explainMismatch(m)
}

// explainMismatch explains a stall by the connection's own frames, or returns nil.
func explainMismatch(m flow.Mismatch) explanation {
	if m.Kind == flow.NoMismatch {
		return nil
	}
	return mismatch{m}
}

func (m mismatch) cause() Cause {
	if m.Kind == flow.SegmentSize {
		return PathMTU
	}
	return PSNMismatch
}

func (m mismatch) explain(f *Finding) (why, evidence, advice string) {
	const psns = "the two ends disagree on the PSN"
	switch {
	case m.Kind == flow.SegmentSize:
		small, large := f.Src, f.Dst
		if m.Own > m.Peer {
			small, large = large, small
		}
		return "the two ends have different path MTUs",
			fmt.Sprintf("%s cuts messages at %d bytes, and %s sends frames of %d", small, min(m.Own, m.Peer), large, max(m.Own, m.Peer)),
			fmt.Sprintf("Give both QPs the same path_mtu, at most the smaller of the two ports' active_mtu: %d works for both.", min(m.Own, m.Peer))
	case m.Kind == flow.ReusedPSN:
		return psns, fmt.Sprintf("the sender used a PSN again that its READ at PSN %d had taken", m.PSN),
			fmt.Sprintf("A READ takes one PSN for each frame of its response: see that %s has the agreed path MTU, and update its driver or firmware.", f.Src)
	case m.Kind == flow.IgnoredPSN:
		return psns, fmt.Sprintf("CM agreed on %d as the first, and the sender began at another", m.PSN),
			fmt.Sprintf("The program at %s must set sq_psn to the PSN that CM gave it.", f.Src)
	case m.NAK && m.Used:
		evidence = fmt.Sprintf("%s asks for PSN %d, though it has completed none of the messages before it", f.Dst, m.PSN)
	case m.NAK:
		evidence = fmt.Sprintf("%s asks for PSN %d, which the sender never used", f.Dst, m.PSN)
	case m.Used:
		evidence = fmt.Sprintf("%s takes the requests for duplicates, and acknowledges PSN %d though it has completed no message", f.Dst, m.PSN)
	default:
		evidence = fmt.Sprintf("%s takes the requests for duplicates, and acknowledges PSN %d, which the sender never used", f.Dst, m.PSN)
	}
	return psns, evidence, fmt.Sprintf("Make sq_psn at %s equal rq_psn at %s: look for values left from an earlier connection, or swapped in the exchange.", f.Src, f.Dst)
}

// broken is work that a mismatch failed, with no run of retries to show for it.
type broken struct{ flow.Episode }

func brokenRule(o *conn.Observation) *Finding {
	if o.Outcome != flow.Broken {
		return nil
	}
	e := o.Episode
	found := ofEpisode(e, Stall, conn.Error, &broken{*e})
	found.why, found.Frames = explainMismatch(e.Mismatch), slices.Concat(found.Frames, e.Mismatch.Frames)
	return found
}

func (b *broken) Describe(*Finding) (what, advice string) {
	psns := fmt.Sprintf("PSN %d", b.PSN())
	if flow.Distance(b.PSN(), b.LastPSN) > 0 {
		psns += fmt.Sprintf(" to %d", b.LastPSN)
	}
	switch {
	case b.Mismatch.Kind == flow.ReusedPSN:
		return fmt.Sprintf("the %s with PSN %d was taken for a duplicate, and never delivered", b.Request.Opcode, b.PSN()), ""
	case b.Mismatch.Kind == flow.SegmentSize && b.Request.IsRead():
		return fmt.Sprintf("the READ at PSN %d got responses that the requester cannot take, and the QP fell silent", b.Request.PSN()), ""
	case b.Tries > 1:
		return fmt.Sprintf("%s never got through, after %s", psns, text.Count(b.Tries, "transmission")), ""
	default:
		return psns + " never got through", ""
	}
}
