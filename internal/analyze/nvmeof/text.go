package nvmeof

import (
	"fmt"
	"io"
	"time"

	"github.com/rocecap/rocecap/internal/text"
)

// A terminal gets fewer rows than JSON does.
const textQueues, textCommands, textSlowest = 8, 10, 3

// LBA is a logical block address.
type LBA uint64

// MarshalText writes hex, as for every 64-bit wire field: JSON numbers lose bits.
func (l LBA) MarshalText() ([]byte, error) { return fmt.Appendf(nil, "%#x", uint64(l)), nil }

// String describes the command, without its outcome.
func (c Command) String() string {
	s := c.Name
	if c.Namespace != 0 && c.Namespace != allNamespaces {
		s += fmt.Sprintf(", namespace %d", c.Namespace)
	}
	if c.LBA != nil {
		s += fmt.Sprintf(", LBA %d+%d", *c.LBA, c.Blocks)
	}
	if c.Bytes != 0 {
		s += ", " + text.Size(int64(c.Bytes))
	}
	return s
}

const allNamespaces = 0xffffffff

// WriteText writes the summary for a terminal.
func (s *Summary) WriteText(w io.Writer) error {
	var out text.Page
	out.Linef("NVMe-oF: queues %d, commands %d, completed %d, failed %d, never completed %d, outstanding %d, unknown %d",
		s.QueueCount, s.Commands, s.Completed, s.Failed, s.NeverCompleted, s.Outstanding, s.Unknown)
	shown := s.Queues[:min(len(s.Queues), textQueues)]
	for _, q := range shown {
		name := "admin queue"
		if q.ID != 0 {
			name = fmt.Sprintf("I/O queue %d", q.ID)
		}
		line := fmt.Sprintf("  %s: %s QP %#x -> %s QP %#x, depth %d, commands %d", name, q.Host.Addr(), q.HostQPN, q.Target, q.TargetQPN, q.Depth, q.Commands)
		if q.SubsystemNQN != "" {
			line += ", " + q.SubsystemNQN
		}
		out.Linef("%s", line)
	}
	if more := s.QueueCount - len(shown); more > 0 {
		out.Linef("  and %d more", more)
	}
	if len(s.Operations) > 0 {
		rows := [][]string{{"COMMAND", "SET", "COUNT", "FAILED", "DATA", "P50", "P90", "P99", "MAX"}}
		for _, o := range s.Operations {
			rows = append(rows, []string{o.Name, fmt.Sprint(o.Set), fmt.Sprint(o.Commands), fmt.Sprint(o.Failed),
				text.Size(int64(o.Bytes)), latencyText(o.P50), latencyText(o.P90), latencyText(o.P99), latencyText(o.Max)})
		}
		out.Table("  ", rows)
	}
	writeCommands(&out, "failed", s.Failures, textCommands)
	writeCommands(&out, "never completed", s.Unfinished, textCommands)
	writeCommands(&out, "slowest", s.Slowest, textSlowest)
	for _, note := range s.Notes {
		out.Linef("  note: %s", note)
	}
	return out.Print(w)
}

func writeCommands(out *text.Page, label string, commands []Command, limit int) {
	for _, c := range commands[:min(len(commands), limit)] {
		after := ""
		if c.Latency > 0 {
			after = " after " + text.Brief(c.Latency)
		}
		out.Linef("  %s: frame %d, queue %d, %s: %s%s", label, c.Frame, c.Queue, c, c.Outcome, after)
	}
}

func latencyText(d time.Duration) string {
	if d == 0 {
		return "-"
	}
	return text.Brief(d)
}
