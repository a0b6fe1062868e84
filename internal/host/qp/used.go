package qp

import (
	"maps"
	"slices"

	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// maxUsedFlows bounds the flows that Used remembers. A later one gets only the QPs that were listed ahead of its frames.
const maxUsedFlows = 1 << 19

// Used picks from a file's QPs those that its frames belong to. Give it both in the file's order. Its zero value is ready.
//
// Each method returns the QPs that are now due. They are valid until the next call.
type Used struct {
	table Table
	// position counts the frames.
	position int64
	flows    map[flow.Key]*usedFlow
	byQPN    map[uint32][]*usedFlow
	// awaited has, for a flow that has not been seen, those that it would pair with.
	awaited map[flow.Key][]*usedFlow
	shown   map[*Entry]exposure
	due     []packet.QP
}

// exposure is how much of a QP has been handed out.
type exposure uint8

const (
	hidden exposure = iota
	withoutOwner
	inFull
)

type usedFlow struct {
	key     flow.Key
	last    int64
	in, out bool
	// paired is set once a QP has been found by this flow and the one that comes back.
	paired bool
	// current is set while no QP that could be one of its ends has been listed since its last frame.
	current bool
}

// AddQPs takes QPs that have appeared or changed.
func (u *Used) AddQPs(qps []packet.QP) []packet.QP {
	u.due = u.due[:0]
	numbers := map[uint32]bool{}
	for i := range qps {
		e := u.table.Add(&qps[i], u.position+1)
		if how := u.shown[e]; how != hidden {
			u.handOut(e, how)
		}
		numbers[e.LQPN], numbers[e.RQPN] = true, true
	}
	for _, qpn := range slices.Sorted(maps.Keys(numbers)) {
		for _, f := range u.byQPN[qpn] {
			u.match(f)
			f.current = false
		}
	}
	if len(u.shown) > 2*u.table.Len() { // The table has forgotten most of them.
		maps.DeleteFunc(u.shown, func(e *Entry, _ exposure) bool { return !u.table.holds(e) })
	}
	return u.due
}

// AddFrame takes a frame. A CM message also belongs to the QP that it names.
func (u *Used) AddFrame(p *roce.Packet, direction packet.Direction) []packet.QP {
	u.due = u.due[:0]
	u.position++
	key, in, out := flow.KeyOf(p), direction == packet.DirectionIn, direction == packet.DirectionOut
	u.addFlow(key, in, out)
	if cm, ok := p.CM(); ok && cm.QPN != 0 {
		if cm.Kind == roce.CMDReq || cm.Kind == roce.CMLAP {
			u.addFlow(flow.Key{Route: key.Route, QPN: cm.QPN}, in, out)
		} else {
			u.addFlow(flow.Key{Route: key.Reverse(), QPN: cm.QPN}, out, in)
		}
	}
	return u.due
}

// Finish settles the flows that nothing came back to.
func (u *Used) Finish() []packet.QP {
	u.due = u.due[:0]
	for _, qpn := range slices.Sorted(maps.Keys(u.byQPN)) {
		for _, f := range u.byQPN[qpn] {
			if f.paired {
				continue
			}
			if e := u.table.Find(f.receiver()); e != nil {
				u.show(e, inFull)
			} else if f.key.Source == 0 && !f.out {
				// That it expects another peer is why it gives no answer.
				u.show(u.table.Holder(f.receiver()), withoutOwner)
			}
		}
	}
	return u.due
}

// Owns reports whether a QP has been handed out with an owner for which is returns true.
func (u *Used) Owns(device string, lqpn uint32, is func(packet.Owner) bool) bool {
	for _, p := range u.table.ports.all {
		for e := range u.table.chain(byLQPN, p, lqpn) {
			if p.device == device && u.shown[e] == inFull && is(e.Owner()) {
				return true
			}
		}
	}
	return false
}

func (u *Used) addFlow(key flow.Key, in, out bool) {
	f := u.flows[key]
	if f == nil {
		if f = (&usedFlow{key: key}); len(u.flows) < maxUsedFlows {
			u.remember(f)
		}
	}
	if f.last = u.position; !f.current || in && !f.in || out && !f.out {
		f.current, f.in, f.out = true, f.in || in, f.out || out
		u.match(f)
	}
}

func (u *Used) remember(f *usedFlow) {
	if u.flows == nil {
		u.flows, u.byQPN = map[flow.Key]*usedFlow{}, map[uint32][]*usedFlow{}
		u.awaited, u.shown = map[flow.Key][]*usedFlow{}, map[*Entry]exposure{}
	}
	u.flows[f.key], u.byQPN[f.key.QPN] = f, append(u.byQPN[f.key.QPN], f)
	if source := f.key.Source; source != 0 {
		u.byQPN[source-1] = append(u.byQPN[source-1], f)
	}
	for _, other := range u.awaited[f.key] {
		u.matchReceiver(other)
	}
	delete(u.awaited, f.key)
}

func (f *usedFlow) receiver() End {
	end := Receiver(&f.key)
	end.Local, end.Remote, end.At = f.in, f.out, f.last
	return end
}

func (u *Used) match(f *usedFlow) {
	u.matchReceiver(f)
	u.matchSender(f)
}

// matchReceiver hands out the QP that a flow goes to. Where its number alone does not settle that, the flow that comes back does.
func (u *Used) matchReceiver(f *usedFlow) {
	end, candidates := f.receiver(), 0
	for e := range u.table.withNumber(byLQPN, end.Addr, f.key.QPN) {
		paired := end
		if paired.PeerQPN = &e.RQPN; e.RQPN == 0 || !e.Matches(paired) {
			continue
		}
		candidates++
		if back := (flow.Key{Route: f.key.Reverse(), QPN: e.RQPN}); u.flows[back] != nil {
			f.paired = true
			found := u.table.Find(paired)
			if u.show(found, inFull); found != nil && found.RQPN == 0 {
				u.show(e, withoutOwner) // Its number has gone to a new QP, so its end is why the frames get no answer.
			}
		} else if u.shown[e] != inFull && len(u.awaited) < maxUsedFlows && !slices.Contains(u.awaited[back], f) {
			u.awaited[back] = append(u.awaited[back], f)
		}
	}
	if candidates <= 1 {
		u.show(u.table.Find(end), inFull)
	} else if !f.paired {
		u.show(u.table.Find(end), withoutOwner)
	}
}

// matchSender hands out the QP that a flow comes from. If several QPs send to that number, two are handed out
// without their owners, or a reader would take the only one that it sees for the sender.
func (u *Used) matchSender(f *usedFlow) {
	end := Sender(&f.key)
	end.Local, end.Remote, end.At = f.out, f.in, f.last
	if f.key.Source != 0 {
		end.QPN = new(f.key.Source - 1)
	}
	if e := u.table.Find(end); e != nil || end.QPN != nil {
		u.show(e, inFull)
		return
	}
	var first *Entry
	for e := range u.table.withNumber(byRQPN, end.Addr, f.key.QPN) {
		switch {
		case !e.Matches(end):
		case first == nil:
			first = e
		case e.LQPN != first.LQPN:
			u.show(e, withoutOwner)
			u.show(first, withoutOwner)
			return
		}
	}
}

func (u *Used) show(e *Entry, how exposure) {
	if e != nil && u.shown[e] < how {
		u.shown[e] = how
		u.handOut(e, how)
	}
}

func (u *Used) handOut(e *Entry, how exposure) {
	q := e.QP()
	if q.Cgroup = ""; how == withoutOwner {
		q.Owner = packet.Owner{}
	}
	u.due = append(u.due, q)
}
