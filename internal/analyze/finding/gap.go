package finding

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// CaptureGap is frames that the capture lacks, and that the network is not blamed for.
const CaptureGap Kind = "capture-gap"

// missing is PSNs that were never seen.
type missing struct {
	// sample is a frame of the flow, to try the filter on.
	sample roce.Builder
	// holes are when an unreliable flow's frames went missing. They were lost if the capture lost none then.
	holes []conn.Span
	on    conn.Port
}

func missingRule(o *conn.Observation) *Finding {
	f := o.Flow
	count := f.Missing()
	if count == 0 || f.Sampled() != 0 {
		return nil
	}
	notes := f.Notes()
	m := &missing{f.Sample(false), notes.Holes, f.Port()}
	m.sample.Opcode, _ = f.Transport()
	if !f.Reliable() && m.holes == nil {
		m.holes = []conn.Span{{From: f.WallTime(f.First().Time), To: f.WallTime(f.Last().Time)}}
	}
	return &Finding{Kind: CaptureGap, Severity: conn.Info, Count: count, PSN: notes.MissingPSN, Frames: notes.AfterHoles, at: f.Last(), Evidence: m}
}

func (m *missing) review(f *Finding, c *capture) bool {
	lostThen := func(hole conn.Span) bool { return c.loss.During(hole, m.on) }
	if m.holes != nil && c.loss.Placed && !c.filters.selective() && !slices.ContainsFunc(m.holes, lostThen) {
		f.Kind, f.Severity = Loss, conn.Warning
	}
	if !c.filters.selective() {
		return true
	}
	connection, from := f.About.Connection()
	return !c.filters.thin(m.sample, connection.Ends[1-from].QPN)
}

func (m *missing) Describe(f *Finding) (what, advice string) {
	psns := text.Count(f.Count, "PSN")
	switch {
	case f.Kind == Loss:
		return psns + " never came", "UC sends nothing again, so their messages are gone: check the drop counters along the path, and those of any mirror port."
	case m.holes != nil:
		return psns + " never came", "Nothing answers on this transport, so the network and the capture are equally likely to have lost them."
	default:
		return "the capture lacks " + psns + " that nobody asked for again", "The capture, its filter or a mirror port left them out: the network is not blamed."
	}
}

// sample is a capture that holds one frame in so many. It stands for the holes of all its flows.
type sample struct {
	oneIn uint64
	// first is a connection to try the filter on.
	first *conn.Connection
}

func sampleRule(o *conn.Observation) *Finding {
	r := o.Result
	if r.Sampled == 0 || o.Loss.Dropped > 0 {
		return nil
	}
	return &Finding{Kind: CaptureGap, Severity: conn.Info, Evidence: sample{r.Sampled, r.Connections[0]}}
}

func (s sample) review(_ *Finding, c *capture) bool {
	key := s.first.Key(0)
	return !c.filters.thin(flow.Headers{PKey: 0xffff}.Builder(key.Route), &key.QPN)
}

func (s sample) Describe(*Finding) (what, advice string) {
	return s.String(), "The network is not blamed for the rest, and a loss would not show: mirror every frame, cut to its headers."
}

func (s sample) String() string {
	// A few hundred samples give the rate to two digits at best.
	n, scale := s.oneIn, uint64(1)
	for ; n >= 100; scale *= 10 {
		n = (n + 5) / 10
	}
	return fmt.Sprintf("The capture is a sample of about 1 frame in %d", n*scale)
}

// captureLoss is the loss that the file records.
type captureLoss struct{ conn.CaptureLoss }

func captureLossRule(o *conn.Observation) *Finding {
	l := o.Loss
	if l.Dropped+l.Gaps == 0 {
		return nil
	}
	return &Finding{Kind: CaptureGap, Severity: conn.Info, Count: l.Dropped, Frames: l.Frames, Evidence: &captureLoss{*l}}
}

func (l *captureLoss) Describe(*Finding) (what, advice string) {
	var parts []string
	if l.Dropped > 0 {
		parts = append(parts, "dropped "+text.Count(l.Dropped, "frame"))
	}
	if l.Gaps > 0 {
		parts = append(parts, fmt.Sprintf("has %s in time (%s)", text.Count(l.Gaps, "gap"), text.Quote(l.Reason)))
	}
	remedy := "use a larger buffer, a narrower filter or headers only."
	if l.Dropped == 0 && l.Pauses >= l.Gaps {
		remedy = "use arm: always, which costs more than the sniffer's budget."
	} else if l.Dropped == 0 && l.Reason == packet.NoSourceReason {
		remedy = "use another source, or a switch's mirror port."
	}
	return "The capture " + strings.Join(parts, " and "), "The network is not blamed for these. For a whole capture " + remedy
}
