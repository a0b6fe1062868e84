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
	m, verdict := parseHeader(idWireup, payload[transportLen:], length-transportLen)
	if verdict != fits || len(d.replies)+len(d.workerQPs) >= 2*maxLinks {
		return
	}
	deth, _ := p.DETH()
	if w := readWireup(flow.RouteOf(p), &m); w.worker != 0 {
		d.workerQPs[workerAt{w.end.Src, w.worker}], d.replies[reply{w.end, p.QPN}] = deth.SourceQPN, w.worker
	}
}

// workerAt is a worker on one of its ports.
type workerAt struct {
	addr   flow.Addr
	worker process
}

// reply is a datagram of the wire-up. Processes can have the same numbers for their connections, but not the same QP.
type reply struct {
	end wireupEnd
	qpn uint32
}

// processOf returns the process that sends a direction, if the wire-up shows it.
func (d *Decoder) processOf(f, peer *direction) process {
	if f.wireup.worker != 0 {
		return f.wireup.worker
	}
	w := peer.wireup
	return d.replies[reply{wireupEnd{w.end.Reverse(), w.end.other, w.end.own}, d.workerQPs[workerAt{w.end.Src, w.worker}]}]
}
