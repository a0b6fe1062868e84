package nvmeof

import (
	"bytes"
	"fmt"
	"io"
	"text/tabwriter"
	"time"

	"github.com/rocecap/rocecap/internal/plaintext"
	"github.com/rocecap/rocecap/internal/units"
)

// A terminal gets fewer rows than JSON does.
const textQueues, textCommands, textSlowest = 8, 10, 3

// LBA is a logical block address.
type LBA uint64

// MarshalText writes hex, as for every 64-bit wire field: JSON numbers lose bits.
func (l LBA) MarshalText() ([]byte, error) { return fmt.Appendf(nil, "%#x", uint64(l)), nil }

// String describes the command, without its outcome.
func (c Command) String() string {
	text := c.Name
	if c.Namespace != 0 && c.Namespace != allNamespaces {
		text += fmt.Sprintf(", namespace %d", c.Namespace)
	}
	if c.LBA != nil {
		text += fmt.Sprintf(", LBA %d+%d", *c.LBA, c.Blocks)
	}
	if c.Bytes != 0 {
		text += ", " + units.Size(int64(c.Bytes))
	}
	return text
}

const allNamespaces = 0xffffffff

// WriteText writes the summary for a terminal.
func (s *Summary) WriteText(w io.Writer) error {
	var b bytes.Buffer
	fmt.Fprintf(&b, "NVMe-oF: queues %d, commands %d, completed %d, failed %d, never completed %d, outstanding %d, unknown %d\n",
		s.QueueCount, s.Commands, s.Completed, s.Failed, s.NeverCompleted, s.Outstanding, s.Unknown)
	shown := s.Queues[:min(len(s.Queues), textQueues)]
	for _, q := range shown {
		name := "admin queue"
		if q.ID != 0 {
			name = fmt.Sprintf("I/O queue %d", q.ID)
		}
		fmt.Fprintf(&b, "  %s: %s QP %#x -> %s QP %#x, depth %d, commands %d", name, q.Host.Addr(), q.HostQPN, q.Target, q.TargetQPN, q.Depth, q.Commands)
		if q.SubsystemNQN != "" {
			b.WriteString(", " + plaintext.Line(q.SubsystemNQN))
		}
		b.WriteByte('\n')
	}
	if more := s.QueueCount - len(shown); more > 0 {
		fmt.Fprintf(&b, "  and %d more\n", more)
	}
	if len(s.Operations) > 0 {
		table := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
		fmt.Fprintln(table, "  COMMAND\tSET\tCOUNT\tFAILED\tDATA\tP50\tP90\tP99\tMAX")
		for _, o := range s.Operations {
			fmt.Fprintf(table, "  %s\t%s\t%d\t%d\t%s\t%s\t%s\t%s\t%s\n", o.Name, o.Set, o.Commands, o.Failed,
				units.Size(int64(o.Bytes)), latencyText(o.P50), latencyText(o.P90), latencyText(o.P99), latencyText(o.Max))
		}
		if err := table.Flush(); err != nil {
			return err
		}
	}
	writeCommands(&b, "failed", s.Failures, textCommands)
	writeCommands(&b, "never completed", s.Unfinished, textCommands)
	writeCommands(&b, "slowest", s.Slowest, textSlowest)
	for _, note := range s.Notes {
		fmt.Fprintf(&b, "  note: %s\n", note)
	}
	_, err := b.WriteTo(w)
	return err
}

func writeCommands(b *bytes.Buffer, label string, commands []Command, limit int) {
	for _, c := range commands[:min(len(commands), limit)] {
		fmt.Fprintf(b, "  %s: frame %d, queue %d, %s: %s", label, c.Frame, c.Queue, c, c.Outcome)
		if c.Latency > 0 {
			b.WriteString(" after " + latencyText(c.Latency))
		}
		b.WriteByte('\n')
	}
}

func latencyText(d time.Duration) string {
	if d == 0 {
		return "-"
	}
	step := time.Nanosecond
	for d/step >= 1000 {
		step *= 10
	}
	return d.Round(step).String()
}
