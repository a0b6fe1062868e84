package finding

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/roce"
)

// Congestion is marks on a flow, notifications sent back to it, or a port that takes no part in congestion control.
const Congestion Kind = "congestion"

const (
	// manyMarks is more than a working receiver lets pass without a CNP.
	manyMarks = 100
	// costlyRate is the share of its usual rate below which congestion has cost a flow throughput.
	costlyRate = 0.7
)

type congestion struct {
	frames, marked, cnps, becns uint64
	infiniBand                  bool
	// spell is the time in which the rate fell from usual, which is 0 if it did not.
	spell conn.Spell
	usual float64
	// unanswered is set if the capture would hold the receiver's CNPs, and there are none.
	unanswered bool
	// until is the time of the last mark or notification, if there was room to note it.
	until time.Time

	// These are what it takes to ask whether the capture hid frames.
	sample, cnp roce.Builder
	life        conn.Span
	on          conn.Port
}

func congestionRule(o *conn.Observation) *Finding {
	f, d := o.Flow, o.Counts
	peer, paired := f.Peer()
	if d.ECN.CE == 0 && o.PeerCounts.CNPs == 0 && !f.Congested() {
		return nil
	}
	notes := f.Notes()
	c := &congestion{frames: d.Frames, marked: max(d.ECN.CE, notes.Congestion.FECNs), becns: notes.Congestion.BECNs,
		sample: f.Sample(false), cnp: f.Sample(true), life: conn.Span{From: f.WallTime(f.First().Time), To: f.WallTime(f.Last().Time)}, on: f.Port()}
	c.infiniBand, c.cnp.Opcode = c.sample.Version == roce.IB, roce.OpCNP
	frames := notes.Marked
	if paired {
		c.cnps, frames = o.PeerCounts.CNPs, slices.Concat(frames, peer.Notes().CNPs)
	}
	found := &Finding{Kind: Congestion, Severity: conn.Info, Count: c.marked + c.cnps + c.becns, Frames: frames, at: cmp.Or(notes.Congestion.First, f.First()), Evidence: c}
	if last := notes.Congestion.Last; last.Frame != 0 {
		c.until = time.Unix(0, f.WallTime(last.Time)).UTC()
	}
	if f.Sampled() == 0 && f.Missing() == 0 {
		c.unanswered = paired && f.Heard() && c.cnps+c.becns == 0 && c.marked >= manyMarks && d.Bytes > 0
		c.spell = f.LongestSpell()
		c.usual = rateLost(c.spell, c.life.To-c.life.From)
		c.spell.During.From, c.spell.During.To = f.WallTime(c.spell.During.From), f.WallTime(c.spell.During.To)
	}
	return found
}

// rateLost returns the rate beside a spell if the flow was much slower within it, and otherwise 0.
func rateLost(s conn.Spell, life int64) (usual float64) {
	const leastSignals, leastFrames = 8, 32
	length := s.During.To - s.During.From
	if s.Signals < leastSignals || length < int64(time.Millisecond) || length < min(int64(10*time.Millisecond), life/10) {
		return 0
	}
	fell := false
	for _, beside := range []conn.Pace{s.Before, s.After} {
		// A shorter time may be one burst of a flow that rests between bursts.
		if beside.Frames >= leastFrames && beside.To-beside.From >= 4*s.LongestLull {
			usual, fell = max(usual, beside.Busy().Rate()), fell || s.During.Rate() < costlyRate*beside.Rate()
		}
	}
	// It must have sent less in all, and more slowly while it had something to send.
	if !fell || s.During.Busy().Rate() >= costlyRate*usual {
		return 0
	}
	return usual
}

func (c *congestion) review(f *Finding, capture *capture) bool {
	if f.end = cmp.Or(c.until, f.end); c.usual > 0 || c.unanswered {
		c.confirm(f, capture)
	}
	return f.Count > 0
}

// confirm makes the finding a warning, unless frames that the capture lost or left out would explain it.
func (c *congestion) confirm(f *Finding, capture *capture) {
	connection, from := f.About.Connection()
	if capture.loss.During(c.life, c.on) || capture.loss.StoodBy(c.life, c.on) || capture.filters.thin(c.sample, connection.Ends[1-from].QPN) {
		c.usual, c.unanswered = 0, false
	}
	// CNPs have a traffic class of their own, which a filter may leave out: DSCP 48 by default.
	for _, c.cnp.TrafficClass = range []uint8{c.cnp.TrafficClass, 48 << 2} {
		c.unanswered = c.unanswered && !capture.filters.hide(&c.cnp, connection.Ends[from].QPN, true)
	}
	if c.usual > 0 {
		f.Time, f.end = time.Unix(0, c.spell.During.From).UTC(), time.Unix(0, c.spell.During.To).UTC()
	}
	if c.usual > 0 || c.unanswered {
		f.Severity = conn.Warning
	}
}

// loneCNPRule tells of CNPs for a flow that is not in the capture, or was not matched with them.
func loneCNPRule(o *conn.Observation) *Finding {
	f, d := o.Flow, o.Counts
	if _, paired := f.Peer(); paired || d.CNPs == 0 {
		return nil
	}
	_, hasLID := flow.Addr(f.Sample(false).Src).LID()
	return &Finding{Kind: Congestion, Severity: conn.Info, Count: d.CNPs, Frames: f.Notes().CNPs, at: cmp.Or(f.Notes().Congestion.FirstCNP, f.First()), opposite: true,
		Evidence: &congestion{cnps: d.CNPs, infiniBand: hasLID}}
}

func (c *congestion) Describe(f *Finding) (what, advice string) {
	var parts []string
	mark := "CE"
	if c.infiniBand {
		mark = "FECN"
	}
	if c.marked != 0 {
		parts = append(parts, fmt.Sprintf("%d of %s marked %s", c.marked, text.Count(c.frames, "frame"), mark))
	}
	if c.cnps != 0 {
		parts = append(parts, text.Count(c.cnps, "CNP")+" came back")
	}
	if c.becns != 0 {
		parts = append(parts, text.Count(c.becns, "answer")+" had BECN set")
	}
	if c.unanswered && c.infiniBand {
		parts = append(parts, "no BECN came back, so congestion control is off at the receiver")
	} else if c.unanswered {
		parts = append(parts, "no CNP came back, so DCQCN is off at the receiver")
	}
	what = "congestion"
	if c.usual > 0 {
		what += fmt.Sprintf(" cut the throughput from %s to %s for %s, from %s", text.BitRate(c.usual), text.BitRate(c.spell.During.Busy().Rate()),
			text.Elapsed(f.end.Sub(f.Time)), text.Span(f.Time, f.end))
	}
	return what + ": " + strings.Join(parts, ", and "), c.advice(f)
}

func (c *congestion) advice(f *Finding) string {
	where := "look for incast or an oversubscribed link, in the switches' ECN counters."
	if c.infiniBand {
		where = "look for incast or an oversubscribed link, in the switch ports' PortXmitWait."
	}
	switch {
	case c.unanswered && c.infiniBand:
		return "Nothing slows the sender: check the subnet manager's congestion control settings."
	case c.unanswered:
		return fmt.Sprintf("Nothing slows the sender before PFC or drops do: turn on the notification point at %s (roce_np on mlx5), and check that the CNPs' priority gets through.", f.Dst)
	case c.usual > 0:
		return "More is sent than the path carries: " + where
	case c.cnps+c.becns == 0:
		return "A switch on the path is congested, and the capture does not show whether the sender is told to slow down. If throughput suffers, " + where
	}
	return "The sender is being told to slow down, as it should be under load. If throughput suffers, " + where
}
