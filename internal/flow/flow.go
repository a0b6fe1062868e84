package flow

import (
	"time"

	"github.com/rocecap/rocecap/roce"
)

// ID is a flow's place in its Tracker, from 1. It goes to another flow once this one is closed.
type ID uint32

// Flow is the state of all that one end of a connection sends. It has a fixed
// size and no pointers, and it is all that a healthy flow keeps.
type Flow struct {
	// route indexes the table's routes. With qpn and source it makes the key.
	route, qpn, source uint32
	// chain is the next flow of the same hash, or the next free one.
	chain ID
	// peer is the other direction, or while the flow is unpaired the best candidate for that.
	peer ID
	// detail indexes the details, and is 0 for a flow without one.
	detail uint32
	frames uint32
	last   stamp
	flags  flags

	// port, ipID and place are those of the last frame, and echoes counts the copies seen at the same place.
	port, ipID, place, echoes uint16
	// top is the highest PSN of an answer or datagram sent, and nextResponse follows that of a READ response.
	top, nextResponse uint32

	sequence
	first stamp
	// An unpaired flow waits for its answers in a queue: see unpaired.go.
	queue         uint32
	before, after ID
	score, misses uint8

	// The two directions of a connection agree on these.
	transport roce.Opcode
	paired    Pairing
	// mtu is the size at which this end cuts messages, as its own frames show, or else as CM or the other end's do.
	mtu    roce.MTU
	agreed agreed
}

// agreed is what CM set for one end's requests.
type agreed struct {
	retries, rnrRetries uint8
	timeout             roce.Timeout
}

// sequence follows one end's requests, and the answers that they get from the other. Its PSNs are extended.
type sequence struct {
	// next is the lowest PSN above all that were sent. It may be short by slack after a READ, while the MTU is unknown.
	next, slack int32
	// acked is the lowest PSN above all that were answered. Until the flow is paired, a candidate's answers count.
	acked int32
	// floor is the lowest PSN sent.
	floor int32
	msn   uint32
	// oldest stands in for a history: it is the first request sent since the one before it here was answered.
	oldest     stamp
	oldestPSN  int32
	oldestSize uint32
	// The first request shows when a QPN is used again, and the largest what the path carries.
	firstPSN, largestPSN   int32
	firstSize, largestSize uint16
	oldestOp, firstOp      roce.Opcode
}

type flags uint32

const (
	inUse flags = 1 << iota
	// secondEnd marks end 1 of a connection.
	secondEnd
	// unseen marks the stand-in for a direction of which only the answers are known.
	unseen
	inbound
	outbound
	typed
	reliable
	// started is set once a request has been seen, heard once an answer to it has, and failed once that was a fatal NAK.
	started
	heard
	failed
	// announced means that next is the first PSN, as CM gave it.
	announced
	disconnected
	// hasTop and responding mean that top and nextResponse are set.
	hasTop
	responding
	// refusedFatally marks a flow that has sent a fatal NAK.
	refusedFatally
	// contested means that the last answer matched could have been another flow's.
	contested
	// guessed means that the flow shared its PSNs with others while it was matched, so some of its answers may go to their peers.
	guessed
	// countsIDs means that the sender counts in the IPv4 identification.
	countsIDs
	firstCopied
	// moved means that the flow has been seen at more than one place.
	moved
	// intact is set once a frame without a bad ICRC has been seen.
	intact
	timed
	// unfollowed is set once the flow has been counted as refused a detail.
	unfollowed
	// segments means that the flow's own frames have shown its MTU.
	segments
	// asking means that the latest new request must be answered.
	asking
	// consecutive means that the latest new request followed on the one before.
	consecutive
	// jumped is set by a jump that is too far to follow, until the request is taken.
	jumped
	// unmatched means that no answer on the route is left for the last request.
	unmatched
	// broken means that the two ends were found to disagree, which explains any PSNs that are missing.
	broken
)

func (f *Flow) is(some flags) bool { return f.flags&some != 0 }

// Pairing is how the two directions of a connection were matched.
type Pairing uint8

// The pairings, which docs/findings.md describes.
const (
	Unpaired Pairing = iota
	ByCM
	ByQPTable
	ByPSN
	ByUDPPort
	ByDETH
)

func (p Pairing) String() string {
	return [...]string{"", "cm", "qp-table", "psn", "udp-port", "deth"}[p]
}

// Paired returns how the flow was matched with the other direction.
func (f *Flow) Paired() Pairing { return f.paired }

