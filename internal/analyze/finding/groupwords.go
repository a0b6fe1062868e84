package finding

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/text"
)

// fewPeers is how many hosts a group's sentence names.
const fewPeers = 3

// befell says what happened to the QPs of a group.
var befell = map[Kind]string{
	Loss:            "lost frames or sent them again",
	Stall:           "stalled",
	MTU:             "stalled on frames too large for the path",
	RNR:             "found the receiver not ready",
	RemoteAccess:    "got a remote access error",
	InvalidRequest:  "had a request refused as invalid",
	RemoteOperation: "got a remote operational error",
	CMReject:        "had the connection refused",
	CMTimeout:       "could not connect",
	QPError:         "entered the error state",
	BadICRC:         "had frames with a bad ICRC",
	DSCPMismatch:    "had another DSCP than the way back",
	Congestion:      "met congestion",
	CaptureGap:      "had frames that the capture lacks",
	Retry:           "needlessly sent frames again",
	"nvme-error":    "had NVMe commands that failed",
}

// causeClauses lead a group whose findings each put the cause in other words.
var causeClauses = map[Cause]string{
	PSNMismatch:  "the two ends disagree about the PSN",
	PathMTU:      "the two ends have different path MTUs",
	RoCEVersion:  "the two ends use different RoCE versions",
	PKey:         "the two ends use different P_Keys",
	GIDMismatch:  "the frames come from another address than the receiving QPs expect",
	ICRC:         "the frames arrive corrupt",
	OnePath:      "only some paths or QPs fail",
	PeerNotReady: "the receiving QPs are not ready to receive",
	PeerGone:     "the receiving QPs are gone",
	LinkDown:     "a link was down",
	Paused:       "the priority was paused",
	NoReceive:    "no receive was posted",
	Paging:       "the receiver's memory was not paged in",
	Reordering:   "the path reorders frames",
	ShortTimeout: "the ACK time-out is shorter than the round trip",
}

// leadLine is the verdict's line for the finding that leads it.
func (l *List) leadLine(lead *Finding) string {
	if lead.Group == 0 {
		return lead.String() + lead.seenAt()
	}
	g := &l.Groups[lead.Group-1]
	return strings.TrimSpace(fmt.Sprintf("%s: %s %s", g.Severity, g.Summary, g.Advice))
}

// WeighingText names the cause, or those that are ruled out for every listed finding. The advice has those that are open. It may be empty.
func (g *Group) WeighingText() string {
	if g.Cause != "" {
		return fmt.Sprintf("Cause: %s.", g.Cause)
	} else if len(g.Members) == 0 {
		return ""
	}
	var names []string
	for _, cause := range g.Members[0].RuledOut {
		if !slices.ContainsFunc(g.Members, func(f *Finding) bool { return !slices.Contains(f.RuledOut, cause) }) {
			names = append(names, string(cause))
		}
	}
	if names == nil {
		return ""
	}
	return "Ruled out: " + strings.Join(names, ", ") + "."
}

// TimedSummary is Summary with the time.
func (f *Finding) TimedSummary() string { return f.Summary + f.seenAt() }

// seenAt is a sentence with the finding's time, after a space. It is empty if the summary gives a time itself.
func (f *Finding) seenAt() string {
	switch {
	case f.Time.IsZero() || text.HasClock(f.Summary):
		return ""
	case f.Side != "":
		return fmt.Sprintf(" Seen at %s by the peer's clock.", text.Clock(f.Time))
	}
	return fmt.Sprintf(" Seen at %s.", text.Clock(f.Time))
}

func (g *Group) word() {
	why, shared := g.why()
	switch {
	case len(g.Loss) > 0:
		g.Summary = g.lossText()
	case g.pauses != nil:
		g.Summary = g.pauseText()
	case g.Kind == Latency:
		g.Summary = g.latencyText()
	default:
		g.Summary = g.eventText()
	}
	if why != "" {
		g.Summary = why + ": " + g.Summary
	}
	if len(g.Members) == 0 {
		return
	}
	shown := g.Members[0]
	if g.Total > 0 { // One long storm must not hide behind the short pauses before it.
		shown = slices.MaxFunc(g.Members, func(x, y *Finding) int { return cmp.Compare(x.end.Sub(x.Time), y.end.Sub(y.Time)) })
	}
	example := shown.Summary
	if shared {
		example = strings.Replace(example, why+": ", "", 1)
	}
	g.example = "For example, " + example
	g.Summary, g.Advice = g.Summary+" "+g.example, shown.Advice
}

// Headline is Summary without Example.
func (g *Group) Headline() string { return strings.TrimSpace(strings.TrimSuffix(g.Summary, g.example)) }

// Example is the sentence about one of the findings, or "".
func (g *Group) Example() string { return g.example }

// why returns the cause as a clause, and whether that is the one that each of the findings has.
func (g *Group) why() (why string, shared bool) {
	if g.Cause == "" {
		return "", false
	}
	for i, f := range g.Members {
		own, _, _ := f.why.explain(f)
		if shared = i == 0 || own == why; !shared {
			break
		}
		why = own
	}
	if !shared && g.pauses != nil {
		why = "PFC paused " + priorityName(g.pauses.Priority) + onPort(g.pauses.Port)
	} else if !shared {
		why = cmp.Or(causeClauses[g.Cause], string(g.Cause))
	}
	return why, shared
}

