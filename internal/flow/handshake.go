package flow

import (
	"slices"

	"github.com/rocecap/rocecap/roce"
)

// Handshake is the CM exchange of one connection.
type Handshake struct {
	// Route is that of the REQ.
	Route
	// Request is the REQ. It is nil if only a REJ was seen.
	Request *roce.CM
	// Headers are those of the REQ's frame.
	Headers Headers
	// Attempts are the REQs of end 0, and the REPs of end 1.
	Attempts [2]Attempts
	// Delayed is set by an MRA: the peer is there, and slow.
	Delayed bool

	// Result is how it ended, and By the end that refused or went unanswered.
	Result HandshakeResult
	By     int
	// Rejection is the REJ's frame, and Reason its reason unless that was cut off.
	Rejection Moment
	Reason    *roce.RejectReason
	// NVMeStatus is what the REJ says if it is an NVMe target's, or 0.
	NVMeStatus roce.NVMeRejectStatus

	id uint32
	// flow is end 0 of the connection, while that is open.
	flow                                ID
	context, connected, confirmed, done bool
}

// HandshakeResult is what went wrong with a handshake.
type HandshakeResult uint8

// The results.
const (
	// Repeated means that it succeeded, but that a message had to be sent again.
	Repeated HandshakeResult = iota
	Rejected
	TimedOut
)

// Attempts are the transmissions of one CM message.
type Attempts struct {
	Count       uint64
	First, Last Moment
	Frames      Frames
	place       uint16
	// acknowledged is how many had been sent when the last MRA came.
	acknowledged uint64
}

// add counts a message, unless it is a copy of one that was counted.
func (a *Attempts) add(at Moment, place uint16) {
	if a.Count == 0 {
		a.First, a.place = at, place
	} else if place != a.place || at.Time-a.Last.Time < handoverTime {
		return
	}
	a.Count++
	a.Last = at
	a.Frames.Add(at.Frame)
}

// Headers are the fields of a flow's frames, beside its key, that a filter can test.
type Headers struct {
	VLANs                   [2]uint16
	PKey                    uint16
	VLANCount, TrafficClass uint8
	Version                 roce.Version
	Lane                    Lane
}

// HeadersOf returns those of a packet.
func HeadersOf(p *roce.Packet) Headers {
	return Headers{p.VLANs, p.PKey, p.VLANCount, p.TrafficClass, p.Version, laneOf(p)}
}

// Builder returns a frame on a route that has these headers.
func (h Headers) Builder(r Route) roce.Builder {
	return roce.Builder{Version: h.Version, Src: roce.GID(r.Src), Dst: roce.GID(r.Dst), TrafficClass: h.TrafficClass, PKey: h.PKey, VLANs: h.VLANs[:h.VLANCount]}
}

// handshakeKey is the route of a REQ, and its sender's name for the connection.
type handshakeKey struct {
	Route
	id uint32
}

type handshakes struct {
	byKey  map[handshakeKey]*Handshake
	byFlow map[ID]*Handshake
	order  []*Handshake
	// rejected holds the latest REJs, which are repeated for each repeated REQ.
	rejected []handshakeKey
}

func newHandshakes() handshakes {
	return handshakes{byKey: map[handshakeKey]*Handshake{}, byFlow: map[ID]*Handshake{}}
}

// settledHandshakes is how many are remembered once their outcome is known, in case a message comes twice.
const settledHandshakes = 1 << 10

func (h *Handshake) settled() bool { return h.done || h.confirmed }

// pop takes the oldest handshake out of the order.
func (t *handshakes) pop() *Handshake {
	h := t.order[0]
	t.order[0], t.order = nil, t.order[1:]
	return h
}

// confirm notes that a connection has carried a frame, which serves as well as an RTU.
func (t *handshakes) confirm(id ID) {
	if h := t.byFlow[id]; h != nil {
		h.confirmed = true
	}
}

func (t *handshakes) close(id ID) {
	if h := t.byFlow[id]; h != nil {
		h.flow = 0
		delete(t.byFlow, id)
	}
}

