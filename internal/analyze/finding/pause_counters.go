package finding

import (
	"fmt"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/text"
)

// spellOf is a finding about a time in which a counter kept rising.
func spellOf(kind Kind, spell conn.Rise, evidence Evidence) *Finding {
	return &Finding{Kind: kind, Severity: conn.Warning, Count: spell.N, Evidence: evidence,
		Time: time.Unix(0, spell.From).UTC(), end: time.Unix(0, spell.To).UTC()}
}

// spells joins a counter's rises that are close together.
func spells(m *conn.Meter) (all []conn.Rise) {
	const apart = int64(30 * time.Second)
	for _, r := range m.Rises {
		if last := len(all) - 1; last >= 0 && r.From-all[last].To < apart {
			all[last].To, all[last].N = r.To, all[last].N+r.N
		} else {
			all = append(all, r)
		}
	}
	return all
}

// around allows for counters that are read at different moments.
func around(s conn.Span) conn.Span {
	return conn.Span{From: s.From - int64(time.Second), To: s.To + int64(time.Second)}
}

func rose(counter string, f *Finding) string {
	return fmt.Sprintf("%s rose by %d from %s", text.Line(counter), f.Count, text.Span(f.Time, f.end))
}

// watchdog is a NIC that stopped pausing, as its host took no frames.
type watchdog struct{ port, counter string }

// watchdogFindings leaves out the times for which a finding already tells of the port's own pauses.
func watchdogFindings(port *conn.PortCounters, known []*Finding) (findings []*Finding) {
	for _, m := range port.Meters[conn.PauseWatchdog] {
		for _, spell := range spells(&m) {
			if !slices.ContainsFunc(known, func(f *Finding) bool {
				p, ok := f.why.(*pause)
				return ok && p.source.Side == conn.Outgoing && p.source.Counters == port && overlap(around(spell.Span), p.Span()) > 0
			}) {
				findings = append(findings, spellOf(PFC, spell, watchdog{port.Port, m.Name}))
			}
		}
	}
	return findings
}

func (w watchdog) Describe(f *Finding) (what, advice string) {
	return fmt.Sprintf("This host drains slowly, and its NIC gave up sending PFC pauses%s: %s", onPort(w.port), rose(w.counter, f)),
		"The NIC may have dropped frames then: see the kernel log for a stalled CPU or PCIe errors."
}

// discards are frames that a port had no room for, while RDMA lost some.
type discards struct {
	port, counter string
	priority      int
	// paused is set if the port did ask for a pause then.
	paused bool
}

// discardFindings needs a sign that the discarded frames were RDMA's, as those of TCP on a lossy priority are no fault.
func discardFindings(r *conn.Result, port *conn.PortCounters) (findings []*Finding) {
	// Several counters may tell of the same frames. Those of a priority tell more, so they come first.
	meters := slices.Clone(port.Meters[conn.Discards])
	slices.SortStableFunc(meters, func(x, y conn.Meter) int { return y.Priority - x.Priority })
	told := map[int][]conn.Span{}
	for _, m := range meters {
		for _, spell := range spells(&m) {
			if slices.ContainsFunc(told[m.Priority], func(s conn.Span) bool { return overlap(s, spell.Span) > 0 }) {
				continue
			}
			told[m.Priority], told[conn.WholeLink] = append(told[m.Priority], spell.Span), append(told[conn.WholeLink], spell.Span)
			paused, counted := askedForPause(port, m.Priority, around(spell.Span))
			if (counted || m.Priority != conn.WholeLink && port.FromTimeline) && lostRDMA(r, port, m.Priority, around(spell.Span)) {
				findings = append(findings, spellOf(PFC, spell, discards{port.Port, m.Name, m.Priority, paused}))
			}
		}
	}
	return findings
}

// askedForPause also reports whether the port has a counter of that. mlx5 has one only for the priorities that have PFC.
func askedForPause(port *conn.PortCounters, priority int, s conn.Span) (paused, counted bool) {
	for _, m := range slices.Concat(port.Meters[conn.PausesOut], port.Meters[conn.PauseTimeOut]) {
		if m.Priority == priority || m.Priority == conn.WholeLink || priority == conn.WholeLink {
			n, _ := m.Within(s)
			paused, counted = paused || n > 0, true
		}
	}
	return paused, counted
}

