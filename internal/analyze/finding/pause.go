package finding

import (
	"fmt"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/text"
)

// PFC is a priority that was paused for long, or whose flow control does not work.
const PFC Kind = "pfc"

const (
	// longPause is where switches' PFC watchdogs begin to act. Less is flow control at work.
	longPause = 100 * time.Millisecond
	// stormShare is the share of the time from which a priority has all but stopped.
	stormShare = 0.9
)

// pause is a stretch of one source's pauses, as the cause of a finding.
type pause struct {
	source *conn.PauseSource
	conn.Stretch
	// of is the priority of the flow that it explains. It is not Known for the pause's own finding.
	of conn.Priority
	// noECN is the evidence that ECN did not slow the senders first, or "".
	noECN string
	// flowed is set if requests of the priority completed throughout, so that it did not stop.
	flowed bool
}

func pauseRule(r *conn.Result) (findings []*Finding) {
	byReach := map[conn.Reach]*held{}
	for _, source := range r.Pauses.Sources {
		for _, stretch := range source.Stretches {
			if p := (&pause{source: source, Stretch: stretch}); stretch.Paused >= longPause && !p.shownByFrames(r) {
				if byReach[source.Reach()] == nil {
					byReach[source.Reach()] = heldBy(r, source)
				}
				findings = append(findings, p.finding(r, byReach[source.Reach()]))
			}
		}
	}
	for _, port := range r.Pauses.Ports {
		findings = slices.Concat(findings, watchdogFindings(port, findings), discardFindings(r, port), idleDCQCNFindings(port))
	}
	return append(findings, unpausedLossFindings(r)...)
}

// shownByFrames reports whether a counter's stretch is one that pause frames tell of too, and with its sender.
func (p *pause) shownByFrames(r *conn.Result) bool {
	return p.source.Counters != nil && slices.ContainsFunc(r.Pauses.Sources, func(s *conn.PauseSource) bool {
		return s.Counters == nil && s.SharesLink(p.source) && s.Priority == p.source.Priority && (s.Side == p.source.Side || s.Side == conn.Observed) &&
			slices.ContainsFunc(s.During(p.Span()), func(o conn.Stretch) bool { return o.Paused >= max(p.Paused/2, longPause) })
	})
}

func (p *pause) finding(r *conn.Result, connections *held) *Finding {
	effect, ecn := connections.effectOf(p)
	effect.hasFrames = r.RoCEFrames > 0 && r.Start.Before(p.To) && r.End.After(p.From.Add(-time.Second))
	// On a mirror the answers may be another link's, so a request that hung outweighs them.
	p.flowed = effect.affected > 0 && effect.hung == 0 && r.Pauses.AnsweredThroughout(p.source, p.Span())
	p.noECN = p.ecnEvidence(ecn)
	f := &Finding{Kind: PFC, Severity: conn.Warning, Count: max(p.Frames, 1), Time: p.From, end: p.To, Evidence: effect, why: p}
	f.Frames = slices.DeleteFunc([]uint64{effect.first.frame, p.FirstFrame, p.LastFrame}, func(frame uint64) bool { return frame == 0 })
	return f
}

// ecnEvidence needs traffic that went on: a priority that has stopped carries nothing to mark.
func (p *pause) ecnEvidence(frames conn.ECN) string {
	const enoughFrames = 32
	switch {
	case p.isStorm(), p.source.Counters != nil && p.To.Sub(p.From) < 3*time.Second: // Two readings may hide a short storm.
	case frames.NotECT >= enoughFrames && frames.ECT0 == 0:
		return "none of its RoCE frames is ECN-capable"
	case p.source.Counters != nil && p.source.Side == conn.Incoming:
		span := p.Span()
		_, countsCNPs := p.source.Counters.Within(span, conn.CNPsHandled)
		if n, known := p.source.Counters.Within(span, conn.Marks, conn.CNPsSent, conn.CNPsHandled, conn.CNPsIgnored); known && countsCNPs && n == 0 {
			return "the port counted no CE mark and no CNP then"
		}
	}
	return ""
}

func (p *pause) isStorm() bool { return !p.flowed && max(p.Share(), p.Peak) >= stormShare }

// holds reports whether a source's pauses stop either direction of a connection, and with which priority.
func holds(r *conn.Result, s *conn.PauseSource, c *conn.Connection) (conn.Priority, bool) {
	for _, priority := range c.Priorities {
		if priority.Known && (s.Priority == conn.WholeLink || s.Priority == int(priority.Value)) {
			return priority, r.Pauses.Concerns(s, c.Key(0).Route)
		}
	}
	return conn.Priority{}, false
}

func priorityName(priority int) string {
	if priority == conn.WholeLink {
		return "the whole link"
	}
	return fmt.Sprintf("priority %d", priority)
}

func onPort(port string) string {
	if port == "" {
		return ""
	}
	return " on " + text.Line(port)
}

func (*pause) cause() Cause { return Paused }

func (p *pause) explain(*Finding) (why, evidence, advice string) {
	s := p.source
	what, sender := priorityName(s.Priority)+onPort(s.Port), s.Sender
	if s.Host != (flow.Addr{}) {
		sender += " (" + s.Host.String() + ", or its router)"
	}
	evidence = fmt.Sprintf("%s paused it with %s,", sender, text.Count(p.Frames, "frame"))
	if s.Counters != nil {
		evidence = "by the counter " + text.Line(s.Counter) + " it was paused"
	}
	evidence += fmt.Sprintf(" for %s of %s, from %s", text.Percent(p.Share()), text.Elapsed(p.To.Sub(p.From)), text.Span(p.From, p.To))
	if p.of.Known && s.Priority != conn.WholeLink {
		evidence += ", and " + mapping(p.of)
	}
	const drainAdvice = "check its PCIe link, its memory bandwidth and NUMA placement, and whether a sniffer's copies load it."
	switch {
	case s.Side == conn.Outgoing:
		why, advice = "this host drains slowly, and sends PFC pauses for "+what, "The NIC cannot hand frames to this host as fast as they come: "+drainAdvice
	case p.isStorm():
		why, advice = "a PFC storm stopped "+what, "Follow the switches' PFC counters to the port where the pauses begin, which is a stuck NIC or a deadlock, and turn on their PFC watchdog."
	default:
		why, advice = "PFC held back "+what, "Follow the switches' PFC counters to the port where the pauses begin: it has incast, or a slow or stuck receiver."
	}
	if s.Side != conn.Outgoing && s.Host != (flow.Addr{}) {
		advice = fmt.Sprintf("If %s is the NIC of %s, that host drains slowly: %s If not, follow the switches' PFC counters to where the pauses begin.", s.Sender, s.Host, drainAdvice)
	}
	if p.noECN != "" {
		why, evidence = why+", and ECN is off or marks too late", evidence+", and "+p.noECN
		advice += " Turn ECN on for the priority at the NICs and the switches, with a threshold below PFC's."
	}
	return why, evidence, advice
}

func mapping(p conn.Priority) string {
	if p.Tagged {
		return "the flow's VLAN tag has that priority"
	}
	return fmt.Sprintf("the flow's DSCP %d maps to that priority by default", p.DSCP)
}