// management follows a datagram to QP 0 or 1.
func (t *Tracker) management(route Route, p *roce.Packet, place uint16, context bool) {
	cm, ok := p.CM()
	if !ok {
		if kind, _ := p.CMKind(); kind == roce.CMRej {
			t.reject(&Handshake{Route: route.Reverse()}, nil, 1)
		}
		return
	}
	// The message comes from the end that sent the REQ, or from the other.
	active, passive := handshakeKey{route, cm.LocalID}, handshakeKey{route.Reverse(), cm.RemoteID}
	h, from := t.handshakes.byKey[passive], 1
	if h == nil {
		h, from = t.handshakes.byKey[active], 0
	}
	switch {
	case cm.Kind == roce.CMReq:
		if h = t.handshakeOf(active, cm, p, context); !context {
			t.attempt(h, 0, place)
		}
	case cm.Kind == roce.CMDReq:
		t.disconnect(h, Key{Route: route, QPN: cm.QPN})
	case cm.Kind == roce.CMRej && h == nil:
		t.reject(&Handshake{Route: passive.Route, id: passive.id}, new(cm.Reason), 1)
	case h == nil:
	case cm.Kind == roce.CMRej:
		t.step.Service, h.NVMeStatus = h.Request.ServiceID, cm.NVMeRejectStatus(h.Request)
		t.reject(h, new(cm.Reason), from)
	case cm.Kind == roce.CMRep && from == 1:
		if t.connect(h, cm, context); !context {
			t.attempt(h, 1, place)
		}
	case cm.Kind == roce.CMMRA:
		h.Delayed, h.Attempts[1-from].acknowledged = true, h.Attempts[1-from].Count
	case cm.Kind == roce.CMRTU:
		h.confirmed = true
	}
}

// attempt counts a REQ of end 0, or a REP of end 1.
func (t *Tracker) attempt(h *Handshake, by int, place uint16) {
	a := &h.Attempts[by]
	before := a.Count
	a.add(t.now, place)
	if a.Count == a.acknowledged+StallTries && before < a.Count && !h.settled() && h.connected == (by == 1) && t.hooks.HandshakeStalled != nil {
		t.hooks.HandshakeStalled(h, by)
	}
}

// handshakeOf returns the handshake that a REQ begins or repeats.
func (t *Tracker) handshakeOf(key handshakeKey, request roce.CM, p *roce.Packet, context bool) *Handshake {
	table := &t.handshakes
	if h := table.byKey[key]; h != nil {
		if r := h.Request; r.TransactionID == request.TransactionID && r.QPN == request.QPN && r.PSN == request.PSN {
			return h
		}
		t.endHandshake(h)
	}
	for len(table.order) >= settledHandshakes && table.order[0].settled() {
		t.endHandshake(table.pop())
	}
	// One that still awaits its answer gets another turn, as long as others are there to go first.
	for turns := 0; len(table.order) >= t.limits.Handshakes; turns++ {
		h := table.pop()
		pending := !h.settled() && !h.context && t.latest-max(h.Attempts[0].Last.Time, h.Attempts[1].Last.Time) < TroubleLasts
		if pending && turns < evictionSample {
			table.order = append(table.order, h)
			continue
		}
		if t.endHandshake(h); pending && h.Result != TimedOut {
			t.forgotten.Handshakes++
		}
	}
	request.PrivateData = slices.Clone(request.PrivateData)
	h := &Handshake{Route: key.Route, Request: &request, Headers: HeadersOf(p), id: key.id, context: context}
	table.byKey[key], table.order = h, append(table.order, h)
	table.rejected = slices.DeleteFunc(table.rejected, func(k handshakeKey) bool { return k == key })
	return h
}

