package conversation

import (
	"net/netip"
	"slices"
	"time"

	"github.com/rocecap/rocecap/roce"
)

// The time before a frame, by what its sender had to do first.
const (
	backToBack  = time.Microsecond
	adapterTurn = 6 * time.Microsecond
	programTurn = 40 * time.Microsecond
	kernelTurn  = 350 * time.Microsecond
)

// host is one end of the connection.
type host struct {
	mac     [6]byte
	address netip.AddrPort
	guid    uint64
	qpn     uint32
	commID  uint32
	psn     uint32 // of its next request
	msn     uint32 // how many of the peer's requests it has completed
	cmPSN   uint32 // queue pair 1 counts by itself
}

func (h *host) gid() roce.GID { return roce.GIDFrom(h.address.Addr()) }

func (h *host) ack() roce.AETH { return roce.AETH{Syndrome: roce.SyndromeACK, MSN: h.msn} }

// script plays both ends, and keeps the frames.
type script struct {
	requester, responder host
	now                  time.Duration
	frames               []Frame
}

func (s *script) peer(h *host) *host {
	if h == &s.requester {
		return &s.responder
	}
	return &s.requester
}

// emit addresses packets to the peer, and sends them in a burst after a pause.
func (s *script) emit(from *host, pause time.Duration, packets ...roce.Builder) {
	to := s.peer(from)
	for _, b := range packets {
		b.SrcMAC, b.DstMAC, b.Src, b.Dst = from.mac, to.mac, from.gid(), to.gid()
		b.TrafficClass, b.PKey, b.Flags.Migrated = trafficClass, 0xffff, true
		if b.QPN == 0 {
			b.QPN = to.qpn
		}
		b.SourcePort = 0xc000 | uint16(b.QPN)
		s.now += pause
		pause = backToBack
		s.frames = append(s.frames, Frame{Data: b.Append(nil), FromRequester: from == &s.requester, At: s.now})
	}
}

func (s *script) emitCM(from *host, pause time.Duration, transaction uint64, cm roce.CM) {
	cm.TransactionID, cm.LocalID, cm.RemoteID = transaction, from.commID, s.peer(from).commID
	b := roce.Builder{PSN: from.cmPSN}
	from.cmPSN++
	b.SetCM(cm)
	s.emit(from, pause, b)
}

func (s *script) connect() {
	client, server := &s.requester, &s.responder
	transaction := 1<<32 | uint64(client.commID)
	// Each end names the PSN with which the other begins.
	request := roce.CM{
		Kind: roce.CMReq, QPN: client.qpn, PSN: server.psn, GUID: client.guid, PKey: 0xffff,
		ResponderResources: 1, InitiatorDepth: 1, MTU: pathMTU, Retries: 7, RNRRetries: 7, AckTimeout: 14,
		CMRetries: 15, LocalCMTimeout: 20, RemoteCMTimeout: 20,
		LocalGID: client.gid(), RemoteGID: server.gid(), TrafficClass: trafficClass, HopLimit: 64,
	}
	request.SetAddresses(client.address, server.address)
	s.emitCM(client, 0, transaction, request)
	s.emitCM(server, kernelTurn, transaction, roce.CM{
		Kind: roce.CMRep, QPN: server.qpn, PSN: client.psn, GUID: server.guid,
		ResponderResources: 1, InitiatorDepth: 1, RNRRetries: 7,
	})
	s.emitCM(client, kernelTurn, transaction, roce.CM{Kind: roce.CMRTU})
}

func (s *script) disconnect() {
	client, server := &s.requester, &s.responder
	transaction := 2<<32 | uint64(client.commID)
	s.emitCM(client, kernelTurn, transaction, roce.CM{Kind: roce.CMDReq, QPN: server.qpn})
	s.emitCM(server, kernelTurn, transaction, roce.CM{Kind: roce.CMDRep})
}

// send sends a message that fits one frame.
func (s *script) send(from *host, text string) {
	s.emit(from, programTurn, roce.Builder{
		Opcode: roce.OpSendOnly, PSN: from.psn, Flags: roce.Flags{AckRequest: true}, Payload: []byte(text),
	})
	from.psn++
	s.acknowledge(from)
}

// acknowledge has the peer complete the last request of a host.
func (s *script) acknowledge(h *host) {
	peer := s.peer(h)
	peer.msn++
	s.emit(peer, adapterTurn, roce.Builder{Opcode: roce.OpAck, PSN: h.psn - 1, AETH: peer.ack()})
}

// writeLosing writes data, and loses the frame with the given index, which is
// not the last. The responder discards what follows it, and NAKs only once.
func (s *script) writeLosing(lost int, to roce.RETH, data []byte) {
	client, server := &s.requester, &s.responder
	packets := s.segment(data, roce.OpWriteFirst, roce.OpWriteMiddle, roce.OpWriteLast)
	packets[0].RETH = to
	packets[len(packets)-1].Flags.AckRequest = true

	first := len(s.frames)
	s.emit(client, programTurn, packets...)
	s.frames[first+lost].Lost = true
	nak := roce.AETH{Syndrome: roce.NAKSequence, MSN: server.msn}
	s.emit(server, adapterTurn, roce.Builder{Opcode: roce.OpAck, PSN: packets[lost].PSN, AETH: nak})
	s.emit(client, adapterTurn, packets[lost:]...)
	s.acknowledge(client)
}

func (s *script) read(from roce.RETH, data []byte) {
	client, server := &s.requester, &s.responder
	s.emit(client, programTurn, roce.Builder{
		Opcode: roce.OpReadRequest, PSN: client.psn, Flags: roce.Flags{AckRequest: true}, RETH: from,
	})
	server.msn++
	packets := s.segment(data, roce.OpReadResponseFirst, roce.OpReadResponseMiddle, roce.OpReadResponseLast)
	packets[0].AETH, packets[len(packets)-1].AETH = server.ack(), server.ack()
	s.emit(server, adapterTurn, packets...)
}

// segment splits a message longer than the path MTU. Each packet uses up one
// of the requester's PSNs, as those of a read response do too.
func (s *script) segment(data []byte, first, middle, last roce.Opcode) []roce.Builder {
	var packets []roce.Builder
	for payload := range slices.Chunk(data, pathMTU.Bytes()) {
		packets = append(packets, roce.Builder{Opcode: middle, PSN: s.requester.psn, Payload: payload})
		s.requester.psn++
	}
	packets[0].Opcode, packets[len(packets)-1].Opcode = first, last
	return packets
}
