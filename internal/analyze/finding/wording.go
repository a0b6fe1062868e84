package finding

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/text"
)

// Word puts the findings in order, and makes every sentence: their summaries and advice, the notes and the verdict.
func (l *List) Word(r *conn.Result) {
	l.sort()
	l.Findings = append([]Finding{}, l.Findings...)
	l.putTriggerFirst()
	l.addFailedQPs()
	for i := range l.Findings {
		l.Findings[i].word()
	}
	l.Notes = l.notes(r)
	switch lead := l.Lead(); {
	case lead != nil:
		l.Verdict = lead.String() + l.Caveat(lead)
	case len(fired(l.Incident)) > 0 || l.recorderCaveat() != "":
		l.Verdict, _ = l.IncidentVerdict(r)
	default:
		l.Verdict = l.allClear(r)
	}
}

// Caveat returns what a verdict that leads with a finding must add: what the analysis or the recorder had no room for.
func (l *List) Caveat(lead *Finding) string {
	if i := slices.IndexFunc(l.Findings, func(f Finding) bool { return f.Kind == Limit }); i >= 0 && lead.Kind != Limit {
		return " " + l.Findings[i].Summary + l.recorderCaveat()
	}
	return l.recorderCaveat()
}

// String returns the finding as one line that starts with its severity.
func (f Finding) String() string {
	return strings.TrimSpace(fmt.Sprintf("%s: %s %s", f.Severity, f.Summary, f.Advice))
}

// citesFrames is evidence whose description names the frames itself, and ends the sentence.
type citesFrames interface{ CitesFrames() }

func (f *Finding) word() {
	f.Summary, f.Advice = f.Evidence.Describe(f)
	if c, from := f.About.Connection(); c != nil {
		f.Summary = c.Path(from) + ": " + f.Summary
	}
	if _, ok := f.Evidence.(citesFrames); !ok {
		f.Summary += f.FrameText(f.Frames...) + "."
	}
	if advice := f.BothEnds.advice(f); advice != "" {
		f.Advice = advice
	} else if f.doubt.reason != noDoubt {
		f.Advice = f.doubt.advice()
	}
	if f.Frames == nil {
		f.Frames = []uint64{}
	}
}

// FrameText returns " (frames 3, 11-17)", with the middle of a long list left out.
func (f *Finding) FrameText(frames ...uint64) string {
	if len(frames) == 0 {
		return ""
	}
	var runs []string
	for i := 0; i < len(frames); i++ {
		start := i
		for i+1 < len(frames) && frames[i+1] == frames[i]+1 {
			i++
		}
		run := strconv.FormatUint(frames[start], 10)
		if i > start {
			run += "-" + strconv.FormatUint(frames[i], 10)
		}
		runs = append(runs, run)
	}
	if len(runs) > 5 {
		runs = append(runs[:3], "...", runs[len(runs)-1])
	}
	noun, where := "frames", ""
	if len(frames) == 1 {
		noun = "frame"
	}
	if f.Side != "" {
		where = " of the peer's capture"
	}
	return fmt.Sprintf(" (%s %s%s)", noun, strings.Join(runs, ", "), where)
}

func timesIn(n uint64, elapsed int64) string {
	if n == 1 {
		return "once"
	}
	return fmt.Sprintf("%d times in %s", n, text.Elapsed(time.Duration(elapsed)))
}

func snapAdvice(length uint32) string {
	return fmt.Sprintf("capture with a snap length of at least %d.", length)
}

func (l *List) allClear(r *conn.Result) string {
	if r.RoCEFrames == 0 {
		return fmt.Sprintf("ok: nothing to analyze: no RoCE among %s.", text.Count(r.Frames, "frame"))
	}
	verdict := fmt.Sprintf("ok: no sign of a fault in %s of %s.", text.Count(r.RoCEFrames, "RoCE frame"), text.Count(r.ConnectionCount(), "connection"))
	if slices.ContainsFunc(l.Findings, func(f Finding) bool { return f.Kind == CaptureGap }) {
		verdict += " The capture itself lacks frames."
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
	return notes
}
