package finding

import (
	"fmt"
	"net/netip"
	"time"

	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/host/qp"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/roce"
)

// smallestMTU is the payload that fits one frame at every path MTU.
const smallestMTU = 256

// wrongAddress explains a failure by a receiving QP that expects another source or destination address.
type wrongAddress struct {
	knownQP
	// expected is its peer's address, or its own if own is set.
	expected netip.Addr
	own      bool
}

func (w *weighing) addresses() (explanation, standing) {
	q := w.ends[1]
	if _, isLID := w.Src.LID(); isLID {
		return nil, impossible
	}
	if q.QP == nil || w.reached() || w.failure.cm {
		return nil, unless(w.reached() || w.failure.cm)
	}
	if end, ended := endingOf(q.QP); q.stranger && ended && !end.Time.IsZero() && w.noLater(q.seen, end.Time, w.failure.silent) {
		return nil, open // It had gone, so a QP that the table lacks may have had its number.
	}
	peer, known := qp.WireAddr(q.PeerAddress())
	if own, knowsOwn := qp.WireAddr(q.GID); known && peer != w.Src {
		return wrongAddress{q, peer.IP(), false}, open
	} else if knowsOwn && own != w.Dst {
		return wrongAddress{q, own.IP(), true}, open
	}
	return nil, unless(known)
}

func (wrongAddress) cause() Cause { return GIDMismatch }

func (a wrongAddress) explain(f *Finding) (why, evidence, advice string) {
	name := fmt.Sprintf("QP %#x", a.LQPN)
	switch {
	case f.Kind == QPError:
		evidence = "the peer's " + name + " was set up with other addresses than this QP"
	case a.own:
		evidence = fmt.Sprintf("the frames go to %s, but %s has the GID %s", f.Dst, name, text.Line(a.expected.String()))
	default:
		evidence = fmt.Sprintf("the frames come from %s, but %s takes only those from %s", f.Src, name, text.Line(a.expected.String()))
	}
	wrong := 0
	if a.own {
		wrong = 1
	}
	return "the two ends disagree on a GID", evidence,
		fmt.Sprintf("Make the GID index of the program at %s select the address that it tells its peer: rocecap devices lists them.", f.hostOf(wrong))
}

// wrongPSN explains a failure by the first PSN that the journal has the receiver expect.
type wrongPSN struct {
	sent, expected uint32
	// byFrames is set if the sender's is that of its first frame, and not from its journal.
	byFrames bool
}

func (w *weighing) firstPSNs() (explanation, standing) {
	x, sender, receiver := w.failure, w.ends[0], w.ends[1]
	worked := x.worked || x.answersLost
	if x.shape == refused {
		return w.beganMidMessage()
	}
	if receiver.QP == nil || receiver.stranger || !receiver.RQPSN.Known {
		return nil, unless(worked || x.cm)
	}
	expected := receiver.RQPSN.Value & flow.PSNMask
	if sender.QP != nil && sender.SQPSN.Known {
		// A sender that starts too low gets going once its first requests have been taken for duplicates. One that starts too high never does.
		sent := sender.SQPSN.Value & flow.PSNMask
		if sent == expected || flow.Distance(expected, sent) < 0 && (x.worked || x.shape == timedOut || x.shape == asked) {
			return nil, ruledOut
		}
		return wrongPSN{sent: sent, expected: expected}, open
	}
	if x.worked || w.PSN == nil || *w.PSN == expected || x.shape == timedOut || x.shape == asked {
		return nil, unless(worked || x.cm || w.PSN != nil)
	}
	// The capture may have begun late, so a PSN above the first is nothing odd. One below it is, unless there was time to go right round.
	ready, _ := readyAt(receiver.QP)
	young := !ready.IsZero() && w.timed(receiver.seen) && w.clockOf(receiver.seen, x.silent).Sub(ready) < time.Second
	if behind := flow.Distance(*w.PSN, expected); behind > 0 && (behind <= flow.Window || young) {
		return wrongPSN{*w.PSN, expected, true}, open
	}
	return nil, unless(worked || x.cm)
}

// beganMidMessage explains an invalid request that is the first which its receiver expects, and yet does not open a message.
func (w *weighing) beganMidMessage() (explanation, standing) {
	q, op := w.ends[1], w.failure.request.Opcode.Operation()
	continues := op == roce.OpSendMiddle || op == roce.OpSendLast || op == roce.OpSendLastImmediate || op == roce.OpSendLastInvalidate ||
		op == roce.OpWriteMiddle || op == roce.OpWriteLast || op == roce.OpWriteLastImmediate
	if q.QP == nil || q.stranger || !q.RQPSN.Known {
		return nil, unless(!continues || w.failure.cm)
	}
	if continues && q.RQPSN.Value&flow.PSNMask == *w.PSN {
		return wrongPSN{sent: flow.Wire(int64(*w.PSN) - 1), expected: *w.PSN, byFrames: true}, open
	}
	return nil, ruledOut
}

