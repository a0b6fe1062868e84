package capfile

import (
	"net/netip"
	"slices"

	"github.com/rocecap/rocecap/packet"
)

// TableSize returns the most bytes that the QPs add to a file, with their ports' GIDs.
func TableSize(qps []packet.QP) (size int64) {
	const perComment, perGID = 64, 48
	known := map[portName][]netip.Addr{}
	for i := range qps {
		q := &qps[i]
		comment := perComment + escapedBytes(q.Device, maxName)
		size += int64(comment + qpBytes(q))
		if gids, ok := known[portOf(q)]; !ok || !slices.Equal(gids, q.PortGIDs) {
			known[portOf(q)] = q.PortGIDs
			size += int64(comment + perGID*min(len(q.PortGIDs), maxGIDs))
		}
	}
	return size
}

// QPsWait reports whether some of the QPs that were added are not in Size yet.
func (w *Writer) QPsWait() bool { return w.qps.waiting.Len() > 0 }
