package mpi

import (
	"cmp"

	"github.com/rocecap/rocecap/internal/flow"
)

// direction is what one end of a connection sent. It is decoded on trial: the
// figures reach the summary only if the connection proves to be UCX.
type direction struct {
	key flow.Key

	senders map[rankIn]*sender
	// ranks has UnknownRank for a communicator whose id was used again, with another rank.
	ranks               map[uint32]Rank
	first               []Message
	counts              Counts
	signs               signs
	wireup              wireup
	sends, misfits, cut seen
	unfinished          uint64

	// open is the eager message whose last frame is still to come.
	open struct {
		sender  *sender
		listed  int // its index in first, or -1
		nextPSN uint32
	}
	// What the next fragment, or the other end's answer, must name to be proof.
	message, request uint64
	wiredUp, proven  bool
}

type rankIn struct {
	communicator uint32
	rank         Rank
}

// sender is a direction's traffic with one rank in one communicator.
type sender struct{ messages, bytes uint64 }

// link is the two flows of a connection.
type link [2]direction

// isUCX asks for something that other traffic does not show by chance, and for few sends that do not fit.
func (l *link) isUCX() bool {
	a, b := &l[0], &l[1]
	if len(a.senders)+len(b.senders) == 0 || 2*(a.misfits.count+b.misfits.count) >= a.sends.count+b.sends.count {
		return false
	}
	if a.proven || b.proven || (a.wiredUp || b.wiredUp) && a.misfits.count+b.misfits.count == 0 {
		return true
	}
	// Two ranks of one communicator talk to each other.
	for communicator, rank := range a.ranks {
		if other, ok := b.ranks[communicator]; ok && other != rank {
			return true
		}
	}
	return false
}

// takeControl takes a send that starts no message, and looks in it for proof of UCX.
func (f *direction) takeControl(m *activeMessage, peer *direction) {
	switch m.id {
	case idEagerMiddle:
		f.proven = f.proven || f.message != 0 && m.Message.in(m.header) == f.message
	case idWireup:
		f.wireup = readWireup(f.key.Route, m)
		f.wiredUp = f.wiredUp || f.sends.count == 1 && m.header[0] >= wireupRequest && m.header[0] <= wireupAck && f.wireup.end.own != 0
	case idSyncAck, idReadDone, idReadyToRecv:
		f.proven = f.proven || peer.request != 0 && m.Request.in(m.header) == peer.request
	case 0:
		f.proven = f.proven || len(peer.senders) > 0
	}
	if !m.Carries {
		f.counts.Control++
	}
}

// count takes a send that starts a message.
func (f *direction) count(m *activeMessage) {
	f.counts.count(m.Starts)
	f.message, f.request = cmp.Or(m.Message.in(m.header), f.message), cmp.Or(m.Request.in(m.header), f.request)
}

// extend adds a later frame of a send to the eager message that it belongs to.
func (f *direction) extend(psn uint32, length int, last bool) {
	if f.open.sender == nil || psn != f.open.nextPSN {
		return
	}
	f.open.sender.bytes += uint64(length)
	if f.open.listed >= 0 {
		f.first[f.open.listed].Bytes += uint64(length)
	}
	f.open.nextPSN = nextPSN(psn)
	if last {
		f.open.sender = nil
	}
}

// abandon gives up on the rest of the open message.
func (f *direction) abandon() {
	if f.open.sender != nil {
		f.unfinished++
		f.open.sender = nil
	}
}

func nextPSN(psn uint32) uint32 { return (psn + 1) & flow.PSNMask }
