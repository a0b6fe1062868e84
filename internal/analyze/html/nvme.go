package html

import (
	"fmt"

	"github.com/rocecap/rocecap/internal/analyze/nvmeof"
)

func nvmeCards(s *nvmeof.Summary) []card {
	if s == nil {
		return nil
	}
	operations := newTable("Operations", "Command", "Set", "#Sent", "#Completed", "#Failed", "#Data", "#p50", "#p90", "#p99", "#Most")
	for _, o := range s.Operations {
		latency := make([]string, 4)
		if o.Max > 0 {
			latency = []string{duration(o.P50), duration(o.P90), duration(o.P99), duration(o.Max)}
		}
		operations.add(append([]string{o.Name, o.Set, count(o.Commands), count(o.Completed), unlessZero(o.Failed), size(o.Bytes)}, latency...)...)
	}
	queues := newTable("Queues", "#Queue", "Host", "Target", "Subsystem", "#Depth", "#Commands", "#Failed", "#Never completed")
	for _, q := range s.Queues {
		queues.add(number(q.ID), q.Host.String()+" QP "+qpn(q.HostQPN), q.Target.String()+" QP "+qpn(q.TargetQPN), q.SubsystemNQN,
			count(q.Depth), count(q.Commands), unlessZero(q.Failed), unlessZero(q.NeverCompleted))
	}
	return []card{{
		Figures: []figure{
			{Name: "Queues", Value: count(s.QueueCount)},
			{Name: "Commands", Value: count(s.Commands)},
			{Name: "Completed", Value: count(s.Completed)},
			alarm("Failed", s.Failed, "warning"),
			alarm("Never completed", s.NeverCompleted, "error"),
			{Name: "Still open at the end", Value: count(s.Outstanding)},
			{Name: "Outcome not captured", Value: count(s.Unknown)},
		},
		Tables: []*table{
			commandTable("Never completed", s.Unfinished), commandTable("Failed commands", s.Failures),
			operations.dropEmptyColumns(), commandTable("Slowest commands", s.Slowest), queues.dropEmptyColumns(),
		},
		Notes: s.Notes,
	}}
}

func commandTable(title string, commands []nvmeof.Command) *table {
	t := newTable(title, "#Frame", "Target", "#Queue", "#ID", "Command", "#Namespace", "#LBA", "#Blocks", "#Latency", "Outcome")
	for _, c := range commands {
		var lba, latency string
		if c.LBA != nil {
			lba = number(uint64(*c.LBA))
		}
		if c.CompletionFrame != 0 {
			latency = duration(c.Latency)
		}
		t.add(number(c.Frame), c.Target.String(), number(c.Queue), fmt.Sprintf("%#x", c.ID), c.Name, number(c.Namespace), lba, unlessZero(c.Blocks), latency, c.Outcome)
	}
	return t.dropEmptyColumns()
}
