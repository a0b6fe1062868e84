package capfile

import (
	"container/list"
	"net/netip"
	"slices"

	"github.com/rocecap/rocecap/packet"
)

const (
	// maxWaitingQPs bounds the QPs that wait for a frame to carry them.
	maxWaitingQPs = 1 << 15
	// qpBytesPerBlock, on top of maxFilter, keeps a block under the 16 MiB that libpcap reads.
	qpBytesPerBlock = 6 << 20
	// maxKnownPorts bounds the memory of ports. Forgetting one only repeats its comment.
	maxKnownPorts = 1024
)

type qpName struct {
	device string
	lqpn   uint32
}

// qpQueue holds the QPs that the file has yet to tell of. Its zero value is empty.
type qpQueue struct {
	waiting list.List // of *packet.QP, oldest first
	latest  map[qpName]*list.Element
	// told has the GIDs that the file last gave for each port.
	told map[portName][]netip.Addr
	// omitted counts the entries that will never be in the file.
	omitted uint64
}

// AddQPs records QPs that have appeared or changed, as comments on the next
// frame, or on the first interface's statistics if none comes. It keeps their PortGIDs.
func (w *Writer) AddQPs(qps []packet.QP) {
	if w.format != Pcapng {
		return
	}
	for i := range qps {
		w.qps.add(qps[i])
	}
	if w.qps.waiting.Len() > 0 {
		for i := range w.links {
			w.links[i].hasNews = true
		}
	}
}

// OmitQPs records that n entries were lost before they reached the writer.
func (w *Writer) OmitQPs(n uint64) { w.qps.omitted += n }

func qpOf(e *list.Element) *packet.QP {
	qp, _ := e.Value.(*packet.QP)
	return qp
}

func (q *qpQueue) add(qp packet.QP) {
	name := qpName{qp.Device, qp.LQPN}
	if e := q.latest[name]; e != nil && supersedes(&qp, qpOf(e)) {
		q.remove(e)
	}
	if q.waiting.Len() == maxWaitingQPs {
		q.remove(q.waiting.Front())
		q.omitted++
	}
	if q.latest == nil {
		q.latest = map[qpName]*list.Element{}
	}
	q.latest[name] = q.waiting.PushBack(&qp)
}

// supersedes is false where the old entry names another owner or peer: a QP is
// noticed some time after its first frames, so those may be in the file already.
func supersedes(qp, old *packet.QP) bool {
	return qp.Owner == old.Owner && (old.RQPN == 0 || old.RQPN == qp.RQPN) && (!old.Peer.IsValid() || old.Peer == qp.Peer)
}

func (q *qpQueue) remove(e *list.Element) {
	if name := (qpName{qpOf(e).Device, qpOf(e).LQPN}); q.latest[name] == e {
		delete(q.latest, name)
	}
	q.waiting.Remove(e)
}

// drain appends as many of the waiting QPs as one block should hold.
func (q *qpQueue) drain(b []byte) []byte {
	for limit := len(b) + qpBytesPerBlock; q.waiting.Len() > 0 && len(b) < limit; {
		first := qpOf(q.waiting.Front())
		port := portOf(first)
		b = q.appendPort(b, port, first.PortGIDs)
		comment := port.comment(KindQPs)
		for range qpsPerComment {
			e := q.waiting.Front()
			if e == nil || portOf(qpOf(e)) != port || !slices.Equal(qpOf(e).PortGIDs, first.PortGIDs) {
				break
			}
			comment.Fields = appendQPFields(comment.Fields, qpOf(e))
			q.remove(e)
		}
		b = appendComment(b, comment.String())
	}
	return b
}

// appendPort appends nothing if the file already has these GIDs for the port.
func (q *qpQueue) appendPort(b []byte, port portName, gids []netip.Addr) []byte {
	if told, ok := q.told[port]; ok && slices.Equal(told, gids) {
		return b
	}
	if q.told == nil || len(q.told) == maxKnownPorts {
		q.told = map[portName][]netip.Addr{}
	}
	q.told[port] = gids
	return appendComment(b, portComment(port, gids).String())
}

// lose counts the QPs of a comment that did not stay in the file.
func (q *qpQueue) lose(c Comment) {
	for _, field := range c.Fields {
		if field.Key == "lqpn" {
			q.omitted++
		}
	}
}
