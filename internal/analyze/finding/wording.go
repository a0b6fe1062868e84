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
	l.Findings = append([]Finding{}, l.Findings...)
	for i := range l.Findings {
		l.weigh(&l.Findings[i])
	}
	l.sharePathMTU()
	l.sort()
	l.putTriggerFirst()
	l.addFailedQPs()
	l.putCauseFirst()
	for i := range l.Findings {
		l.Findings[i].word()
	}
	l.shareCorruptionAdvice()
	l.group(r)
	l.Notes = l.notes(r)
	switch lead := l.Lead(); {
	case lead != nil:
		l.Verdict = l.leadLine(lead) + l.Caveat(lead)
	case len(fired(l.Incident)) > 0 || len(l.Faults()) > 0 || l.recorderCaveat() != "":
		l.Verdict, _ = l.IncidentVerdict(r)
	default:
		l.Verdict = l.allClear(r)
	}
}

// Caveat returns what a verdict that leads with a finding must add: what could not be judged, or what there was no room for.
func (l *List) Caveat(lead *Finding) string {
	caveat := ""
	for _, kind := range []Kind{Limit, Unjudged} {
		if i := slices.IndexFunc(l.Findings, func(f Finding) bool { return f.Kind == kind }); i >= 0 && lead.Kind != kind {
			caveat += " " + l.Findings[i].Summary
		}
	}
	return caveat + l.recorderCaveat()
}

// String returns the finding as one line that starts with its severity.
func (f Finding) String() string {
	return strings.TrimSpace(fmt.Sprintf("%s: %s %s", f.Severity, f.Summary, f.Advice))
}

// citesFrames is evidence whose description names the frames itself, and ends the sentence.
type citesFrames interface{ CitesFrames() }

func (f *Finding) word() {
	f.Cause, f.Grounds, f.SlowRoutes = "", "", f.Slowdowns()
	if f.Summary, f.Advice = f.Evidence.Describe(f); f.why != nil {
		why, evidence, advice := f.why.explain(f)
		f.Cause, f.Grounds, f.Summary, f.Advice = f.why.cause(), evidence, why+": "+evidence+"; "+f.Summary, advice
	}
	if f.Kind == Link && f.Severity == conn.Error {
		f.Cause = LinkDown // Its summary says no less.
	}
	if f.end.After(f.Time) && f.end.Sub(f.Time) < forever {
		f.Until = f.end
	}
	if c, from := f.About.Connection(); c != nil {
		f.Summary = c.Path(from) + ": " + f.Summary
	}
	if _, ok := f.Evidence.(citesFrames); !ok {
		f.Summary += f.FrameText(f.Frames...) + "."
	}
	if advice := f.BothEnds.advice(f); advice != "" {
		f.Advice = advice
	} else if f.doubt.reason != noDoubt && f.why == nil {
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
