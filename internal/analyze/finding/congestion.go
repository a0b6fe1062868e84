package finding

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/text"
)

// Congestion is CE marks on a flow, or CNPs sent back to it.
const Congestion Kind = "congestion"

type congestion struct{ frames, marked, cnps uint64 }

func congestionRule(o *conn.Observation) *Finding {
	f, d := o.Flow, o.Counts
	c := congestion{frames: d.Frames, marked: d.ECN.CE}
	peer, paired := f.Peer()
	if paired {
		c.cnps = o.PeerCounts.CNPs
	}
	if c.marked+c.cnps == 0 {
		return nil
	}
	frames := f.Notes().Marked
	if paired {
		frames = slices.Concat(frames, peer.Notes().CNPs)
	}
	return &Finding{Kind: Congestion, Severity: conn.Info, Count: c.marked + c.cnps, Frames: frames, at: f.First(), Evidence: c}
}

// loneCNPRule tells of CNPs for a flow that is not in the capture, or was not matched with them.
func loneCNPRule(o *conn.Observation) *Finding {
	f, d := o.Flow, o.Counts
	if _, paired := f.Peer(); paired || d.CNPs == 0 {
		return nil
	}
	return &Finding{Kind: Congestion, Severity: conn.Info, Count: d.CNPs, Frames: f.Notes().CNPs, at: f.First(), opposite: true,
		Evidence: congestion{cnps: d.CNPs}}
}

func (c congestion) Describe(*Finding) (what, advice string) {
	var parts []string
	if c.marked != 0 {
		parts = append(parts, fmt.Sprintf("%d of %s marked CE", c.marked, text.Count(c.frames, "frame")))
	}
	advice = "A switch on the path is congested, and no CNP was seen: check that congestion control is on at the receiver."
	if c.cnps != 0 {
		parts = append(parts, text.Count(c.cnps, "CNP")+" came back")
		advice = "The sender is being told to slow down, as it should be under load. If throughput suffers, look for incast or an oversubscribed link."
	}
	return "congestion: " + strings.Join(parts, ", and "), advice
}
