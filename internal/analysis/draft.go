package analysis

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rocecap/rocecap/roce"
)

// maxFindings is how many findings of one kind and severity are listed.
const maxFindings = 1000

// draft is a finding that awaits the end of the capture, where owners, gaps and filters are known.
// Its summary lacks the connection before it and the frames after it.
type draft struct {
	Finding
	// A draft is about flow, or else about the end from of conn.
	flow *flow
	conn *conn
	from int
	at   moment
	// awaited is the answer whose absence the finding rests on, and answerDue when it would have come.
	awaited   *roce.Builder
	answerDue *stretch
	// answersCut is set if answers came then, but too little of them was captured.
	answersCut bool
	// sample is a frame of a flow that lacks PSNs, to try the filter on.
	sample *roce.Builder
	// unproven is the summary that is left if the capture could not have shown that answer.
	unproven string
	// holes are when frames went missing, in a finding that stands only if the capture lost none then.
	holes []stretch
}

type draftClass struct {
	kind     Kind
	severity Severity
}

// hasRoom reports whether one more such finding can be listed, and counts it as omitted if not.
func (a *Analyzer) hasRoom(c *conn, kind Kind, severity Severity) bool {
	if a.drafted[draftClass{kind, severity}] < maxFindings {
		return true
	}
	if a.result.OmittedFindings == nil {
		a.result.OmittedFindings = map[Kind]uint64{}
	}
	a.result.OmittedFindings[kind]++
	a.result.omitted[severity.rank()]++
	c.worsen(severity)
	return false
}

func (c *Connection) worsen(s Severity) {
	if s.Worse(c.Severity) {
		c.Severity = s
	}
}

func (a *Analyzer) draft(d draft) {
	c, _ := d.subject()
	if !a.hasRoom(c, d.Kind, d.Severity) {
		return
	}
	c.drafted = true
	a.drafted[draftClass{d.Kind, d.Severity}]++
	d.Frames = slices.Compact(slices.Sorted(slices.Values(d.Frames)))
	d.Time = time.Unix(0, d.at.time-a.skew).UTC()
	a.drafts = append(a.drafts, new(d))
}

func (d *draft) subject() (*conn, int) {
	f := d.flow
	if f == nil {
		return d.conn, d.from
	}
	if f.successor != nil {
		f = f.successor
	}
	return f.conn, f.end
}

// finding completes a draft. It reports false if nothing is left of it.
func (a *Analyzer) finding(d *draft, filters captureFilters) (Finding, bool) {
	c, from := d.subject()
	a.qps.name(c)
	f := d.Finding
	doubt := ""
	switch {
	case d.sample != nil && filters.thin(*d.sample, c.Ends[1-from].QPN):
		return f, false
	case d.answersCut:
		doubt = "Answers came, but were cut too short to tell ACKs from NAKs, so the outcome is unknown: " + a.cuts.remedy()
	case d.awaited != nil && filters.hide(d.awaited, c.Ends[from].QPN, d.flow == nil || d.flow.heard):
		doubt = "The capture's filter leaves out " + answerName(d.awaited.Opcode) + " to this QP, so the outcome is unknown: use a filter that keeps them."
	case d.answerDue != nil && a.losses.declaredIn(*d.answerDue):
		doubt = "The capture lost frames just when the answer was due, so the outcome is unknown: capture with a larger buffer or a narrower filter."
	case d.holes != nil && (!a.losses.placed || filters.selective() || slices.ContainsFunc(d.holes, a.losses.declaredIn)):
		f.Kind, f.Severity, f.Advice = KindCaptureGap, Info, "Nothing answers on this transport, so the network and the capture are equally likely to have lost them."
	}
	if doubt != "" {
		if d.unproven == "" {
			return f, false
		}
		if f.Kind != KindRNR {
			f.Kind = KindLoss
		}
		f.Severity, f.Summary, f.Advice = Warning, d.unproven, doubt
	}
	about := c.About(from)
	f.Src, f.Dst, f.QPN, f.Owner, f.Connection = about.Src, about.Dst, about.QPN, about.Owner, about.Connection
	f.Summary = c.Path(from) + ": " + f.Summary + frameText(f.Frames) + "."
	c.worsen(f.Severity)
	return f, true
}

func answerName(op roce.Opcode) string {
	switch op.Operation() {
	case roce.OpAck, roce.OpAtomicAck:
		return "ACKs"
	case roce.OpReadResponseOnly:
		return "READ responses"
	default:
		return "CM replies"
	}
}

// frameText returns " (frames 3, 11-17)", with the middle of a long list left out.
func frameText(frames []uint64) string {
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
	if len(frames) == 1 {
		return " (frame " + runs[0] + ")"
	}
	return " (frames " + strings.Join(runs, ", ") + ")"
}

func timesIn(n uint64, elapsed int64) string {
	if n == 1 {
		return "once"
	}
	return fmt.Sprintf("%d times in %s", n, duration(elapsed))
}

func duration(ns int64) string {
	t := float64(max(ns, 0))
	switch {
	case t >= 1e8:
		return fmt.Sprintf("%.1f s", t/1e9)
	case t >= 1e5:
		return fmt.Sprintf("%.1f ms", t/1e6)
	default:
		return fmt.Sprintf("%.0f us", t/1e3)
	}
}
