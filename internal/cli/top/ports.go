package top

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/cli/top/monitor"
	"github.com/rocecap/rocecap/internal/host/counters"
	"github.com/rocecap/rocecap/internal/text"
)

func heading(s *monitor.Sample) string {
	str := "rocecap top  " + s.Time.Local().Format(time.TimeOnly+" MST")
	if s.Seconds > 0 {
		str += fmt.Sprintf("  bit/s over %.1f s", s.Seconds)
	}
	if s.Filter != "" {
		str += "  only: " + text.Line(s.Filter)
	}
	return str
}

// warnings sum up, over all ports, what top costs the host and what it has not seen. They are shown above everything
// else.
func warnings(s *monitor.Sample, width int) (lines []line) {
	var sniffers, budgeted, paused, frames, gaps, evicted uint64
	when := "earlier"
	for _, p := range s.Ports {
		if c := p.Capture; c != nil {
			frames, gaps, evicted = frames+c.Dropped.N+c.Missed.N, gaps+c.Gaps, evicted+c.Evicted
			switch {
			case c.Paused || c.StandingBy:
				paused++
			case c.Budgeted:
				budgeted++
			case c.Sniffer:
				sniffers++
			}
			if c.Lossy {
				when = "now"
			}
		}
	}
	add := func(format, what string) { lines = append(lines, wrap(fmt.Sprintf(format, what), caution, width)...) }
	if sniffers > 0 {
		add("Sniffer open on %s: it can slow RDMA. --no-capture shows counters only.", text.Count(sniffers, "port"))
	}
	if budgeted > 0 {
		add("Sniffer open on %s, within a budget. --no-capture shows counters only.", text.Count(budgeted, "port"))
	}
	if paused > 0 {
		add("Standby on %s, too busy to copy: rates and faults of connections are unknown. --arm always captures anyway, and can slow RDMA.",
			text.Count(paused, "port"))
	}
	if lost := lossText(frames, gaps); lost != "" {
		add("The capture, not the network, %s: figures read low.", lost+" (last: "+when+")")
	}
	var failed int
	for c := range s.All() {
		if c.Failure != nil {
			failed++
		}
	}
	if failed > 0 {
		lines = append(lines, wrap(fmt.Sprintf("%s marks %s that failed lately.", failedMark, text.Count(failed, "connection")), trouble, width)...)
	}
	if evicted > 0 {
		add("Evicted for want of room: %s. A FILTER narrows the capture.", text.Count(evicted, "connection"))
	}
	return lines
}

func lossText(frames, gaps uint64) string {
	var parts []string
	if frames > 0 {
		parts = append(parts, "dropped "+text.Count(frames, "frame"))
	}
	if gaps > 0 {
		parts = append(parts, "had "+text.Count(gaps, "gap"))
	}
	return strings.Join(parts, " and ")
}

func isError(c monitor.Counter) bool {
	return c.Class != counters.Congestion && c.Class != monitor.Sniffer
}

func portCells(p *monitor.Port) []string {
	netdev, errors, qps, source := unknown, unknown, unknown, unknown
	if p.Netdev != nil {
		netdev = text.Line(*p.Netdev)
	}
	if p.Counters != nil {
		var n uint64
		for _, c := range p.Counters {
			if isError(c) {
				n += c.Total
			}
		}
		errors = count(n)
	}
	if p.QPs != nil {
		qps = strconv.Itoa(*p.QPs)
	}
	switch c := p.Capture; {
	case c != nil && c.StandingBy:
		source = "standby"
	case c != nil:
		source = c.Source
	case p.NoCapture != nil:
		source = "none"
	}
	return []string{text.Line(p.Name), text.Line(p.State), rate(p.Out), rate(p.In), errors, qps, source, netdev}
}

// portTable returns a header, and a line for each port.
func portTable(ports []monitor.Port, width int) []line {
	table := columns{{"PORT", 8, false}, {"STATE", 6, false}, {"OUT", 6, true}, {"IN", 6, true}, {"ERRORS", 7, true},
		{"QPS", 5, true}, {"SOURCE", 7, false}, {"NETDEV", 0, false}}
	for i := range ports {
		table.widen(portCells(&ports[i]))
	}
	lines := []line{{cut(table.format(table.titles()), width), bar}}
	for i, p := range ports {
		l := line{text: cut(table.format(portCells(&ports[i])), width)}
		if slices.ContainsFunc(p.Counters, func(c monitor.Counter) bool { return isError(c) && c.Interval > 0 }) {
			l.style = trouble
		}
		lines = append(lines, l)
	}
	return lines
}

// portRemarks has what does not fit the table, the most pressing kind first.
func portRemarks(ports []monitor.Port, width int) (lines []line) {
	add := func(port, text string, s style) {
		if !strings.HasPrefix(text, port) {
			text = port + ": " + text
		}
		lines = append(lines, wrap(text, s, width)...)
	}
	for _, p := range ports {
		if len(p.Counters) > 0 {
			add(p.Name, countersText(p.Counters), "")
		}
	}
	var reasons []string
	names := map[string][]string{}
	for _, p := range ports {
		if p.NoCapture != nil {
			if names[*p.NoCapture] == nil {
				reasons = append(reasons, *p.NoCapture)
			}
			names[*p.NoCapture] = append(names[*p.NoCapture], p.Name)
		}
	}
	for _, reason := range reasons {
		add(strings.Join(names[reason], ", "), "counters only: "+reason, caution)
	}
	for _, p := range ports {
		if c := p.Capture; c != nil && len(ports) > 1 {
			if lost := lossText(c.Dropped.N+c.Missed.N, c.Gaps); lost != "" {
				add(p.Name, "the capture "+lost, caution)
			}
		}
		if c := p.Capture; c != nil && c.Expired > 0 {
			add(p.Name, fmt.Sprintf("no longer listed after %.0f silent minutes: %s", conn.Expiry.Minutes(), text.Count(c.Expired, "connection")), "")
		}
		for _, note := range p.Notes {
			add(p.Name, note, "")
		}
	}
	return lines
}

func countersText(counters []monitor.Counter) string {
	var parts []string
	for _, c := range counters {
		part := fmt.Sprintf("%s +%d", c.Name, c.Total)
		if c.Interval > 0 && c.Interval != c.Total {
			part += fmt.Sprintf(" (%d new)", c.Interval)
		}
		if c.Class == monitor.Sniffer {
			part += " (includes the sniffer's own drops)"
		}
		parts = append(parts, part)
	}
	return strings.Join(parts, ", ")
}
