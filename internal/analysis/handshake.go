package analysis

import (
	"fmt"
	"slices"

	"github.com/rocecap/rocecap/internal/capread"
	"github.com/rocecap/rocecap/roce"
)

const (
	maxHandshakes = 16384
	// foreverRNR is the RNR retry count that never runs out.
	foreverRNR = 7
)

// handshakeKey is the route of a REQ, and its sender's name for the connection.
type handshakeKey struct {
	routeKey
	id uint32
}

// handshake is the CM exchange of one connection.
type handshake struct {
	key     handshakeKey
	request roce.CM
	sample  roce.Builder
	// startPSN and rnrRetries are those that each end uses for its requests.
	startPSN   [2]uint32
	rnrRetries [2]uint8
	conn       *conn
	// requests and replies are the REQs and REPs.
	requests, replies attempts
	// delayed is set by an MRA: the peer is there, and slow.
	context, delayed, confirmed, done bool
}

type attempts struct {
	count       uint64
	first, last moment
	place       uint64
	frames      frameList
}

// add counts a message, unless it is a copy of one that was counted.
func (t *attempts) add(at moment, place uint64) {
	if t.count == 0 {
		t.first, t.place = at, place
	} else if place != t.place || at.time-t.last.time < handoverTime {
		return
	}
	t.count++
	t.last = at
	t.frames.add(at.frame)
}

type handshakeTable struct {
	byKey map[handshakeKey]*handshake
	order []*handshake
	// rejected holds the latest REJs, which are repeated for each repeated REQ.
	rejected []handshakeKey
}

// management follows a datagram to QP 0 or 1.
func (a *Analyzer) management(r *capread.Record, p *roce.Packet) {
	route := routeOf(p)
	seen := sightingOf(r, p, &frame{psn: p.PSN, opcode: p.Opcode})
	if seen.ipID != 0 && a.numbered.repeats(&flowKey{routeKey: route, qpn: p.QPN}, seen.identity, false) {
		a.result.Copies++
		return
	}
	a.cuts.addManagement(r, p)
	cm, ok := p.CM()
	if !ok {
		if kind, _ := p.CMKind(); kind == roce.CMRej {
			a.reject(handshakeKey{routeKey: route.reverse()}, nil, nil, 1)
		}
		return
	}
	if p.CheckICRC() == roce.ICRCBad {
		a.corruptManagement(route, p.PSN)
	}
	place := seen.place
	// The message comes from the end that sent the REQ, or from the other.
	active, passive := handshakeKey{route, cm.LocalID}, handshakeKey{route.reverse(), cm.RemoteID}
	h, from := a.handshakes.byKey[passive], 1
	if h == nil {
		h, from = a.handshakes.byKey[active], 0
	}
	switch {
	case cm.Kind == roce.CMReq:
		a.connectRequest(active, &cm, r, p, place)
	case cm.Kind == roce.CMRej && h == nil:
		a.reject(passive, nil, &cm, 1)
	case h == nil:
	case cm.Kind == roce.CMRej:
		a.reject(h.key, h, &cm, from)
	case cm.Kind == roce.CMRep && from == 1:
		if h.replies.count == 0 {
			a.connect(h, &cm, r)
		}
		if !r.Context {
			h.replies.add(a.now, place)
		}
	case cm.Kind == roce.CMMRA:
		h.delayed = true
	case cm.Kind == roce.CMRTU:
		h.confirmed = true
	case cm.Kind == roce.CMDReq && h.conn != nil && h.conn.disconnected == 0:
		h.conn.disconnected, h.confirmed = a.now.frame, true
	}
}