func (t *Tracker) connect(h *Handshake, reply roce.CM, context bool) {
	keys := [2]Key{{Route: h.Route, QPN: reply.QPN}, {Route: h.Reverse(), QPN: h.Request.QPN}}
	if h.connected || h.done || keys[0] == keys[1] {
		return
	}
	for _, key := range keys {
		if old := t.Find(key); old != nil {
			t.close(old, Reused)
		}
	}
	t.makeRoom()
	ends := [2]*Flow{t.table.add(&keys[0]), t.table.add(&keys[1])}
	// Each end uses the first PSN and the RNR retry count that the other asked for.
	for i, other := range []*roce.CM{&reply, h.Request} {
		f := ends[i]
		f.peer, f.paired, f.last = t.table.id(ends[1-i]), ByCM, stampOf(t.now)
		f.agreed, f.next = agreed{h.Request.Retries, other.RNRRetries, h.Request.AckTimeout}, int32(other.PSN)
		if h.Request.MTU.Bytes() != 0 {
			f.mtu = h.Request.MTU
		}
		if f.setTransport(h.Request.Transport); !h.context {
			f.flags |= announced
		}
		t.details.offer(f, t.table.id(f), &t.details.early)
	}
	if ends[1].flags |= secondEnd; !context {
		ends[0].first = stampOf(h.Attempts[0].First)
	}
	h.connected, h.flow = true, t.table.id(ends[0])
	if t.handshakes.byFlow[h.flow] = h; t.hooks.Connected != nil {
		t.hooks.Connected(ends[0], h, new(reply))
	}
}

// disconnect follows a DREQ, which names its connection both by the handshake and by the QP that it is sent to.
func (t *Tracker) disconnect(h *Handshake, key Key) {
	f := t.Find(key)
	if h != nil && h.connected {
		h.confirmed, f = true, t.flowOf(h)
	}
	if f == nil || !f.managed() {
		return
	}
	t.bothEnds(f, func(end *Flow) {
		if end.flags |= disconnected; end.Outstanding() {
			if d := t.earn(end); d != nil {
				d.closedAt, d.closedInFlight, d.closedTime = end.next, true, t.now.Time
			}
		}
	})
}

func (t *Tracker) flowOf(h *Handshake) *Flow {
	if h.flow == 0 {
		return nil
	}
	return &t.table.flows[h.flow]
}

// reject follows a REJ that the end from sent.
func (t *Tracker) reject(h *Handshake, reason *roce.RejectReason, from int) {
	const remembered = 64
	table, key := &t.handshakes, handshakeKey{h.Route, h.id}
	if h.done || slices.Contains(table.rejected, key) {
		return
	}
	table.rejected = append(table.rejected[len(table.rejected)/remembered:], key)
	h.done, h.Rejection, h.Reason = true, t.now, reason
	if reason != nil && *reason == roce.RejectTimeout && from == 0 && !h.connected && h.Attempts[0].Count > 0 {
		t.reportHandshake(h, TimedOut, 0)
	} else {
		t.reportHandshake(h, Rejected, from)
	}
}

// endHandshake passes judgement on a handshake, and forgets it.
func (t *Tracker) endHandshake(h *Handshake) {
	requests, replies := &h.Attempts[0], &h.Attempts[1]
	switch {
	case h.done:
	case !h.connected:
		// Frames to the requester's QP show that a reply came, though the capture lacks it.
		f := t.Find(Key{Route: h.Reverse(), QPN: h.Request.QPN})
		if (f == nil || t.Last(f).Frame < requests.Last.Frame) && !h.confirmed && t.gaveUp(h, requests) {
			t.reportHandshake(h, TimedOut, 0)
		}
	case !h.confirmed && t.gaveUp(h, replies):
		t.reportHandshake(h, TimedOut, 1)
	case max(requests.Count, replies.Count) > 1 && !h.Delayed:
		t.reportHandshake(h, Repeated, 0)
	}
	h.done = true
	t.handshakes.close(h.flow)
	if key := (handshakeKey{h.Route, h.id}); t.handshakes.byKey[key] == h {
		delete(t.handshakes.byKey, key)
	}
}

func (t *Tracker) gaveUp(h *Handshake, a *Attempts) bool {
	return a.Count >= StallTries || a.Count == 2 && !h.Delayed && (h.Request.CMRetries == 1 || t.Quiet(a.Last.Time, a.Last.Time-a.First.Time))
}

func (t *Tracker) reportHandshake(h *Handshake, result HandshakeResult, by int) {
	if h.Result, h.By = result, by; t.hooks.HandshakeEnded != nil {
		t.hooks.HandshakeEnded(t.flowOf(h), h)
	}
}
