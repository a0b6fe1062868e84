//go:build linux

package main

import (
	"encoding/binary"
	"math/rand/v2"
	"net/netip"

	"github.com/rocecap/rocecap/roce"
)

const (
	usualConnections, peerHosts = 10_000, 64
	// A lap goes through the connections lapRounds times, each in another order, so that no cache can guess the next.
	lapRounds = 4
	// inFlight is how many requests of other connections come between one and its ACK.
	inFlight = 16
)

// lap is healthy traffic that can go round for ever, if psnStep is added to its PSNs each time.
type lap struct {
	frames  [][]byte
	psnStep uint32
	// next is the frame that comes next, and laps how often it has come before.
	next, laps int
	scratch    [][]byte
}

// connection is the next frames of a connection from the stand-in's first port to one of the peers.
type connection struct{ request, answer roce.Builder }

func connectToPeers(n int, random *rand.Rand) []connection {
	qpns, all := scatteredQPNs(2*n), make([]connection, n)
	for i := range all {
		host := byte(2 + i%peerHosts)
		b := roce.Builder{
			SrcMAC: [6]byte{2, 0, 0, 0, 0, 1}, DstMAC: [6]byte{2, 0, 0, 0, 0, host},
			Src: roce.GIDFrom(netip.MustParseAddr("192.0.2.1")), Dst: roce.GIDFrom(netip.AddrFrom4([4]byte{192, 0, 2, host})),
			SourcePort: 0xc000 | uint16(random.Uint32()), PKey: 0xffff, QPN: qpns[2*i], PSN: random.Uint32N(1 << 24),
		}
		all[i].request = b
		b.SrcMAC, b.DstMAC, b.Src, b.Dst, b.QPN, b.Opcode = b.DstMAC, b.SrcMAC, b.Dst, b.Src, qpns[2*i+1], roce.OpAck
		b.AETH.Syndrome = roce.SyndromeACK
		all[i].answer = b
	}
	return all
}

// send returns the request as it is set up, and moves on to the next PSN.
func (c *connection) send() []byte {
	frame := c.request.Append(nil)
	c.answer.PSN, c.request.PSN = c.request.PSN, (c.request.PSN+1)&(1<<24-1)
	return frame
}

func (c *connection) acknowledge() []byte {
	c.answer.AETH.MSN++
	return c.answer.Append(nil)
}

// newConnectionLap returns sends of about that size, each with its ACK.
func newConnectionLap(connections, size int) *lap {
	const headers = 14 + 20 + 8 + 12 + 4
	random, l := rand.New(rand.NewPCG(3, 3)), &lap{psnStep: lapRounds}
	all, payload := connectToPeers(connections, random), make([]byte, (size-headers)&^3)
	var answers [][]byte
	for range lapRounds {
		for _, i := range random.Perm(connections) {
			c := &all[i]
			c.request.Opcode, c.request.Payload, c.request.Flags.AckRequest = roce.OpSendOnly, payload, true
			l.frames = append(l.frames, c.send())
			if answers = append(answers, c.acknowledge()); len(answers) > inFlight {
				l.frames, answers = append(l.frames, answers[0]), answers[1:]
			}
		}
	}
	l.frames = append(l.frames, answers...)
	return l
}

// take returns the next frame, which is valid until it comes round again. Its ICRC is that of the first lap.
func (l *lap) take() []byte {
	const psnWord = 14 + 20 + 8 + 8 // Ethernet, IPv4, UDP, and into the BTH
	frame := l.frames[l.next]
	if l.laps > 0 {
		word := binary.BigEndian.Uint32(frame[psnWord:])
		binary.BigEndian.PutUint32(frame[psnWord:], word&^0xffffff|(word+l.psnStep)&0xffffff)
	}
	if l.next++; l.next == len(l.frames) {
		l.next, l.laps = 0, l.laps+1
	}
	return frame
}

// burst returns the next frames to send.
func (l *lap) burst() [][]byte {
	l.scratch = l.scratch[:0]
	for range captureBurst {
		frame := l.take()
		roce.FixICRC(frame)
		l.scratch = append(l.scratch, frame)
	}
	return l.scratch
}