func (a *Analyzer) connectRequest(key handshakeKey, cm *roce.CM, r *capread.Record, p *roce.Packet, place uint64) {
	t := &a.handshakes
	h := t.byKey[key]
	if h != nil && (h.request.TransactionID != cm.TransactionID || h.request.QPN != cm.QPN || h.request.PSN != cm.PSN) {
		a.endHandshake(h)
		h = nil
	}
	if h == nil {
		if len(t.order) == maxHandshakes {
			a.endHandshake(t.order[0])
			t.order = t.order[1:]
		}
		h = &handshake{key: key, request: *cm, context: r.Context,
			sample: roce.Builder{Version: p.Version, Src: p.Src, Dst: p.Dst, TrafficClass: p.TrafficClass, PKey: p.PKey,
				VLANs: slices.Clone(p.VLANs[:p.VLANCount])}}
		h.request.PrivateData = slices.Clone(cm.PrivateData)
		t.byKey[key] = h
		t.order = append(t.order, h)
		t.rejected = slices.DeleteFunc(t.rejected, func(k handshakeKey) bool { return k == key })
	}
	if !r.Context {
		h.requests.add(a.now, place)
	}
}

func (a *Analyzer) connect(h *handshake, reply *roce.CM, r *capread.Record) {
	if h.conn != nil || h.done {
		return
	}
	keys := [2]flowKey{{routeKey: h.key.routeKey, qpn: reply.QPN}, {routeKey: h.key.reverse(), qpn: h.request.QPN}}
	if keys[0] == keys[1] {
		return
	}
	for _, key := range keys {
		if old := a.flows.byKey[key]; old != nil {
			a.close(old.conn)
		}
	}
	c := a.addConn(h.key.routeKey)
	a.addFlow(c, 0, keys[0])
	a.addFlow(c, 1, keys[1])
	c.Paired, c.MTU, c.handshake = "cm", h.request.MTU.Bytes(), h
	c.Port, _ = h.request.ServiceID.Port()
	c.setTransport(h.request.Transport)
	c.last = a.now
	if !r.Context {
		c.first = h.requests.first
	}
	h.conn = c
	h.startPSN = [2]uint32{reply.PSN, h.request.PSN}
	h.rnrRetries = [2]uint8{reply.RNRRetries, h.request.RNRRetries}
	for _, o := range a.observers {
		o.Connected(c.Connection, &h.request, reply, r)
	}
}

// subject returns the connection that a handshake is about, if only to name it.
func subject(key handshakeKey, h *handshake) *conn {
	if h != nil && h.conn != nil {
		return h.conn
	}
	c := &conn{addresses: [2]roce.GID{key.src, key.dst}, Connection: &Connection{Ends: [2]End{endAt(key.src), endAt(key.dst)}}}
	if h != nil {
		c.Ends[0].QPN, c.last = new(h.request.QPN), h.requests.last
	}
	return c
}

func (h *handshake) what() string {
	if h != nil {
		if port, ok := h.request.ServiceID.Port(); ok {
			return fmt.Sprintf("the connection to port %d", port)
		}
	}
	return "the connection"
}

// reject reports a REJ that the end from sent. h is nil if the REQ was not seen, and cm if the REJ is cut short.
func (a *Analyzer) reject(key handshakeKey, h *handshake, cm *roce.CM, from int) {
	t := &a.handshakes
	if h != nil && h.done || slices.Contains(t.rejected, key) {
		return
	}
	t.rejected = append(t.rejected[max(0, len(t.rejected)-63):], key)
	c, frames := subject(key, h), []uint64{a.now.frame}
	if h != nil {
		if cm.Reason == roce.RejectTimeout && from == 0 && h.conn == nil && h.requests.count > 0 {
			h.requests.frames.add(a.now.frame)
			a.timeout(h, 0, &h.requests)
			h.done = true
			return
		}
		h.done = true
		frames = slices.Concat(h.requests.frames.numbers, h.replies.frames.numbers, frames)
	}
	reason, advice := "for a reason that was not captured", "Capture whole frames to see the reason."
	if cm != nil {
		reason, advice = fmt.Sprintf("with reason %d, %s", uint16(cm.Reason), cm.Reason), rejectAdvice(cm.Reason, c.Ends[from].Address)
	}
	a.draft(draft{conn: c, at: a.now, Finding: Finding{Kind: KindCMReject, Severity: Error, Frames: frames, Advice: advice,
		Summary: fmt.Sprintf("%s refused %s %s", c.Ends[from].Address, h.what(), reason)}})
}

