package recording

import (
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/packet"
)

const (
	// maxWaitingQPs bounds the QP entries that wait for a frame.
	maxWaitingQPs = 2048
	// These are generous sizes, in memory or in a file.
	qpBytes   = 384
	gapBytes  = 512
	newsBytes = 256
)

// news is all that happened between two frames. Its size is bounded.
type news struct {
	settings   *settings // nil if unchanged
	losses     []loss    // by interface
	qps        []packet.QP
	qpsOmitted uint64
}

type loss struct {
	dropped, contextDropped uint64
	gaps                    []packet.Gap
}

func (n *news) on(index uint16) *loss {
	for int(index) >= len(n.losses) {
		n.losses = append(n.losses, loss{})
	}
	return &n.losses[index]
}

func (n *news) addGap(index uint16, gap packet.Gap) {
	l := n.on(index)
	gap.Interface = index
	l.gaps = capfile.MergeGap(l.gaps, gap)
}

// addQPs keeps the newest entries.
func (n *news) addQPs(qps []packet.QP) {
	if excess := len(qps) - maxWaitingQPs; excess > 0 {
		qps = qps[excess:]
		n.qpsOmitted += uint64(excess)
	}
	if excess := len(n.qps) + len(qps) - maxWaitingQPs; excess > 0 {
		n.qps = n.qps[excess:]
		n.qpsOmitted += uint64(excess)
	}
	n.qps = append(n.qps, qps...)
}

// addLosses takes over losses. Those of an interface that is gone go to the last one.
func (n *news) addLosses(losses []loss, interfaces int) {
	for i, l := range losses {
		index := uint16(min(i, max(interfaces-1, 0)))
		n.on(index).dropped += l.dropped
		n.on(index).contextDropped += l.contextDropped
		for _, gap := range l.gaps {
			n.addGap(index, gap)
		}
	}
}

func (n *news) size() int {
	size := newsBytes + len(n.qps)*qpBytes
	for i := range n.losses {
		size += len(n.losses[i].gaps) * gapBytes
	}
	return size
}
