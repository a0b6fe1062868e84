package conn

import (
	"time"

	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/roce"
)

// maxManaged is how many open connections may have a Management.
const maxManaged = 1 << 12

// Management is when CM made a connection, and when it ended it. Either is zero if that was not seen or there was no room.
type Management struct {
	// Connected is the reply, which end 1 sent, and Disconnected the first request to disconnect.
	Connected, Disconnected Message
}

// Message is a CM message.
type Message struct {
	Time  time.Time
	Frame uint64
	From  flow.Addr
}

func (a *Analyzer) message(from flow.Addr) Message {
	if a.captured == 0 {
		return Message{}
	}
	return Message{time.Unix(0, a.captured).UTC(), a.tracker.Now().Frame, from}
}

// management returns the record of a flow's connection. Without room it is nil, but a connection in trouble has room for longer.
func (a *Analyzer) management(f *flow.Flow) *Management {
	if peer := a.tracker.Peer(f); peer != nil && f.End() == 1 {
		f = peer
	}
	id, room := a.tracker.ID(f), maxManaged
	if a.tracker.Troubled(f) || f.Failed() {
		room *= 2
	}
	if a.managed[id] == nil && len(a.managed) < room {
		a.managed[id] = new(Management)
	}
	return a.managed[id]
}

// noteDisconnect takes any management frame.
func (a *Analyzer) noteDisconnect(p *roce.Packet) {
	if kind, _ := p.CMKind(); kind != roce.CMDReq {
		return
	}
	cm, ok := p.CM()
	route := flow.RouteOf(p)
	if f := a.tracker.Find(flow.Key{Route: route, QPN: cm.QPN}); ok && f != nil {
		if m := a.management(f); m != nil && m.Disconnected.Frame == 0 {
			m.Disconnected = a.message(route.Src)
		}
	}
}