func rejectAdvice(reason roce.RejectReason, by string) string {
	switch reason {
	case roce.RejectInvalidServiceID:
		return "Nothing listens on that port at " + by + ": start the service, or check the port and the address that it is bound to."
	case roce.RejectByApplication:
		return "The program at " + by + " turned it down: see its log."
	case roce.RejectStaleConnection:
		return by + " still holds an earlier connection with this QPN, as after a restart: connect again."
	case roce.RejectInvalidGID:
		return "Check the GID index and the RoCE version at both ends."
	case roce.RejectInvalidMTU:
		return "Give both ports the same MTU."
	case roce.RejectTimeout:
		return by + " gave up waiting: look for lost CM messages, or a program that is slow to accept."
	default:
		return "See the kernel log and the program's at " + by + "."
	}
}

// endHandshake passes judgement on a handshake, and forgets it.
func (a *Analyzer) endHandshake(h *handshake) {
	if a.handshakes.byKey[h.key] == h {
		delete(a.handshakes.byKey, h.key)
	}
	if h.done {
		return
	}
	h.done = true
	if h.conn == nil {
		// Frames to the requester's QP show that a reply came, though the capture lacks it.
		f := a.flows.byKey[flowKey{routeKey: h.key.reverse(), qpn: h.request.QPN}]
		if (f == nil || f.last.frame < h.requests.last.frame) && !h.confirmed && a.gaveUp(h, &h.requests) {
			a.timeout(h, 0, &h.requests)
		}
		return
	}
	if !h.confirmed && h.conn.last.frame <= h.replies.first.frame && a.gaveUp(h, &h.replies) {
		a.timeout(h, 1, &h.replies)
		return
	}
	if repeated := max(h.requests.count, h.replies.count); repeated > 1 && !h.delayed {
		a.draft(draft{conn: h.conn, at: h.requests.first, Finding: Finding{Kind: KindLoss, Severity: Warning, Count: repeated,
			Frames:  slices.Concat(h.requests.frames.numbers, h.replies.frames.numbers),
			Summary: fmt.Sprintf("setting up %s took %d tries", h.what(), repeated),
			Advice:  "A CM message was lost, which delays a connection by seconds: check the drop counters along the path."}})
	}
}

func (a *Analyzer) gaveUp(h *handshake, t *attempts) bool {
	silence := a.latest - t.last.time
	return t.count >= stallTries || t.count == 2 && !h.delayed &&
		(h.request.CMRetries == 1 || silence > quietIntervals*(t.last.time-t.first.time))
}

func (a *Analyzer) timeout(h *handshake, from int, t *attempts) {
	c := subject(h.key, h)
	peer := c.Ends[1-from].Address
	advice := "Check that " + peer + " is up with RoCE on, that both ends use the same RoCE version and VLAN, and that UDP port 4791 is open."
	outcome := "never answered"
	if h.delayed {
		outcome, advice = "put off and never accepted", "The program at "+peer+" listens but does not accept: see whether it hangs."
	}
	reply := h.sample
	if from == 0 {
		reply.Src, reply.Dst = reply.Dst, reply.Src
	}
	reply.SetCM(roce.CM{Kind: [2]roce.CMKind{roce.CMRep, roce.CMRTU}[from]})
	a.draft(draft{conn: c, from: from, at: t.first, awaited: &reply,
		Finding: Finding{Kind: KindCMTimeout, Severity: Error, Count: t.count, Frames: t.frames.numbers, Advice: advice,
			Summary: fmt.Sprintf("the %s for %s was sent %s, %s", [2]string{"request", "reply"}[from], h.what(),
				timesIn(t.count, t.last.time-t.first.time), outcome)}})
}

func (a *Analyzer) corruptManagement(route routeKey, psn uint32) {
	a.draft(draft{conn: subject(handshakeKey{routeKey: route}, nil), at: a.now, Finding: Finding{
		Kind: KindBadICRC, Severity: Warning, Count: 1, PSN: &psn, Frames: []uint64{a.now.frame},
		Summary: "a CM message has a bad ICRC", Advice: corruptionAdvice}})
}
