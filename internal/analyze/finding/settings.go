package finding

import (
	"fmt"
	"net/netip"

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

// wrongPSN explains a failure by the first PSNs in the journal.
type wrongPSN struct{ sent, expected uint32 }

func (w *weighing) firstPSNs() (explanation, standing) {
	x, sender, receiver := w.failure, w.ends[0], w.ends[1]
	if x.worked || x.answered {
		return nil, ruledOut
	}
	if sender.QP == nil || receiver.QP == nil || receiver.stranger || !sender.SQPSN.Known || !receiver.RQPSN.Known {
		return nil, unless(x.cm || receiver.QP != nil && w.PSN != nil && receiver.RQPSN.Known && receiver.RQPSN.Value&flow.PSNMask == *w.PSN)
	}
	if sent, expected := sender.SQPSN.Value&flow.PSNMask, receiver.RQPSN.Value&flow.PSNMask; sent != expected {
		return wrongPSN{sent, expected}, open
	}
	return nil, ruledOut
}

func (wrongPSN) cause() Cause { return PSNMismatch }

func (p wrongPSN) explain(f *Finding) (why, evidence, advice string) {
	return "the two ends disagree on the PSN", fmt.Sprintf("the journal has the sender start at %d, and the receiver expect %d", p.sent, p.expected),
		fmt.Sprintf("Set rq_psn at %s to the sq_psn at %s: the programs have to exchange them.", f.hostOf(1), f.hostOf(0))
}

// wrongMTU explains a failure by the path MTUs of the sender and the receiver.
type wrongMTU struct {
	mtus [2]int
	// least is set if the sender's is known only to be at least that.
	least bool
}

func (w *weighing) pathMTUs() (explanation, standing) {
	x := w.failure
	var m wrongMTU
	for end, q := range w.ends {
		if q.QP != nil && !q.stranger {
			m.mtus[end] = q.MTU
		}
	}
	// length is what has to fit one frame at both ends. A frame that is not the last of its message never does.
	length, op := int64(x.request.Size), x.request.Opcode.Operation()
	segmented := op == roce.OpSendFirst || op == roce.OpSendMiddle || op == roce.OpWriteFirst || op == roce.OpWriteMiddle
	if x.request.Frame != 0 && !x.request.IsRead() && m.mtus[0] == 0 && (segmented || m.mtus[1] != 0 && x.size > m.mtus[1]) {
		m.mtus[0], m.least = x.size, !segmented
	}
	fits := func(mtu int) bool { return x.request.Frame != 0 && !segmented && length <= int64(mtu) }
	switch {
	case fits(smallestMTU) || x.answered && !x.request.IsRead():
		return nil, ruledOut
	case m.mtus[0] == 0 || m.mtus[1] == 0:
		return nil, unless(x.cm || x.worked && x.carried && x.shape != refused && !x.request.IsRead())
	case m.mtus[0] == m.mtus[1] || fits(min(m.mtus[0], m.mtus[1])):
		return nil, ruledOut
	default:
		return m, open
	}
}

func (wrongMTU) cause() Cause { return PathMTU }

func (m wrongMTU) explain(f *Finding) (why, evidence, advice string) {
	evidence = fmt.Sprintf("it is %d at the sender, and the journal has %d at the receiver", m.mtus[0], m.mtus[1])
	if m.least {
		evidence = fmt.Sprintf("the frame has %d payload bytes, and the journal has a path MTU of %d at the receiver", m.mtus[0], m.mtus[1])
	}
	return "the two ends disagree on the path MTU", evidence,
		fmt.Sprintf("Give the QPs at %s and %s the same path_mtu, no more than the smaller of the ports' active MTUs.", f.hostOf(0), f.hostOf(1))
}
