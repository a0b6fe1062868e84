package finding

import (
	"fmt"
	"slices"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/text"
)

func (l *List) allClear(r *conn.Result) string {
	if r.RoCEFrames == 0 {
		return noRoCE(r)
	}
	judged := r.RoCEFrames - r.Unjudged.Count()
	verdict := fmt.Sprintf("ok: no sign of a fault in %s of %s.", text.Count(r.RoCEFrames, r.Protocol()+" frame"), text.Count(r.ConnectionCount(), "connection"))
	if judged == 0 {
		return fmt.Sprintf("info: %s.", unjudged{r.Unjudged})
	} else if judged < r.RoCEFrames {
		verdict = fmt.Sprintf("info: no sign of a fault in %s, but %s.", text.Count(judged, r.Protocol()+" frame"), unjudged{r.Unjudged})
	}
	return verdict + l.blindSpots(r)
}

// blindSpots returns what a verdict that finds nothing must add, each sentence after a space.
func (l *List) blindSpots(r *conn.Result) (verdict string) {
	if i := slices.IndexFunc(l.Findings, func(f Finding) bool { _, ok := f.Evidence.(sample); return ok }); i >= 0 {
		verdict += " " + l.Findings[i].Summary
	} else if slices.ContainsFunc(l.Findings, func(f Finding) bool { return f.Kind == CaptureGap }) {
		verdict += " The capture itself lacks frames."
	}
	if r.DCFrames > 0 {
		verdict += fmt.Sprintf(" Only a stall would show in its %s.", text.Count(r.DCFrames, "DC frame"))
	}
	if n := r.Cuts.Answers + r.Cuts.Messages; n > 0 {
		verdict += fmt.Sprintf(" But a fault may hide in %s cut short: %s", text.Count(n, "frame"), snapAdvice(r.Cuts.Longest))
	}
	return verdict
}

func (l *List) notes(r *conn.Result) (notes []string) {
	note := func(n uint64, format, noun string) {
		if n > 0 {
			notes = append(notes, fmt.Sprintf(format, text.Count(n, noun)))
		}
	}
	if !r.CaptureDropped.Known && r.RoCEFrames > 0 {
		notes = append(notes, "The file does not say whether the capture lost frames, so only a NAK or a repeated PSN counts as loss.")
	}
	for _, f := range l.filters[:min(len(l.filters), 8)] {
		if f.foreign {
			notes = append(notes, "Another program filtered the capture by "+text.Quote(f.text)+", which is taken to keep whole connections.")
		} else if f.text != "" {
			notes = append(notes, "The capture was filtered by "+text.Quote(f.text)+".")
		}
	}
	var omitted uint64
	l.OmittedFindings = map[Kind]uint64{}
	for c, n := range l.omitted {
		omitted, l.OmittedFindings[c.kind] = omitted+n, l.OmittedFindings[c.kind]+n
	}
	note(r.OneWay, "Only one direction of %s was found.", "reliable connection")
	note(r.Copies, "Left out as copies made by a mirror, a merge or a second point of capture: %s.", "frame")
	if r.Copies > 0 {
		notes = append(notes, "If this merges the captures of two ends, give one as --peer instead, to learn which direction lost frames.")
	}
	note(r.Cuts.Answers, "Cut too short to tell an ACK from a NAK: %s; "+snapAdvice(r.Cuts.Longest), "answer")
	note(r.Cuts.Messages, "Cut short, which hides refusals and NVMe-oF: %s; "+snapAdvice(r.Cuts.Longest), "CM message")
	note(r.Jumps, "The clock jumped back %s; intervals leave the jumps out.", "time")
	note(omitted, "Counted but not listed: %s.", "more finding")
	note(r.OmittedConnections, "Followed but not listed: %s.", "more connection")
	note(r.Untimed, "Latency is measured on the first connections and the busy ones, which leaves out %s.", "connection")
	return append(notes, latencyNotes(r)...)
}
