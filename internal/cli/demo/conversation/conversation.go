// Package conversation generates the RoCE traffic that the demo plays.
package conversation

import (
	"net/netip"
	"time"

	"github.com/rocecap/rocecap/roce"
)

// Frame is one Ethernet frame of a conversation.
type Frame struct {
	Data          []byte
	FromRequester bool
	// Lost marks a frame that its sender sent and the network dropped.
	Lost bool
	// At is when it was sent, from the start of the conversation.
	At time.Duration
}

const (
	pathMTU      = roce.MTU1024
	trafficClass = 26<<2 | 2 // the usual DSCP of RoCE, and ECN-capable
	objectSize   = 6000
)

// WithLoss returns the life of one reliable connection from 192.0.2.1 to
// 192.0.2.2. A client asks for a buffer, writes an object to it and reads the
// object back. The network drops one frame of the write, so the server answers
// with a sequence NAK and the client goes back to that frame.
func WithLoss() []Frame {
	s := script{
		requester: host{
			mac: [6]byte{2, 0, 0, 0, 0, 1}, address: netip.MustParseAddrPort("192.0.2.1:49618"),
			guid: 0x000000fffe000001, qpn: 0x12, commID: 0x5c1e07a1, psn: 1000,
		},
		responder: host{
			mac: [6]byte{2, 0, 0, 0, 0, 2}, address: netip.MustParseAddrPort("192.0.2.2:7471"),
			guid: 0x000000fffe000002, qpn: 0x13, commID: 0x9b3d42e6, psn: 5000,
		},
	}
	client, server := &s.requester, &s.responder
	buffer := roce.RETH{Address: 0x7f3a5c200000, RKey: 0x1a2b, Length: objectSize}
	object := make([]byte, objectSize)
	for i := range object {
		object[i] = 'a' + byte(i%26)
	}

	s.connect()
	s.send(client, "please lend me a buffer of 6000 bytes")
	s.send(server, "write to 0x7f3a5c200000 with key 0x1a2b")
	s.writeLosing(2, buffer, object)
	s.read(buffer, object)
	s.send(client, "thank you, the buffer is yours again")
	s.disconnect()
	return s.frames
}
