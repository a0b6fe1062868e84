package capfile

import (
	"net/netip"
	"slices"

	"github.com/rocecap/rocecap/internal/host/qp"
	"github.com/rocecap/rocecap/packet"
)

const (
	// maxWaitingQPs bounds the QPs that wait for a frame to carry them.
	maxWaitingQPs = 1 << 18
	// qpBytesPerBlock, on top of maxFilter, keeps a block under the 16 MiB that libpcap reads.
	qpBytesPerBlock = 6 << 20
	// maxKnownPorts bounds the memory of ports. Forgetting one only repeats its comment.
	maxKnownPorts = 1024
)

// qpQueue holds the QPs that the file does not have yet.
type qpQueue struct {
	waiting qp.Table
	// portGIDs has the GIDs that the file last gave for each port.
	portGIDs map[portName][]netip.Addr
	// lost counts the entries that never reached the queue, or that a failed write took with it.
	lost uint64
}

// AddQPs records QPs that have appeared or changed, as comments on the next
// frame, or on the first interface's statistics if none comes. It keeps their PortGIDs.
func (w *Writer) AddQPs(qps []packet.QP) {
	if w.format != Pcapng {
		return
	}
	w.qps.add(qps)
	if w.qps.waiting.Len() > 0 {
		for i := range w.links {
			w.links[i].hasMetadata = true
		}
	}
}

// OmitQPs records that n entries were lost before they reached the writer.
func (w *Writer) OmitQPs(n uint64) { w.qps.lost += n }

func newQPQueue() *qpQueue { return &qpQueue{waiting: qp.Table{Limit: maxWaitingQPs}} }

func (q *qpQueue) add(qps []packet.QP) {
	for i := range qps {
		q.waiting.Add(&qps[i], 0)
	}
}

// omitted counts the entries that will never be in the file.
func (q *qpQueue) omitted() uint64 { return q.lost + q.waiting.Forgotten() }

// drain appends as many of the waiting QPs as one block should hold.
func (q *qpQueue) drain(b []byte) []byte {
	if q.waiting.Len() == 0 {
		return b
	}
	qps := q.waiting.Drain()
	for limit := len(b) + qpBytesPerBlock; len(qps) > 0 && len(b) < limit; {
		port, gids := portOf(&qps[0]), qps[0].PortGIDs
		b = q.appendPort(b, port, gids)
		comment := port.comment(kindQPs)
		for n, size := 0, 0; n < qpsPerComment && size < fullComment && len(qps) > 0 && portOf(&qps[0]) == port && slices.Equal(qps[0].PortGIDs, gids); n++ {
			comment.Fields = appendQPFields(comment.Fields, &qps[0])
			qps, size = qps[1:], size+qpBytes(&qps[0])
		}
		b = appendComment(b, comment.String())
	}
	q.add(qps)
	return b
}

// appendPort appends nothing if the file already has these GIDs for the port.
func (q *qpQueue) appendPort(b []byte, port portName, gids []netip.Addr) []byte {
	if last, ok := q.portGIDs[port]; ok && slices.Equal(last, gids) {
		return b
	}
	if q.portGIDs == nil || len(q.portGIDs) == maxKnownPorts {
		q.portGIDs = map[portName][]netip.Addr{}
	}
	q.portGIDs[port] = gids
	return appendComment(b, portComment(port, gids).String())
}

// lose counts the QPs of a comment that did not stay in the file.
func (q *qpQueue) lose(c annotation) {
	for _, field := range c.Fields {
		if field.Key == "lqpn" {
			q.lost++
		}
	}
}
