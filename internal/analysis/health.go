package analysis

import (
	"fmt"
	"slices"
	"strings"
)

// reportGaps tells of the PSNs that the capture lacks.
func (a *Analyzer) reportGaps(f *flow) {
	limit := f.next
	if f.heard {
		limit = f.acked
	}
	missing := f.holes.below(limit) + f.responses.holes.below(f.responses.next)
	if f.started && f.heard {
		missing += uint64(max(0, f.acked-f.next-f.slack))
	}
	if missing == 0 {
		return
	}
	d := draft{flow: f, at: f.last, Finding: Finding{Kind: KindCaptureGap, Severity: Info, Count: missing,
		Frames:  f.noted().afterHoles.numbers,
		Summary: fmt.Sprintf("the capture lacks %s that nobody asked for again", plural(missing, "PSN")),
		Advice:  "The capture, its filter or a mirror port left them out: the network is not blamed."}}
	d.sample = new(f.sample)
	d.sample.Opcode = f.first.opcode.Transport()
	if len(f.holes.open) != 0 && f.holes.forgotten == 0 {
		d.PSN = new(wire(f.holes.open[0].from))
	}
	if !f.conn.reliable && len(f.lost) != 0 {
		d.Kind, d.Severity, d.holes = KindLoss, Warning, f.lost
		d.Summary = plural(missing, "PSN") + " never came"
		d.Advice = "UC sends nothing again, so their messages are gone: check the drop counters along the path, and those of any mirror port."
		if len(f.lost) == maxHoles {
			d.holes[maxHoles-1].to = f.last.time - a.skew
		}
	}
	a.draft(d)
}

func (a *Analyzer) reportCorruption(f *flow) {
	s := &f.stats
	if s.BadICRC == 0 {
		return
	}
	d := draft{flow: f, at: f.last, Finding: Finding{Kind: KindBadICRC, Severity: Warning, Count: s.BadICRC,
		Frames: f.notes.corrupt.numbers, PSN: f.notes.corruptPSN, Advice: corruptionAdvice,
		Summary: fmt.Sprintf("bad ICRC in %d of %s", s.BadICRC, plural(s.Frames, "frame"))}}
	accepted := f.acked > f.floor && f.heard || f.conn.Paired != "" && f.peer().acked > f.peer().floor
	if s.BadICRC == s.Frames && s.Frames > 1 && accepted && s.Retransmissions == 0 {
		d.Severity = Info
		d.Advice = "Yet the conversation went on, so the frames were changed after the fact, as by anonymizing the capture."
	}
	a.draft(d)
}

func (a *Analyzer) reportCongestion(c *conn) {
	for _, f := range c.flows {
		if f != nil && f.stats.CNPs != 0 {
			f.peer()
		}
	}
	for i, f := range c.flows {
		if f == nil {
			continue
		}
		var parts []string
		var frames []uint64
		marked, cnps := f.ecn[3], uint64(0)
		if marked != 0 {
			parts, frames = append(parts, fmt.Sprintf("%d of %s marked CE", marked, plural(f.stats.Frames, "frame"))), f.notes.marked.numbers
		}
		advice := "A switch on the path is congested, and no CNP was seen: check that congestion control is on at the receiver."
		if other := c.flows[1-i]; other != nil && other.stats.CNPs != 0 {
			cnps = other.stats.CNPs
			parts, frames = append(parts, plural(cnps, "CNP")+" came back"), slices.Concat(frames, other.notes.cnps.numbers)
			advice = "The sender is being told to slow down, as it should be under load. If throughput suffers, look for incast or an oversubscribed link."
		}
		if parts != nil {
			a.draft(draft{flow: f, at: c.first, Finding: Finding{Kind: KindCongestion, Severity: Info, Count: marked + cnps,
				Frames: frames, Summary: "congestion: " + strings.Join(parts, ", and "), Advice: advice}})
		}
	}
}

func (a *Analyzer) reportClasses(c *conn) {
	x, y := c.flows[0], c.flows[1]
	if y == nil || x.dscps == 0 || y.dscps == 0 || x.dscps&y.dscps != 0 {
		return
	}
	text := func(set uint64) string { return strings.Trim(fmt.Sprint(dscpList(set)), "[]") }
	a.draft(draft{flow: x, at: c.first, Finding: Finding{Kind: KindDSCPMismatch, Severity: Warning, Frames: []uint64{x.born, y.born},
		Summary: fmt.Sprintf("DSCP is %s this way and %s on the way back", text(x.dscps), text(y.dscps)),
		Advice:  "One direction may miss the lossless queue: set the same traffic class at both ends, and check that no switch rewrites it."}})
}
