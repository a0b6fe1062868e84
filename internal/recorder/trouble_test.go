package recorder

import (
	"net/netip"
	"testing"
	"time"

	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

func TestStallAndTrouble(t *testing.T) {
	const retry, fatal = "an unanswered retry", "a fatal NAK"
	times := func(n uint32, do func(g *rig, i uint32)) func(*rig) {
		return func(g *rig) {
			for i := range n {
				g.pause(timeout)
				do(g, i)
			}
		}
	}
	for _, c := range []struct {
		name    string
		script  func(*rig)
		stalls  int
		trouble string
	}{
		{"clean", func(*rig) {}, 0, ""},
		{"in flight", func(g *rig) { g.send(10, 12) }, 0, ""},
		{"three tries", func(g *rig) { g.retry(3, 10, 12) }, 0, retry},
		{"four tries", func(g *rig) { g.retry(4, 10, 10) }, 1, retry},
		{"a thousand tries", func(g *rig) { g.retry(1000, 10, 12) }, 1, retry},
		{"posting meanwhile", times(8, func(g *rig, i uint32) { g.send(10, 10+100*i) }), 1, retry},
		{"two episodes", func(g *rig) { g.retry(5, 10, 12); g.exchange(13, 20); g.retry(5, 21, 22) }, 2, retry},
		{"recovered at the end", func(g *rig) { g.retry(3, 10, 12); g.answer(12, roce.SyndromeACK) }, 0, ""},
		{"advancing", times(20, func(g *rig, i uint32) { g.send(10+i, 40); g.answer(10+i, roce.SyndromeACK) }), 0, ""},
		{"answers lost further on", times(8, func(g *rig, _ uint32) { g.exchange(10, 10) }), 1, ""},
		{"RNR", times(20, func(g *rig, _ uint32) { g.send(10, 12); g.answer(10, roce.SyndromeRNR) }), 0, retry},
		{"mirrored", times(3, func(g *rig, _ uint32) { g.send(10, 10); g.send(10, 11); g.send(11, 11) }), 0, retry},
		{"mirrored stall", times(4, func(g *rig, _ uint32) { g.send(10, 10); g.send(10, 11); g.send(11, 11) }), 1, retry},
		{"seen at four places", func(g *rig) {
			for g.iface = 0; g.iface < 4; g.iface++ {
				g.send(10, 12)
				g.pause(time.Millisecond)
			}
		}, 0, ""},
		{"reused QPN", times(20, func(g *rig, _ uint32) { g.pause(2 * time.Second); g.exchange(0, 9) }), 0, ""},
		{"reused by CM", times(20, func(g *rig, i uint32) {
			request, reply := build(hostA, hostB, 0, 0, 0), build(hostB, hostA, 0, 0, 0)
			request.SetCM(roce.CM{Kind: roce.CMReq, LocalID: i + 1, QPN: 17})
			reply.SetCM(roce.CM{Kind: roce.CMRep, LocalID: 100, RemoteID: i + 1, QPN: 18})
			g.add(request)
			g.add(reply)
			g.send(0, 9)
		}), 0, ""},
		{"UC and UD", times(20, func(g *rig, _ uint32) {
			g.add(build(hostA, hostB, roce.UC|roce.OpSendOnly, 28, 5))
			g.add(build(hostA, hostB, roce.UD|roce.OpSendOnly, 28, 5))
		}), 0, ""},
		{"fatal NAK", func(g *rig) { g.send(10, 10); g.answer(10, roce.NAKRemoteAccess) }, 0, fatal},
		{"reused after a fatal NAK", func(g *rig) { g.answer(10, roce.NAKRemoteAccess); g.pause(timeout); g.exchange(500, 510) }, 0, ""},
		{"long ago", func(g *rig) { g.retry(4, 10, 10); g.pause(time.Hour); g.noise(1, 1, 0) }, 1, ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			g := newRig(t, MinMemory)
			g.exchange(0, 9)
			g.add(build(hostC, hostA, roce.OpAck, 19, 0))
			c.script(g)
			if g.stalls != c.stalls {
				t.Errorf("%d stalls, want %d", g.stalls, c.stalls)
			}
			port, a := []netip.Addr{hostA}, netip.AddrPortFrom(hostA, 1)
			for _, qp := range []packet.QP{{LQPN: 17, RQPN: 18, PortGIDs: port}, {LQPN: 17, RQPN: 18, Local: a, Peer: netip.AddrPortFrom(hostB, 1)}} {
				if got := g.Trouble(&qp).What; got != c.trouble {
					t.Errorf("trouble %q, want %q", got, c.trouble)
				}
			}
			for _, qp := range []packet.QP{{LQPN: 19, RQPN: 18, PortGIDs: port}, {LQPN: 17, RQPN: 18, Local: a, Peer: netip.AddrPortFrom(hostC, 1)}} {
				if got := g.Trouble(&qp).What; got != "" {
					t.Errorf("another QP has %s", got)
				}
			}
		})
	}
}
