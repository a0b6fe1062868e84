//go:build linux

package main

import (
	"net/netip"

	"github.com/rocecap/rocecap/roce"
)

// newFlows gives bursts in which each frame is the first of its flow.
func newFlows() func() [][]byte {
	qpn, qpns := uint32(1), make([]uint32, captureBurst)
	return func() [][]byte {
		for i := range qpns {
			qpn++
			qpns[i] = qpn
		}
		return sendFrames(qpns, captureBurst, captureSnap)
	}
}

// newConnections gives bursts of whole connections. Every second one is never
// closed, as when a host dies, so the daemon must forget it unasked.
func newConnections() func() [][]byte {
	client, server := roce.GIDFrom(netip.MustParseAddr("192.0.2.3")), roce.GIDFrom(netip.MustParseAddr("192.0.2.4"))
	count := uint32(0)
	return func() (frames [][]byte) {
		emit := func(src, dst roce.GID, b roce.Builder) {
			b.Version, b.Src, b.Dst = roce.V2, src, dst
			frames = append(frames, b.Append(nil))
		}
		manage := func(src, dst roce.GID, cm roce.CM) {
			var b roce.Builder
			cm.TransactionID, cm.LocalID, cm.RemoteID = uint64(count), 2*count, 2*count+1
			if src == server {
				cm.LocalID, cm.RemoteID = cm.RemoteID, cm.LocalID
			}
			b.PSN = uint32(len(frames)) + count<<8&0xffff00
			b.SetCM(cm)
			emit(src, dst, b)
		}
		for range churnPerBurst {
			count++
			qpn := 2 + count%(1<<24-2)
			manage(client, server, roce.CM{Kind: roce.CMReq, QPN: qpn, MTU: roce.MTU1024, LocalGID: client, RemoteGID: server})
			manage(server, client, roce.CM{Kind: roce.CMRep, QPN: qpn})
			manage(client, server, roce.CM{Kind: roce.CMRTU})
			for psn := range uint32(4) {
				emit(client, server, roce.Builder{Opcode: roce.OpSendOnly, QPN: qpn, PSN: psn, Flags: roce.Flags{AckRequest: true}})
				emit(server, client, roce.Builder{Opcode: roce.OpAck, QPN: qpn, PSN: psn, AETH: roce.AETH{Syndrome: roce.SyndromeACK, MSN: psn + 1}})
			}
			if count%2 == 0 {
				manage(client, server, roce.CM{Kind: roce.CMDReq, QPN: qpn})
				manage(server, client, roce.CM{Kind: roce.CMDRep})
			}
		}
		return frames
	}
}
