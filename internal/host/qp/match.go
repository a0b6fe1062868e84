package qp

import (
	"slices"
	"strconv"
	"strings"

	"github.com/rocecap/rocecap/internal/flow"
)

// End describes one end of a connection, as its frames show it.
type End struct {
	Addr, Peer flow.Addr
	// QPN and PeerQPN are nil if unknown.
	QPN, PeerQPN *uint32
	// Local and Remote tell whether the frames' direction puts this end on the capturing host or off it.
	// That is all there is to go by if Addr is a LID, or if none of a QP's addresses is known.
	Local, Remote bool
	// Port, unless empty, is the RDMA port that captured them. It tells apart the QPs of one number on different InfiniBand rails.
	Port string
	// At is the position of the connection's last frame.
	At int64
	// Time is when that frame was captured, or 0. It tells apart the QPs of one number that a file lists together.
	Time int64
}

// Receiver returns the end that a flow goes to.
func Receiver(k *flow.Key) End { return End{Addr: k.Dst, Peer: k.Src, QPN: &k.QPN} }

// Sender returns the end that a flow comes from.
func Sender(k *flow.Key) End { return End{Addr: k.Src, Peer: k.Dst, PeerQPN: &k.QPN} }

// Matches reports whether the QP can be that end. It does not look at the lifetime.
func (e *Entry) Matches(end End) bool {
	// A QP that is not connected can only be recognised by its own number.
	if end.QPN != nil && e.LQPN != *end.QPN || end.QPN == nil && (end.PeerQPN == nil || e.RQPN == 0) ||
		end.PeerQPN != nil && e.RQPN != 0 && e.RQPN != *end.PeerQPN {
		return false
	}
	addrs := e.port().addrs
	if _, isLID := end.Addr.LID(); isLID || len(addrs) == 0 {
		if device, _, named := strings.Cut(end.Port, ":"); named && device != e.port().device {
			return false
		}
		return end.Local || !end.Remote && end.QPN != nil && end.PeerQPN != nil && e.RQPN != 0 && e.RQPN != e.LQPN
	}
	if own, known := WireAddr(e.traits.Value().gid); known && own != end.Addr {
		return false
	}
	peer, known := WireAddr(e.peer.Value().address())
	return (!known || peer == end.Peer) && slices.Contains(addrs, end.Addr.IP())
}

// Find returns the QP that is an end, or nil if there is none or it could be several.
//
// Of the QPs that have had one number, it is the last that was seen by end.At.
// A listing lags behind the frames, so failing that it is the first seen afterwards.
func (t *Table) Find(end End) *Entry {
	index, qpn := byLQPN, end.QPN
	if qpn == nil {
		index, qpn = byRQPN, end.PeerQPN
	}
	if qpn == nil || len(t.entries) == 0 {
		return nil
	}
	var before, after *Entry
	tied := false
	for _, ports := range t.ports.having(end.Addr) {
		if before != nil || after != nil {
			break // A QP of a port with that address is likelier than one of a port with none.
		}
		for _, p := range ports {
			for e := range t.chain(index, p, *qpn) {
				switch {
				case !e.Matches(end):
					continue
				case e.First > end.At || end.Time != 0 && e.history.created() > end.Time:
					if after == nil || e.First < after.First {
						after, tied = e, false
					} else if e.First == after.First {
						tied = tied || e.LQPN != after.LQPN
						if e.place < after.place {
							after = e
						}
					}
					continue
				case before != nil && e.LQPN != before.LQPN:
					return nil
				case before == nil || e.place > before.place:
					before = e
				}
				if index == byLQPN {
					break // The rest of the chain is older.
				}
			}
		}
	}
	if after != nil && !tied && (before == nil || before.RQPN == 0) {
		return after
	}
	return before
}

// Holder returns the QP that had an end's number on the port with its address, whichever peer it is connected to.
// Frames to that number reach it, though it may not take them. It is nil if there is none, or if the port is not certain.
func (t *Table) Holder(end End) (holder *Entry) {
	if end.QPN == nil {
		return nil
	}
	for _, p := range t.ports.byAddr[end.Addr] {
		for e := range t.chain(byLQPN, p, *end.QPN) {
			if end.Time != 0 && e.history.created() > end.Time {
				continue
			}
			if holder == nil || e.place > holder.place {
				holder = e
			}
			break // The rest of the chain is older.
		}
	}
	return holder
}

// PortsWith returns the names of the ports that have an address, such as "mlx5_0:1". known is false if no port's addresses are.
func (t *Table) PortsWith(addr flow.Addr) (names []string, known bool) {
	for _, p := range t.ports.byAddr[addr] {
		names = append(names, p.device+":"+strconv.Itoa(p.number))
	}
	_, isLID := addr.LID()
	return names, !isLID && len(t.ports.byAddr) > 0
}
