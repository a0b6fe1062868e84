// Package top shows a monitor's samples: on a screen, as text, or as JSON.
package top

import (
	"cmp"
	"context"
	"io"
	"os"
	"strings"

	"github.com/rocecap/rocecap/internal/cli/console"
	"github.com/rocecap/rocecap/internal/cli/pipe"
	"github.com/rocecap/rocecap/internal/cli/top/monitor"
	"github.com/rocecap/rocecap/internal/daemon/control"
	"github.com/rocecap/rocecap/internal/text"
)

// Job is one run of top.
type Job struct {
	Options monitor.Options
	Order   Order
	JSON    bool
	// Daemon is asked first for a snapshot.
	Daemon control.Client
	// Output takes the data, and Console the messages.
	Output  io.Writer
	Console *console.Console
}

// Run shows samples until the context ends, the user quits, or nobody reads them.
func (j Job) Run(ctx context.Context) error {
	onScreen := !j.JSON && !j.Options.Once && console.IsTerminal(j.Output) && os.Getenv("TERM") != "dumb" && !inBackground(j.Output)
	if j.Options.Interactive = onScreen; !onScreen {
		j.Options.Notify = j.Console.Line
	}
	m, err := monitor.New(j.Options)
	if err != nil {
		return err
	}
	if onScreen {
		return j.show(ctx, m)
	}
	err = pipe.UnlessClosed(j.print(ctx, m))
	return cmp.Or(err, m.Close())
}

func (j Job) print(ctx context.Context, m *monitor.Monitor) error {
	out := j.Output
	if p := pipe.From(ctx, out); p != nil {
		out = p
	}
	m.Open()
	separator := ""
	return m.Run(ctx, func(s *monitor.Sample) error {
		if j.JSON {
			j.Order.sort(s.Connections)
			return text.WriteJSONLine(out, s)
		}
		_, err := io.WriteString(out, separator+plainText(s, j.Order))
		separator = "\n"
		return err
	})
}

// plainText has every port and connection, with nothing cut short.
func plainText(s *monitor.Sample, order Order) string {
	lines := []line{{text: heading(s)}}
	lines = append(lines, warnings(s, unlimited)...)
	lines = append(append(lines, line{}), portTable(s.Ports, unlimited)...)
	lines = append(lines, portRemarks(s.Ports, unlimited)...)
	lines = append(lines, line{})
	if rows := matching(rowsOf(s, order), ""); len(rows) == 0 {
		lines = append(lines, line{text: nothingToList(s)})
	} else {
		layout := layOut(rows, unlimited)
		lines = append(lines, layout.header())
		for _, c := range rows {
			lines = append(lines, layout.row(c)...)
		}
	}
	var out strings.Builder
	for _, l := range lines {
		out.WriteString(l.text + "\n")
	}
	return out.String()
}