// End returns 0 for the flow that sent the CM request or was seen first, and 1 for the other direction.
func (f *Flow) End() int {
	if f.is(secondEnd) {
		return 1
	}
	return 0
}

// Unseen reports whether the flow is known only by the answers to it. It then has no ID and no QPN.
func (f *Flow) Unseen() bool { return f.is(unseen) }

// SourcePort returns the UDP source port of the flow's last frame, or 0 if it has none.
func (f *Flow) SourcePort() uint16 { return f.port }

// Frames counts the flow's frames, without copies, modulo 2^32.
func (f *Flow) Frames() uint32 { return f.frames }

// Inbound reports whether the flow's first frame was marked as received by the capturing host.
func (f *Flow) Inbound() bool { return f.is(inbound) }

// Outbound reports whether the flow's first frame was marked as sent by the capturing host.
func (f *Flow) Outbound() bool { return f.is(outbound) }

// Transport returns the connection's transport, if a frame or CM has shown it.
func (f *Flow) Transport() (roce.Opcode, bool) { return f.transport, f.is(typed) }

// Reliable reports whether the connection acknowledges and retransmits.
func (f *Flow) Reliable() bool { return f.is(reliable) }

// MTU returns the path MTU, or 0 if neither CM nor a frame has shown it.
func (f *Flow) MTU() int { return f.mtu.Bytes() }

// Started reports whether the flow has sent a request.
func (f *Flow) Started() bool { return f.is(started) }

// Heard reports whether an answer to the flow has been seen.
func (f *Flow) Heard() bool { return f.is(heard) }

// Advanced reports whether any of the flow's requests has been acknowledged.
func (f *Flow) Advanced() bool { return f.is(heard) && f.acked > f.floor }

// Outstanding reports whether the flow has sent a request that has had no answer yet.
func (f *Flow) Outstanding() bool { return f.is(started) && f.is(reliable) && f.acked < f.next }

// Failed reports whether the flow has had a fatal NAK, or has sent one.
func (f *Flow) Failed() bool { return f.is(failed | refusedFatally) }

// Refused reports whether the flow has sent a fatal NAK.
func (f *Flow) Refused() bool { return f.is(refusedFatally) }

// RNRRetries returns the count that CM set for the flow's requests, if it set one.
func (f *Flow) RNRRetries() (uint8, bool) { return f.agreed.rnrRetries, f.paired == ByCM }

// Retries returns the count that CM set for the flow's requests, if it set one.
func (f *Flow) Retries() (uint8, bool) { return f.agreed.retries, f.paired == ByCM }

// Timeout returns the time between retries that CM set, or 0.
func (f *Flow) Timeout() time.Duration {
	if f.agreed.timeout == 0 {
		return 0
	}
	return f.agreed.timeout.Duration()
}

func (f *Flow) setTransport(t roce.Opcode) {
	f.transport = t
	if f.flags |= typed; t == roce.RC || t == roce.XRC {
		f.flags |= reliable
	}
}

// Key returns a flow's key. An unseen flow has only its route.
func (t *Tracker) Key(f *Flow) Key { return Key{t.table.route(f.route), f.qpn, f.source} }

// First returns when a flow began: at its first frame, or for the sender of a CM request at that.
// It is the zero Moment for a flow that has not.
func (t *Tracker) First(f *Flow) Moment {
	if f.first == (stamp{}) {
		return Moment{}
	}
	return t.moment(f.first)
}

// Last returns the moment of a flow's last frame, or of its handshake if it has sent nothing since.
func (t *Tracker) Last(f *Flow) Moment { return t.moment(f.last) }

// Peer returns the other direction of a flow, or nil if that is not known.
func (t *Tracker) Peer(f *Flow) *Flow {
	if f.paired == Unpaired && !f.is(unseen) {
		return nil
	}
	return &t.table.flows[f.peer]
}

// LikelyPeer is Peer, or while the flow is unpaired the best candidate for that.
func (t *Tracker) LikelyPeer(f *Flow) *Flow {
	if peer := t.Peer(f); peer != nil {
		return peer
	}
	return t.candidate(f)
}

// Delivered returns the largest payloads known to have arrived on a flow's route, and on the way back. Either may be -1.
func (t *Tracker) Delivered(f *Flow) (there, back int) {
	return int(*t.table.delivered(f.route)), int(*t.table.delivered(t.table.back(f.route)))
}
