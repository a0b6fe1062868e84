// Package handshake remembers connection handshakes, so that a file can be
// given those that its filter or its late start left out. Wireshark decodes
// what rides on a connection only after seeing its REQ and REP.
package handshake

import (
	"bytes"
	"container/list"

	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// DefaultCapacity is a number of connections. Each takes under 2 KiB.
const DefaultCapacity = 8192

// A CM message has a fixed size, so a frame's length rules most frames out
// without a look at its bytes. The longest allows for tags, options, wrappers and trailers.
const (
	shortestCM = 8 + 12 + 8 + 256 // LRH, BTH, DETH, MAD
	longestCM  = 560
)

// step is a message's place in a handshake.
type step uint8

const (
	stepRequest step = iota
	stepReply
	stepReady
	steps
)

// exchange names a handshake by the communication id of its REQ.
type exchange struct {
	// request is the route from the client to the server.
	request flow.Route
	id      uint32
}

// end is what a REQ or a REP tells of its sender.
type end struct{ id, qpn, psn uint32 }

func endOf(cm *roce.CM) end { return end{cm.LocalID, cm.QPN, cm.PSN} }

type handshake struct {
	exchange       exchange
	request, reply end
	frames         [steps]packet.Frame
	place          *list.Element
	// expired is set once an Archive no longer keeps its messages.
	expired bool
}

func (h *handshake) has(s step) bool { return h.frames[s].Data != nil }

// flows returns the direction toward the client, then that toward the server.
func (h *handshake) flows() [2]flow.Key {
	route := h.exchange.request
	return [2]flow.Key{{Route: route.Reverse(), QPN: h.request.qpn}, {Route: route, QPN: h.reply.qpn}}
}

// keep copies the frame, unless it is a repeat.
func (m *Memory) keep(h *handshake, s step, f *packet.Frame) {
	if h.has(s) {
		return
	}
	h.frames[s] = *f
	h.frames[s].Dropped = 0
	if !m.sharing {
		h.frames[s].Data = bytes.Clone(f.Data)
	}
	if m.archive != nil {
		m.archive.note(h, h.frames[s])
	}
}

// Memory holds the handshakes of open connections. It and its Files belong to one goroutine.
type Memory struct {
	capacity  int
	exchanges map[exchange]*handshake
	flows     map[flow.Key]*handshake
	// Oldest first. They are bounded apart, so that a storm of unanswered
	// requests cannot push out the connections that work.
	unanswered, connected list.List
	evicted               uint64
	files                 map[*File]struct{}
	interfaces            []packet.Interface
	archive               *Archive // nil unless the memory is an Archive's
	// sharing is set while the frames observed are immutable, and need no copy.
	sharing bool
	// packet is what parse last read.
	packet roce.Packet
}

// NewMemory returns a memory of up to capacity connections, and a quarter as
// many requests that wait for a reply. interfaces are those of the frames;
// ObserveParsed and BeforeParsed do without.
func NewMemory(capacity int, interfaces []packet.Interface) *Memory {
	return &Memory{
		interfaces: interfaces,
		capacity:   max(capacity, 1),
		exchanges:  map[exchange]*handshake{},
		flows:      map[flow.Key]*handshake{},
		files:      map[*File]struct{}{},
	}
}

// Evicted counts the handshakes that were forgotten for want of room.
func (m *Memory) Evicted() uint64 { return m.evicted }

// SetInterfaces replaces the interfaces of the frames to come.
func (m *Memory) SetInterfaces(interfaces []packet.Interface) { m.interfaces = interfaces }

// Preload observes an Archive's frames, and shares their data with it.
func (m *Memory) Preload(frames []packet.Frame) {
	m.sharing = true
	for i := range frames {
		if int(frames[i].Interface) < len(m.interfaces) {
			m.Observe(&frames[i])
		}
	}
	m.sharing = false
}

// MayBeCM reports whether the frame has the length of a CM message.
func MayBeCM(f *packet.Frame) bool { return len(f.Data) >= shortestCM && len(f.Data) <= longestCM }

// Observe takes note of the frame if it is a CM message, whether or not it matched a filter.
func (m *Memory) Observe(f *packet.Frame) {
	if MayBeCM(f) && m.parse(f) {
		m.ObserveParsed(f, &m.packet)
	}
}

// ObserveParsed is Observe for a caller who has parsed the frame into p.
func (m *Memory) ObserveParsed(f *packet.Frame, p *roce.Packet) {
	cm, ok := p.CM()
	if !ok {
		return
	}
	route := routeOf(p)
	h, s := m.find(route, &cm)
	switch {
	case h != nil:
		m.keep(h, s, f)
	case cm.Kind == roce.CMReq:
		m.request(exchange{route, cm.LocalID}, endOf(&cm), f)
	case cm.Kind == roce.CMRep:
		m.reply(exchange{route.Reverse(), cm.RemoteID}, endOf(&cm), f)
	case cm.Kind == roce.CMRej, cm.Kind == roce.CMDReq, cm.Kind == roce.CMDRep:
		m.disconnect(route, &cm, f)
	}
}

func (m *Memory) parse(f *packet.Frame) bool {
	return m.packet.ParseWrapped(m.interfaces[f.Interface].Link, f.Data)
}

// routeOf prefers LIDs even where there is a GRH, since a handshake and its connection need not both have one.
func routeOf(p *roce.Packet) flow.Route {
	if lrh, ok := p.LRH(); ok {
		return flow.Route{Src: flow.LIDAddr(lrh.SLID), Dst: flow.LIDAddr(lrh.DLID)}
	}
	return flow.RouteOf(p)
}

// find returns the handshake of which the message is a known REQ or REP, or the RTU.
func (m *Memory) find(route flow.Route, cm *roce.CM) (*handshake, step) {
	if cm.Kind == roce.CMRep {
		if h := m.exchanges[exchange{route.Reverse(), cm.RemoteID}]; h != nil && h.has(stepReply) && h.reply == endOf(cm) {
			return h, stepReply
		}
		return nil, 0
	}
	switch h := m.exchanges[exchange{route, cm.LocalID}]; {
	case h == nil:
	case cm.Kind == roce.CMReq && h.request == endOf(cm):
		return h, stepRequest
	case cm.Kind == roce.CMRTU && h.has(stepReply) && h.reply.id == cm.RemoteID:
		return h, stepReady
	}
	return nil, 0
}

func (m *Memory) request(x exchange, client end, f *packet.Frame) {
	h := &handshake{exchange: x, request: client}
	// An id or a QPN in new use means that its old connection ended unseen.
	m.forget(m.exchanges[x])
	m.forget(m.flows[h.flows()[0]])
	m.keep(h, stepRequest, f)
	m.exchanges[x] = h
	m.enqueue(&m.unanswered, h, max(m.capacity/4, 1))
}

func (m *Memory) reply(x exchange, server end, f *packet.Frame) {
	m.forget(m.flows[flow.Key{Route: x.request, QPN: server.qpn}])
	h := m.exchanges[x]
	if h == nil || h.has(stepReply) {
		return
	}
	h.reply = server
	m.keep(h, stepReply, f)
	for _, direction := range h.flows() {
		m.forget(m.flows[direction])
	}
	for _, direction := range h.flows() {
		m.flows[direction] = h
	}
	m.unanswered.Remove(h.place)
	m.enqueue(&m.connected, h, m.capacity)
	for file := range m.files {
		file.addPending(h)
	}
}

// disconnect handles a message that either end may send. Hosts choose ids on
// their own, so both ids must fit; a REJ may come before the server has one.
func (m *Memory) disconnect(route flow.Route, cm *roce.CM, f *packet.Frame) {
	drop := func(x exchange, serverID uint32) {
		h := m.exchanges[x]
		if h == nil {
			return
		}
		early := cm.Kind == roce.CMRej && (!h.has(stepReply) || serverID == 0)
		if early || h.has(stepReply) && h.reply.id == serverID {
			if m.archive != nil {
				m.archive.noteEnd(h, f)
			}
			m.forget(h)
		}
	}
	drop(exchange{route, cm.LocalID}, cm.RemoteID)
	drop(exchange{route.Reverse(), cm.RemoteID}, cm.LocalID)
}

func (m *Memory) enqueue(queue *list.List, h *handshake, limit int) {
	h.place = queue.PushBack(h)
	if queue.Len() > limit {
		oldest, _ := queue.Front().Value.(*handshake)
		oldest.expired = true
		m.forget(oldest)
		m.evicted++
	}
}

func (m *Memory) forget(h *handshake) {
	if h == nil {
		return
	}
	for file := range m.files {
		file.removePending(h)
		delete(file.held, h)
	}
	if m.archive != nil {
		m.archive.keepClosed(h)
	}
	delete(m.exchanges, h.exchange)
	if !h.has(stepReply) {
		m.unanswered.Remove(h.place)
		return
	}
	m.connected.Remove(h.place)
	for _, direction := range h.flows() {
		delete(m.flows, direction)
	}
}
