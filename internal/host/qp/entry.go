package qp

import (
	"cmp"
	"math"
	"net/netip"
	"unique"

	"github.com/rocecap/rocecap/packet"
)

// Alive is the Gone of a QP that is not known to have gone.
const Alive = math.MaxInt64

// Entry is one QP, as it was last described. A later QP with the same number is another Entry.
// It takes 80 bytes and its history, as what QPs have in common is shared. Its fields are for reading only.
type Entry struct {
	LQPN, RQPN uint32
	// First is where the QP was first seen, and Gone where it was first known to have gone.
	First, Gone int64

	traits              unique.Handle[traits]
	peer                unique.Handle[peer]
	history             history
	localPort, peerPort uint16
	// place is the entry's index in its table's list, and next has its successors in the table's two hash chains.
	place uint32
	next  [2]*Entry
}

// traits is the part of a description that many QPs have in common.
type traits struct {
	port             *port
	local, gid       netip.Addr
	transport, state string
	owner            packet.Owner
	path             packet.Path
	devx             bool
}

// peer has the other end's address as the connection manager gave it, and its GID.
type peer struct{ addr, gid netip.Addr }

func (p peer) address() netip.Addr { return cmp.Or(p.gid, p.addr) }

func traitsOf(q *packet.QP, p *port) traits {
	return traits{p, q.Local.Addr(), q.GID, q.Type, q.State, q.Owner, q.Path, q.DEVX}
}

// NewEntry returns an entry that is in no table, for matching a single QP.
func NewEntry(q *packet.QP) *Entry {
	e := &Entry{Gone: Alive}
	e.set(q, new(ports).of(q))
	return e
}

func (e *Entry) set(q *packet.QP, p *port) {
	e.LQPN, e.RQPN, e.localPort, e.peerPort = q.LQPN, q.RQPN, q.Local.Port(), q.Peer.Port()
	e.traits, e.peer = unique.Make(traitsOf(q, p)), unique.Make(peer{q.Peer.Addr(), q.PeerGID})
	e.history = historyOf(q)
}

// describes reports whether set would change nothing.
func (e *Entry) describes(q *packet.QP, p *port) bool {
	return e.RQPN == q.RQPN && e.localPort == q.Local.Port() && e.peerPort == q.Peer.Port() &&
		e.peer.Value() == peer{q.Peer.Addr(), q.PeerGID} && e.traits.Value() == traitsOf(q, p) && e.history == historyOf(q)
}

func (e *Entry) port() *port { return e.traits.Value().port }

// Owner returns the process or module that the QP belongs to. It is zero if that is unknown.
func (e *Entry) Owner() packet.Owner { return e.traits.Value().owner }

// QP returns the whole description.
func (e *Entry) QP() packet.QP {
	t, peer := e.traits.Value(), e.peer.Value()
	q := packet.QP{
		Device: t.port.device, Port: t.port.number, PortGIDs: t.port.gids, LQPN: e.LQPN, RQPN: e.RQPN, Type: t.transport, State: t.state,
		Local: netip.AddrPortFrom(t.local, e.localPort), Peer: netip.AddrPortFrom(peer.addr, e.peerPort), Owner: t.owner,
		GID: t.gid, PeerGID: peer.gid, Path: t.path, DEVX: t.devx,
	}
	e.history.restore(&q)
	return q
}

// continuedBy reports whether q, which has the entry's number, is the same QP and not a later user of the number.
// A cm_id often goes before its QP does, so what only the cm_id told is copied into q.
func (e *Entry) continuedBy(q *packet.QP) bool {
	if e.history.created() != nanoseconds(q.Created) {
		return false
	}
	// A QP that is reset and connected again is another entry, so that its earlier frames keep their peer.
	if gid := e.peer.Value().gid; gid.IsValid() && gid != q.PeerGID {
		return false
	}
	if !q.Created.IsZero() {
		return e.RQPN == 0 || e.RQPN == q.RQPN
	}
	old := e.QP()
	if old.Peer.IsValid() && !q.Peer.IsValid() && old.RQPN == q.RQPN && old.PID == q.PID {
		q.Local, q.Peer, q.Owner = old.Local, old.Peer, old.Owner
	}
	ownerLearned := old.Owner == packet.Owner{} && old.RQPN != 0
	return (ownerLearned || old.PID == q.PID && old.Command == q.Command) &&
		(old.RQPN == 0 || old.RQPN == q.RQPN) && (!old.Peer.IsValid() || old.Peer == q.Peer)
}
