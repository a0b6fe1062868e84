package rcsim

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/packet"
)

// A side that runs the daemon is one machine, with all its hosts' addresses on this port.
const (
	device = "sim0"
	port   = device + ":1"
)

// Host is what the daemon adds to the frames.
type Host struct {
	QPs       []packet.QP
	LinksDown []capfile.LinkDown
	Timelines []capfile.Timeline
	// Incident is triggered by the first QP that fails here, or else asked for at the end.
	Incident *capfile.Incident
}

// clock returns what a side's clock shows at a time of the run.
func (c *Config) clock(side Side, at time.Duration) time.Time {
	if side == B {
		at += c.ClockOffset + time.Duration(float64(at)*c.ClockDrift)
	}
	return Start.Add(at)
}

func (n *network) host(side Side) Host {
	if !n.Daemon[side] {
		return Host{}
	}
	h := Host{QPs: n.journal(side), Timelines: []capfile.Timeline{n.timeline(side)}}
	if began := n.truth.Began; n.Fault.Kind == LinkDown && n.Fault.At == side && began > 0 && began < n.truth.End {
		down := capfile.LinkDown{Port: port, From: n.clock(side, began), InUse: true}
		if back := began + n.Fault.Lasts; back > began && back < n.truth.End {
			down.To = n.clock(side, back)
		}
		h.LinksDown = []capfile.LinkDown{down}
	}
	trigger := capfile.Trigger{Time: n.clock(side, n.truth.End), Text: "asked for", Asked: true}
	for _, f := range slices.Backward(n.truth.Failures) {
		if f.Side == side && f.Why.Unasked() && f.At <= n.truth.End {
			trigger = capfile.Trigger{Time: n.clock(side, f.At), Text: "a QP failed"}
		}
	}
	h.Incident = &capfile.Incident{ID: trigger.Time.Format(capfile.IDTimeLayout) + "-sim", Triggers: []capfile.Trigger{trigger}}
	return h
}

func (n *network) journal(side Side) (qps []packet.QP) {
	gids := []netip.Addr{n.ip(spareHost - host(side))}
	for i := range n.Hosts {
		gids = append(gids, n.ip(host(1+2*i+int(side))))
	}
	for _, c := range n.connections {
		q := c.describe(side)
		if !n.InfiniBand {
			q.PortGIDs = gids
		}
		qps = append(qps, q)
	}
	for _, f := range n.truth.Failures {
		if f.Side != side || f.At > n.truth.End {
			continue
		}
		q, change := &qps[f.Connection], packet.StateChange{State: "ERR", Time: n.clock(side, f.At)}
		if f.Why == Ended {
			q.Destroyed = change.Time
			continue
		}
		if f.Why.Unasked() {
			change.Cause = packet.CauseDevice
		}
		q.State, q.States = change.State, append(q.States, change)
	}
	return qps
}

// describe returns a QP as it was set up.
func (c *connection) describe(side Side) packet.QP {
	made := c.clock(side, -time.Millisecond)
	q := packet.QP{
		Device: device, Port: 1, LQPN: c.flows[side.Other()].QPN, Type: "RC", State: "INIT", Created: made,
		Owner:  packet.Owner{PID: 1000 + c.index, Command: "job"},
		States: []packet.StateChange{{State: "INIT", Time: made}},
	}
	if c.XRC {
		q.Type = [2]string{"XRC_INI", "XRC_TGT"}[side]
	}
	ready := made
	if side == B && c.has(LeftInInit) {
		if c.Fault.Lasts == 0 || c.truth.Began+c.Fault.Lasts > c.truth.End {
			return q
		}
		ready = c.clock(side, c.truth.Began+c.Fault.Lasts)
	}
	q.State, q.States = "RTS", append(q.States, packet.StateChange{State: "RTR", Time: ready}, packet.StateChange{State: "RTS", Time: ready})
	q.RQPN = c.flows[side].QPN
	q.SQPSN, q.RQPSN = packet.SetTo(c.place(side, c.requesters[side].first).PSN), packet.SetTo(c.agreedPSN(side.Other()))
	q.Path = packet.Path{
		MTU: c.mtu(side), Timeout: packet.SetTo(uint8(c.Timeout)), Retries: packet.SetTo(uint8(c.Retries)),
		RNRRetries: packet.SetTo(uint8(c.RNRRetries)), TrafficClass: packet.SetTo(c.DSCP << 2),
	}
	if !c.InfiniBand {
		q.GID, q.PeerGID = c.ip(c.hosts[side]), c.ip(c.peerOf(side))
	}
	return q
}

// timeline has the port's link, and on Ethernet mlx5's counters of pauses. It begins some seconds before the run.
func (n *network) timeline(side Side) capfile.Timeline {
	const before = 10*time.Second + 300*time.Millisecond
	t := capfile.Timeline{Port: port, Start: n.clock(side, -before), Seconds: min(capfile.MaxTimelineSeconds, int((before+n.truth.End)/time.Second)+1)}
	perSecond := func(value func(from, to time.Duration) time.Duration) capfile.PerSecond {
		values := make([]packet.Count, t.Seconds)
		for i := range values {
			from := time.Duration(i)*time.Second - before
			values[i] = packet.Exactly(uint64(value(from, min(from+time.Second, n.truth.End))))
		}
		return capfile.Trimmed(values)
	}
	began := n.truth.Began
	t.LinkDown = perSecond(func(_, to time.Duration) time.Duration {
		if n.Fault.Kind == LinkDown && n.Fault.At == side && began > 0 && to >= began && (n.Fault.Lasts == 0 || to < began+n.Fault.Lasts) {
			return 1
		}
		return 0
	})
	if n.InfiniBand {
		return t
	}
	for _, priority := range slices.Compact([]int{n.Priority(), n.Pause.Priority}) {
		series := func(name string, unit time.Duration) capfile.TimelineSeries {
			return capfile.TimelineSeries{Of: "eth0", Name: fmt.Sprintf(name, priority), Class: "pause", Priority: &priority,
				PerSecond: perSecond(func(from, to time.Duration) time.Duration {
					if n.Pause.At != side || n.Pause.Priority != priority || began == 0 {
						return 0
					}
					return max(0, min(to, began+n.Pause.Lasts)-max(from, began)) / unit
				})}
		}
		t.Series = append(t.Series, series("rx_prio%d_pause", pauseEvery), series("rx_prio%d_pause_duration", time.Microsecond))
	}
	return t
}