func (wrongPSN) cause() Cause { return PSNMismatch }

func (p wrongPSN) explain(f *Finding) (why, evidence, advice string) {
	evidence = fmt.Sprintf("the journal has the sender start at %d, and the receiver expect %d", p.sent, p.expected)
	if p.byFrames {
		evidence = fmt.Sprintf("the journal has the receiver expect %d first, so it takes %d for a duplicate", p.expected, p.sent)
	}
	return "the two ends disagree on the PSN", evidence,
		fmt.Sprintf("Set rq_psn at %s to the sq_psn at %s: the programs have to exchange them.", f.hostOf(1), f.hostOf(0))
}

// wrongMTU explains a failure by the path MTUs of the sender and the receiver.
type wrongMTU struct {
	mtus [2]int
	// logged tells which are from the journal. The others are the sizes of frames.
	logged [2]bool
	// least is set if the sender's is known only to be at least that.
	least bool
}

func (m wrongMTU) differ() bool { return m.mtus[0] != 0 && m.mtus[1] != 0 && m.mtus[0] != m.mtus[1] }

// knownMTUs returns the two path MTUs, each 0 if it is unknown.
func (w *weighing) knownMTUs(segmented bool) (m wrongMTU) {
	x := w.failure
	for end, q := range w.ends {
		if q.QP != nil && !q.stranger {
			m.mtus[end], m.logged[end] = q.MTU, q.MTU != 0
		}
	}
	if segmented && m.mtus[0] == 0 {
		m.mtus[0] = x.size
	}
	for _, seen := range w.witnesses {
		sizes := []int{seen.traffic.peerMTUs[w.Key()], 0}
		if c := seen.connectionOf(w.Key()); c != nil && (x.shape != inJournal || c.End.After(x.qp.Created)) {
			sizes[1] = c.MTU
		}
		// A size that is not the one end's can only be the other's.
		for _, size := range sizes {
			switch {
			case size == 0:
			case m.mtus[1] == 0 && (m.mtus[0] != 0 && size != m.mtus[0] || !x.request.IsRead() && size < x.size):
				m.mtus[1] = size
			case m.mtus[0] == 0 && m.mtus[1] != 0 && size != m.mtus[1]:
				m.mtus[0] = size
			}
		}
	}
	if m.mtus[0] == 0 && m.mtus[1] != 0 && !x.request.IsRead() && x.size > m.mtus[1] {
		m.mtus[0], m.least = x.size, true
	}
	return m
}

func (w *weighing) pathMTUs() (explanation, standing) {
	x := w.failure
	op, seen := x.request.Opcode.Operation(), x.request.Frame != 0
	segmented := seen && (op == roce.OpSendFirst || op == roce.OpSendMiddle || op == roce.OpWriteFirst || op == roce.OpWriteMiddle)
	// A message that fits one frame is the same at any path MTU.
	fits := func(mtu int) bool { return seen && !segmented && int64(x.request.Size) <= int64(mtu) }
	m := w.knownMTUs(segmented)
	differ := m.differ()
	// Frames alone are no proof against a plain loss, since a connection may have been paired wrongly.
	if differ && (x.shape == timedOut || x.shape == asked) && m.logged == [2]bool{} {
		return nil, open
	}
	switch {
	case differ && !x.answersLost && (!fits(min(m.mtus[0], m.mtus[1])) && (seen || x.shape != asked) || w.followsRead()):
		return m, open
	case differ && x.request.IsRead() && !fits(min(m.mtus[0], m.mtus[1])):
		return m, open
	case fits(smallestMTU) || x.answersLost && !x.request.IsRead() || m.mtus[0] != 0 && m.mtus[1] != 0:
		return nil, ruledOut
	default:
		return nil, unless(x.cm || x.worked && x.carried && x.shape != refused || w.lostOnTheWay() || w.BothEnds.Shows == AnswerLost)
	}
}

// followsRead reports whether a NAK may come from the two ends counting different PSNs for an earlier READ.
func (w *weighing) followsRead() bool {
	c, from := w.About.Connection()
	return c != nil && w.failure.overtaken && c.Directions[from].Operations.Read > 0
}

func (wrongMTU) cause() Cause { return PathMTU }

func (m wrongMTU) explain(f *Finding) (why, evidence, advice string) {
	var parts [2]string
	for end, name := range [2]string{"sender", "receiver"} {
		if parts[end] = fmt.Sprintf("the %s cuts messages at %d bytes", name, m.mtus[end]); m.logged[end] {
			parts[end] = fmt.Sprintf("the journal has %d for the %s", m.mtus[end], name)
		}
	}
	if m.least {
		parts[0] = fmt.Sprintf("the frame has %d payload bytes", m.mtus[0])
	}
	return "the two ends have different path MTUs", parts[0] + ", and " + parts[1],
		fmt.Sprintf("Give the QPs at %s and %s the same path_mtu, at most the smaller of the two ports' active_mtu.", f.hostOf(0), f.hostOf(1))
}
