package rotate

import (
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/packet"
)

const (
	// maxWaitingQPs bounds the QP entries that wait for a frame.
	maxWaitingQPs = 2048
	// These are generous sizes, in memory or in a file.
	qpBytes       = 384
	gapBytes      = 512
	metadataBytes = 256
)

// metadata is the losses, QPs and changes of settings between two frames. Its size is bounded.
type metadata struct {
	settings   *settings // nil if unchanged
	losses     []loss    // by interface
	qps        []packet.QP
	qpsOmitted uint64
}

type loss struct {
	// dropped goes on the next frame, and inGaps only into the file's counts.
	dropped, contextDropped uint64
	inGaps                  capfile.GapLoss
	gaps                    []packet.Gap
}

func (m *metadata) empty() bool { return m.settings == nil && len(m.losses) == 0 && len(m.qps) == 0 }

// lost returns the counts and the number of gaps, over all interfaces.
func (m *metadata) lost() (dropped, missed uint64, gaps int) {
	for _, l := range m.losses {
		dropped, missed, gaps = dropped+l.dropped+l.inGaps.Dropped, missed+l.inGaps.Missed, gaps+len(l.gaps)
	}
	return dropped, missed, gaps
}

func (m *metadata) on(index uint16) *loss {
	for int(index) >= len(m.losses) {
		m.losses = append(m.losses, loss{})
	}
	return &m.losses[index]
}

func (m *metadata) addGap(index uint16, gap packet.Gap) {
	l := m.on(index)
	gap.Interface = index
	l.gaps = capfile.MergeGap(l.gaps, gap)
}

// addQPs keeps the newest entries.
func (m *metadata) addQPs(qps []packet.QP) {
	if excess := len(qps) - maxWaitingQPs; excess > 0 {
		qps = qps[excess:]
		m.qpsOmitted += uint64(excess)
	}
	if excess := len(m.qps) + len(qps) - maxWaitingQPs; excess > 0 {
		m.qps = m.qps[excess:]
		m.qpsOmitted += uint64(excess)
	}
	m.qps = append(m.qps, qps...)
}

// addLosses takes over losses. Those of an interface that is gone go to the last one.
func (m *metadata) addLosses(losses []loss, interfaces int) {
	for i, l := range losses {
		index := uint16(min(i, max(interfaces-1, 0)))
		m.on(index).dropped += l.dropped
		m.on(index).contextDropped += l.contextDropped
		m.on(index).inGaps.Dropped += l.inGaps.Dropped
		m.on(index).inGaps.Missed += l.inGaps.Missed
		for _, gap := range l.gaps {
			m.addGap(index, gap)
		}
	}
}

func (m *metadata) size() int {
	size := metadataBytes + len(m.qps)*qpBytes
	for i := range m.losses {
		size += len(m.losses[i].gaps) * gapBytes
	}
	return size
}