// eventText reads "100 QPs from A to B stalled within 0.5 s (04:39:38.120 to 04:39:38.650 UTC)."
func (g *Group) eventText() string {
	what := cmp.Or(befell[g.Kind], "had trouble of the kind "+string(g.Kind))
	if g.needless {
		what = befell[Retry]
	}
	qps, route := g.atLeast()+text.Count(g.QPs, "QP"), g.between(g.Src, g.Dst)
	if g.Count <= g.QPs {
		return fmt.Sprintf("%s %s %s within %s.%s", qps, route, what, g.span(), g.peersText())
	}
	if qps = "one of " + qps; g.QPs == 1 && !g.Incomplete {
		qps = "the same QP"
	}
	return fmt.Sprintf("on %s%d occasions within %s, %s %s %s.%s", g.atLeast(), g.Count, g.span(), qps, route, what, g.peersText())
}

// pauseText reads "00:00:5e:00:53:03 paused it 30 times within 29.1 s (...), for 4.5 s in all."
func (g *Group) pauseText() string {
	if g.pauses.Counter != "" {
		return fmt.Sprintf("by the counter %s it was paused %s.", text.Line(g.pauses.Counter), g.repeats())
	}
	return fmt.Sprintf("%s paused it %s.", g.pauses.Sender, g.repeats())
}

// latencyText reads "latency from A to B was high 19 times within 73.5 s (...), for 28.5 s in all."
func (g *Group) latencyText() string {
	s := fmt.Sprintf("latency %s was high %s.", g.between(g.Src, g.Dst), g.repeats())
	if slices.ContainsFunc(g.Members, func(f *Finding) bool { return len(f.Slowdowns()) > 1 }) {
		s += " Other routes slowed with it."
	}
	return s + g.peersText()
}

func (g *Group) repeats() string {
	return fmt.Sprintf("%s%d times within %s, for %s in all", g.atLeast(), g.Count, g.span(), text.Elapsed(g.Total))
}

// lossText reads "2.0% of frames from A to B were lost for 33.0 s (...): 134 losses on 2 QPs."
func (g *Group) lossText() string {
	worse := &g.Loss[0]
	were := "were lost"
	if 2*worse.Unsure > worse.Lost {
		were = "were lost, or their answers were,"
	} else if g.late {
		were = "were lost or late"
	}
	var s string
	if route := g.between(worse.Src, worse.Dst); worse.Rate > 0 && !worse.WholeCapture {
		s = fmt.Sprintf("%s of frames %s %s for %s", worse.percent(), route, were, g.span())
	} else {
		if worse.Lost == 1 {
			were = strings.ReplaceAll(strings.Replace(were, "their answers", "its answer", 1), "were", "was")
		}
		if s = fmt.Sprintf("%s %s %s within %s", worse.frames(), route, were, g.span()); worse.Rate > 0 {
			s += fmt.Sprintf(", which is %s of the capture's frames that way", text.Percent(worse.Rate))
		}
	}
	if len(g.Loss) > 1 {
		back := g.Loss[1].frames()
		if g.Loss[1].Rate > 0 && !g.Loss[1].WholeCapture {
			back = g.Loss[1].percent()
		}
		if s += ", and " + back + " on the way back"; 2*g.Loss[1].Unsure > g.Loss[1].Lost {
			s += ", or their answers"
		}
	}
	s += fmt.Sprintf(": %s%d losses on %s.", g.atLeast(), g.Count, text.Count(g.QPs, "QP"))
	if 10*worse.Unsure > worse.Lost && 2*worse.Unsure <= worse.Lost {
		s += fmt.Sprintf(" The other direction may have lost %d of them instead.", worse.Unsure)
	}
	if g.overtaken {
		s += " Some may only have been overtaken."
	}
	return s + g.peersText()
}

func (r *LossRate) percent() string { return atLeast(r.AtLeast) + text.Percent(r.Rate) }

func (r *LossRate) frames() string { return atLeast(r.AtLeast) + text.Count(r.Lost, "frame") }

func (g *Group) atLeast() string { return atLeast(g.Incomplete) }

func atLeast(more bool) string {
	if more {
		return "at least "
	}
	return ""
}

func (g *Group) span() string {
	return fmt.Sprintf("%s (%s)", text.Elapsed(g.End.Sub(g.Time)), text.Span(g.Time, g.End))
}

func (g *Group) between(src, dst flow.Addr) string {
	name := func(a flow.Addr) string {
		if a == (flow.Addr{}) {
			return text.Count(g.PeerCount, "host")
		}
		return a.String()
	}
	if g.BothWays && len(g.Loss) == 0 {
		return "between " + name(src) + " and " + name(dst)
	}
	return "from " + name(src) + " to " + name(dst)
}

// peersText names the hosts that are hit most, with their findings.
func (g *Group) peersText() string {
	if len(g.Peers) == 0 {
		return ""
	}
	var names []string
	for _, p := range g.Peers[:min(len(g.Peers), fewPeers)] {
		names = append(names, fmt.Sprintf("%d with %s", p.Count, p.Address))
	}
	if more := g.PeerCount - len(names); more > 0 {
		names = append(names, "the rest with "+text.Count(more, "more host"))
	}
	return " By host: " + strings.Join(names, ", ") + "."
}