// lostRDMA reports whether RDMA uses a priority of a port, and lost frames then.
func lostRDMA(r *conn.Result, port *conn.PortCounters, priority int, s conn.Span) bool {
	seen, uses := false, priority == conn.WholeLink
	for _, c := range r.Connections {
		if !r.Pauses.Carries(port, c.Key(0).Route) {
			continue
		}
		seen = true
		if !slices.ContainsFunc(c.Priorities[:], func(p conn.Priority) bool { return p.Known && (priority == conn.WholeLink || int(p.Value) == priority) }) {
			continue
		}
		uses = true
		for i := range c.Directions {
			if slices.ContainsFunc(c.Directions[i].Marks, func(m conn.Mark) bool { return m.Kind == conn.MarkNAK && s.From <= m.Time && m.Time <= s.To }) {
				return true
			}
		}
	}
	busiest, known := busiestPriority(port)
	losses, _ := port.Within(s, conn.Losses)
	return losses > 0 && (uses || known && busiest == priority || !seen && !known)
}

func (d discards) Describe(f *Finding) (what, advice string) {
	name := priorityName(d.priority)
	if d.priority == conn.WholeLink {
		name = "the port"
	}
	if d.paused {
		return fmt.Sprintf("Frames were dropped in spite of PFC on %s%s: %s, while it sent pauses and RDMA lost frames", name, onPort(d.port), rose(d.counter, f)),
			"The switch ignores the pauses, or the headroom is too small: check that its port has PFC on for this priority, and the NIC's buffer and cable length."
	}
	return fmt.Sprintf("Frames were dropped on a lossy priority, as %s%s sent no PFC pause: %s, while RDMA lost frames", name, onPort(d.port), rose(d.counter, f)),
		"Turn PFC on for the priority that RoCE uses, or map its DSCP to one that has it, at the NIC and the switch: see 'dcb pfc show' and 'dcb app show'."
}

// idleDCQCN is a port that takes no part in congestion control.
type idleDCQCN struct {
	port, counter, still string
	// receiver is set if it sends no CNPs, and clear if it ignores them.
	receiver bool
}

func idleDCQCNFindings(port *conn.PortCounters) (findings []*Finding) {
	for _, pair := range [][2]conn.Quantity{{conn.Marks, conn.CNPsSent}, {conn.CNPsIgnored, conn.CNPsHandled}} {
		for _, m := range port.Meters[pair[0]] {
			for _, spell := range spells(&m) {
				_, known := port.Within(spell.Span, pair[1])
				if n, _ := port.Within(around(spell.Span), pair[1]); known && n == 0 && spell.N >= manyMarks {
					findings = append(findings, spellOf(Congestion, spell, idleDCQCN{port.Port, m.Name, port.Meters[pair[1]][0].Name, pair[0] == conn.Marks}))
				}
			}
		}
	}
	return findings
}

func (d idleDCQCN) Describe(f *Finding) (what, advice string) {
	fault, point := "ignores CNPs", "reaction point (roce_rp on mlx5)"
	if d.receiver {
		fault, point = "answers ECN marks with no CNP", "notification point (roce_np on mlx5)"
	}
	return fmt.Sprintf("DCQCN is off%s, which %s: %s, and %s did not rise", onPort(d.port), fault, rose(d.counter, f), text.Line(d.still)),
		"Nothing slows the senders before PFC or drops do: turn on this NIC's " + point + " for the priority that RoCE uses."
}

// unpausedLoss is loss on a priority that the link's pause frames never name.
type unpausedLoss struct {
	priority conn.Priority
	paused   int
}

// unpausedLossFindings are only information, since the mapping may not be the default, and the loss may be on another link.
func unpausedLossFindings(r *conn.Result) (findings []*Finding) {
	told := map[uint8]*Finding{}
	for _, c := range r.Connections {
		for from, priority := range c.Priorities {
			if r.Pauses.Frames == 0 || !priority.Known || c.Directions[1-from].NAKs == 0 || c.Directions[from].Retransmissions == 0 {
				continue
			}
			other, own := -1, false
			for _, s := range r.Pauses.Sources {
				if r.Pauses.Concerns(s, c.Key(from).Route) {
					if own = own || s.Priority == conn.WholeLink || s.Priority == int(priority.Value); s.Counters == nil && s.Frames > 1 {
						other = s.Priority
					}
				}
			}
			if own || other < 0 {
				continue
			}
			if told[priority.Value] == nil {
				told[priority.Value] = &Finding{Kind: PFC, Severity: conn.Info, Time: c.Start, end: c.End, Evidence: unpausedLoss{priority, other}}
				findings = append(findings, told[priority.Value])
			}
			told[priority.Value].Count++
		}
	}
	return findings
}

func (u unpausedLoss) Describe(f *Finding) (what, advice string) {
	return fmt.Sprintf("Priority %d may be lossy: %s lost frames on it, and the link's pause frames are for priority %d and never for it; %s",
			u.priority.Value, text.Count(f.Count, "flow"), u.paused, mapping(u.priority)),
		"If RoCE is meant to be lossless, give it the traffic class of the priority that has PFC."
}
