package conn

import (
	"time"

	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/roce"
)

const (
	// spellBreak is how long a flow must go without a mark or a notification for the next to begin another spell.
	spellBreak = int64(250 * time.Millisecond)
	// A rate limiter too leaves gaps with nothing outstanding, but short and even ones. A gap is the application's from
	// sureIdle on, and from leastIdle on if it is idleFactor times the spacing of the frames before it.
	leastIdle, sureIdle = int64(time.Millisecond), int64(10 * time.Millisecond)
	idleFactor          = 8
)

// Pace is how much a flow sent between two times.
type Pace struct {
	From, To        int64
	Frames, Payload uint64
	// Idle is the time in which it had nothing to send. That is known only from its first mark or notification on.
	Idle int64
}

// Rate returns bits a second.
func (p Pace) Rate() float64 { return float64(p.Payload) * 8e9 / float64(max(p.To-p.From, 1)) }

// Busy returns the pace with the idle time cut off its end.
func (p Pace) Busy() Pace {
	return Pace{From: p.From, To: p.To - p.Idle, Frames: p.Frames, Payload: p.Payload}
}

// reading is a flow's totals at a time.
type reading struct {
	at              flow.Moment
	frames, payload uint64
	idle            int64
}

func (r reading) since(earlier reading) Pace {
	return Pace{earlier.at.Time, r.at.Time, r.frames - earlier.frames, r.payload - earlier.payload, r.idle - earlier.idle}
}

// Spell is a time in which a flow was marked, or told to slow down, again and again.
type Spell struct {
	Start flow.Moment
	// Before and After reach to the neighbouring spells, or to the ends of the flow.
	Before, During, After Pace
	Signals               uint64
	// LongestLull is the longest time between two of the signals.
	LongestLull int64
}

// Congestion is what a flow's marks and notifications came to.
type Congestion struct {
	// FECNs and BECNs are InfiniBand's bits: on the flow's frames, and on the answers to it.
	FECNs, BECNs uint64
	// longest is the longest spell that is over, and open the one from began to last.
	longest, open Spell
	began, last   reading
	// First and Last are the flow's marks and notifications. FirstCNP is the first that it sent itself.
	First, Last, FirstCNP flow.Moment

	// idle sums the idle time. settled is set if nothing was outstanding after the connection's frame at active.
	idle, active int64
	settled      bool
	// sent is when the flow last sent new payload, and spacing how long after the time before.
	sent, spacing int64
}

// congestionOf returns nil unless the flow has had a mark or a notification.
func (a *Analyzer) congestionOf(id flow.ID) *Congestion {
	if s := a.seriesOf(id, nil); s != nil && s.notes != nil && s.notes.Congestion.open.Signals > 0 {
		return &s.notes.Congestion
	}
	return nil
}

// watchIdleness takes every frame but CNPs. Both directions count, as a READ's payload is outstanding for the other.
func (a *Analyzer) watchIdleness(step *flow.Step) {
	peer := a.tracker.Peer(step.Flow)
	awaits := func(f *flow.Flow) bool { return f != nil && f.Heard() && f.Outstanding() }
	for _, id := range [2]flow.ID{step.ID, a.tracker.ID(peer)} {
		c := a.congestionOf(id)
		if c == nil {
			continue
		}
		if gap := step.Time - c.active; c.settled && (gap >= sureIdle || gap >= max(leastIdle, idleFactor*c.spacing)) {
			c.idle += gap
			// A notification may have come during the gap.
			c.began.idle += max(c.began.at.Time-c.active, 0)
			c.last.idle += max(c.last.at.Time-c.active, 0)
		}
		if id == step.ID && step.Fresh && step.Size > 0 {
			c.sent, c.spacing = step.Time, step.Time-c.sent
		}
		c.active, c.settled = step.Time, !awaits(step.Flow) && !awaits(peer)
	}
}

func (a *Analyzer) readingOf(f *flow.Flow, at flow.Moment) reading {
	id := a.tracker.ID(f)
	r := reading{at: at, frames: uint64(a.counts[id].n[nFrames]), payload: uint64(a.counts[id].payload)}
	if c := a.congestionOf(id); c != nil {
		r.idle = c.idle
	}
	if wide := a.wide[id]; wide != nil {
		r.frames, r.payload = r.frames+wide.n[nFrames], r.payload+wide.payload
	}
	return r
}

func (a *Analyzer) noteCongestion(step *flow.Step, p *roce.Packet) {
	var flags roce.Flags
	if p.Version == roce.IB && step.Role != flow.CNP {
		flags = p.Flags()
	}
	if flags.FECN || p.CE() && step.Role != flow.CNP {
		if n := a.signal(step.Flow, step.Moment); flags.FECN {
			n.Congestion.FECNs++
			n.Marked.Add(step.Frame.Frame)
		}
	}
	if !flags.BECN && step.Role != flow.CNP {
		return
	}
	if step.Role == flow.CNP {
		if c := &a.notes(step.ID).Congestion; c.FirstCNP.Frame == 0 {
			c.FirstCNP = step.Moment
		}
	}
	if sender := a.tracker.Peer(step.Flow); sender != nil {
		if n := a.signal(sender, step.Moment); flags.BECN {
			n.Congestion.BECNs++
			n.Marked.Add(step.Frame.Frame)
		}
	}
}

func (a *Analyzer) signal(f *flow.Flow, at flow.Moment) *Notes {
	n, now := a.notes(a.tracker.ID(f)), a.readingOf(f, at)
	c := &n.Congestion
	if c.open.Signals == 0 {
		c.First, c.last.at, a.congested = at, a.tracker.First(f), true
	}
	if lull := at.Time - c.last.at.Time; c.open.Signals == 0 || lull > spellBreak {
		c.longest = c.ended(now)
		c.open, c.began = Spell{Start: at, Before: now.since(c.last)}, now
	} else {
		c.open.LongestLull = max(c.open.LongestLull, lull)
	}
	c.open.Signals++
	c.last, c.Last = now, at
	return n
}

// ended returns the longest spell, if the open one is the last before now.
func (c *Congestion) ended(now reading) Spell {
	s := c.open
	s.During, s.After = c.last.since(c.began), now.since(c.last)
	if s.Signals > 0 && s.During.To-s.During.From > c.longest.During.To-c.longest.During.From {
		return s
	}
	return c.longest
}

// LongestSpell returns the flow's longest, which has no Signals if there is none.
func (f Flow) LongestSpell() Spell {
	c := f.Notes().Congestion
	return c.ended(f.a.readingOf(f.Flow, f.Last()))
}

// Congested reports whether any mark or notification was noted for the flow.
func (f Flow) Congested() bool { return f.a.congestionOf(f.a.tracker.ID(f.Flow)) != nil }

// StoodBy reports whether a port's sniffer stood by within a span.
func (l *CaptureLoss) StoodBy(s Span, on Port) bool { return l.pauses.overlaps(s, on) }
