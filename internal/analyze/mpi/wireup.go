package mpi

import (
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/roce"
)

// UCX sets a connection up with a request and a reply, as a rule on UD, and an acknowledgement on the new connection.
// Each has the two ends' own numbers for it, and names the worker that sends it, of which an MPI process has one.
const wireupRequest, wireupAck = 1, 3

// wireupEnd is one end of a connection, as the wire-up numbers it.
type wireupEnd struct {
	flow.Route
	own, other uint64
}

// wireup is a message of that exchange. worker is 0 if it does not say.
type wireup struct {
	end    wireupEnd
	worker process
}

func readWireup(route flow.Route, m *activeMessage) wireup {
	w := wireup{end: wireupEnd{route, le.Uint64(m.header[4:]), le.Uint64(m.header[12:])}}
	// The sender's address follows. It begins with a version, and flags that say whether the worker comes next.
	const hasWorker = 2
	switch address := m.rest; {
	case len(address) >= 9 && address[0]&0xf == 0 && address[0]>>4&hasWorker != 0:
		w.worker = process(le.Uint64(address[1:]))
	case len(address) >= 10 && address[0]&0xf == 1 && address[1]&hasWorker != 0:
		w.worker = process(le.Uint64(address[2:]))
	}
	return w
}

// datagram looks for a wire-up message behind the 8 bytes of UCX's UD transport, whose fourth has the message's id.
func (d *Decoder) datagram(p *roce.Packet) {
	const transportLen, isMessage, idShift = 8, 1, 3
	payload, length := p.Payload()
	if len(payload) < transportLen || payload[3]&isMessage == 0 || payload[3]>>idShift != idWireup {
		return
	}
	if m, verdict := parseHeader(idWireup, payload[transportLen:], length-transportLen); verdict == fits {
		d.noteWireup(readWireup(flow.RouteOf(p), &m))
	}
}

func (d *Decoder) noteWireup(w wireup) {
	if w.worker == 0 || w.end.other == 0 {
		return
	}
	if known, ok := d.workers[w.end]; ok && known != w.worker {
		d.workers[w.end] = 0 // Two processes have the same numbers.
	} else if !ok && len(d.workers) < 2*maxLinks {
		d.workers[w.end] = w.worker
	}
}

// processes returns the sender and the receiver of a direction, as far as the wire-up shows them.
func (d *Decoder) processes(f, peer *direction) [2]process {
	there, back := f.wireup.end, peer.wireup.end
	if there.own == 0 {
		there = wireupEnd{back.Reverse(), back.other, back.own}
	} else {
		back = wireupEnd{there.Reverse(), there.other, there.own}
	}
	return [2]process{d.workers[there], d.workers[back]}
}
