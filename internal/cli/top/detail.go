package top

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/cli/top/monitor"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// detail is the page of one connection.
type detail struct {
	*monitor.Connection
	// diagnosis is nil until the first is made.
	diagnosis *monitor.Diagnosis
	// unlisted is set if the connection is shown as it last was.
	unlisted bool
	now      time.Time
	width    int
}

// lines has what went wrong first, so that a small window shows it without scrolling.
func (d detail) lines() []line {
	lines := wrap(d.title(), strong, d.width)
	if f := d.Failure; f != nil {
		lines = append(lines, wrap(fmt.Sprintf("%s Failed at %s, %s ago: %s.", failedMark, d.clock(f.Time), text.Brief(max(d.now.Sub(f.Time), 0).Round(time.Second)), f.Text), trouble, d.width)...)
	}
	if d.unlisted {
		lines = append(lines, wrap("It is no longer listed. This is how it last was.", caution, d.width)...)
	}
	first, second := "LOCAL", "PEER"
	if local := d.Ends[0].Local; local == nil || !*local { // As on a mirror port.
		first, second = "END A", "END B"
	}
	ends := d.table([2]string{first, second}, d.endRows)
	if d.Failure != nil {
		lines = append(append(lines, d.findings()...), ends...)
	} else {
		lines = append(append(lines, ends...), d.findings()...)
	}
	if d.Measured() {
		lines = append(lines, d.table([2]string{"OUT: SENT BY " + first, "IN: SENT BY " + second}, d.directionRows)...)
	}
	return lines
}

func (d detail) clock(t time.Time) string { return text.Local(text.Clock(t), t) }

func (d detail) title() string {
	parts := []string{d.Transport + " connection on " + d.Port}
	if d.ID == nil {
		parts[0] = d.Transport + " QP on " + d.Port
	}
	if d.Paired != nil {
		parts = append(parts, "paired by "+*d.Paired)
	}
	if d.diagnosis != nil && d.diagnosis.MTU != 0 {
		parts = append(parts, "path MTU "+strconv.Itoa(d.diagnosis.MTU))
	}
	if d.Ended {
		parts = append(parts, "ended")
	} else if d.IdleSeconds != nil && *d.IdleSeconds >= 1 {
		parts = append(parts, "idle for "+text.Brief(time.Duration(*d.IdleSeconds)*time.Second))
	}
	return strings.Join(parts, ", ")
}

// A row is a label, and a value that is empty if it is unknown.
type row struct{ label, value string }

// table has a column for each end, or one end beneath the other if they do not fit. It leaves out what is unknown of both.
func (d detail) table(titles [2]string, rowsOf func(*monitor.End) []row) []line {
	rows := [2][]row{rowsOf(&d.Ends[0]), rowsOf(&d.Ends[1])}
	cs := columns{{width: len("Retransmissions ")}, {title: titles[0] + " "}, {title: titles[1]}}
	cells := [][]string{cs.titles()}
	for i, r := range rows[0] {
		if other := rows[1][i].value; r.value != "" || other != "" {
			cells = append(cells, []string{r.label, text.Line(orUnknown(r.value)) + " ", text.Line(orUnknown(other))})
		}
	}
	for _, r := range cells {
		cs.widen(r)
	}
	lines := []line{{}}
	if cs.width() <= d.width {
		for _, r := range cells {
			lines = append(lines, line{text: cs.format(r)})
		}
		lines[1].style = strong
		return lines
	}
	for end, title := range titles {
		lines = append(lines, line{title, strong})
		for _, r := range rows[end] {
			if r.value != "" {
				lines = append(lines, wrap(r.label+": "+r.value, "", d.width)...)
			}
		}
	}
	return lines
}

func orUnknown(s string) string {
	if s == "" {
		return unknown
	}
	return s
}

func (d detail) endRows(e *monitor.End) []row {
	var owner, state, created, mtu, timeout string
	if e.Owner != nil {
		owner = text.Owner(*e.Owner)
	}
	q := e.QP
	if q == nil {
		q = &packet.QP{}
	}
	if state = q.State; !q.Destroyed.IsZero() {
		state = "destroyed at " + d.clock(q.Destroyed)
	}
	if !q.Created.IsZero() {
		created = text.Stamp(q.Created)
	}
	if q.MTU != 0 {
		mtu = strconv.Itoa(q.MTU)
	}
	if timeout = setting(q.Timeout); timeout == "0" {
		timeout += " (never)"
	} else if timeout != "" {
		timeout += " (" + text.Brief(roce.Timeout(q.Timeout.Value).Duration()) + ")"
	}
	return []row{
		{"Address, QPN", endText(e)}, {"Owner", owner}, {"QP state", state}, {"Created", created}, {"Path MTU", mtu}, {"ACK time-out", timeout},
		{"Retries, RNR", pair(setting(q.Retries), setting(q.RNRRetries))}, {"Traffic class", setting(q.TrafficClass)},
		{"SQ, RQ PSN", pair(setting(q.SQPSN), setting(q.RQPSN))},
	}
}

func setting[T uint8 | uint32](s packet.Setting[T]) string {
	if !s.Known {
		return ""
	}
	return fmt.Sprint(s.Value)
}

func pair(a, b string) string {
	if a == "" && b == "" {
		return ""
	}
	return orUnknown(a) + ", " + orUnknown(b)
}

func (d detail) directionRows(e *monitor.End) []row {
	// figure is a total, and what this interval added to it.
	figure := func(of func(*conn.Counts) uint64) string {
		s := strconv.FormatUint(of(e.Total), 10)
		if d.Partial {
			s = "at least " + s
		}
		if e.Interval != nil && of(e.Interval) != 0 {
			s += fmt.Sprintf(" (+%d)", of(e.Interval))
		}
		return s
	}
	var bits string
	if e.BitsPerSecond != nil {
		bits = text.BitRate(*e.BitsPerSecond)
	}
	rows := []row{{"Rate", bits}, {"Frames", figure(func(c *conn.Counts) uint64 { return c.Frames })}, {"Wire bytes", text.Size(int64(e.Total.WireBytes))}}
	for _, kind := range []struct {
		label string
		of    func(*conn.Counts) uint64
	}{
		{"Writes", func(c *conn.Counts) uint64 { return c.Operations.Write }},
		{"Reads", func(c *conn.Counts) uint64 { return c.Operations.Read }},
		{"Sends", func(c *conn.Counts) uint64 { return c.Operations.Send }},
		{"Atomics", func(c *conn.Counts) uint64 { return c.Operations.Atomic }},
		{"Other messages", func(c *conn.Counts) uint64 { return c.Operations.Other }},
	} {
		if _, both := d.Sums(); kind.of(&both) != 0 {
			rows = append(rows, row{kind.label, figure(kind.of)})
		}
	}
	return append(rows,
		row{"Retransmissions", figure(func(c *conn.Counts) uint64 { return c.Retransmissions })},
		row{"NAKs", figure(func(c *conn.Counts) uint64 { return c.NAKs })},
		row{"RNR NAKs", figure(func(c *conn.Counts) uint64 { return c.RNRs })},
		row{"CNPs", figure(func(c *conn.Counts) uint64 { return c.CNPs })},
		row{"Latency", orUnknown(percentiles(e.Latency))})
}

func percentiles(l *flow.Latency) string {
	if l == nil {
		return ""
	}
	return fmt.Sprintf("p50 %s, p99 %s, max %s", text.Brief(l.P50), text.Brief(l.P99), text.Brief(l.Max))
}

func (d detail) findings() []line {
	lines := []line{{}}
	add := func(s string, style style) { lines = append(lines, wrap(s, style, d.width)...) }
	found := d.diagnosis
	switch {
	case found == nil:
		add("Looking for findings...", "")
		return lines
	case found.Err != nil:
		add("Cannot look for findings: "+found.Err.Error(), caution)
		return lines
	case found.Frames == 0 && len(found.Findings) == 0:
		add("No findings, as no frames of it are kept.", "")
		return lines
	case found.Frames == 0:
		add("FINDINGS, with no frames of it kept", strong)
	case len(found.Findings) == 0:
		add(fmt.Sprintf("No findings in its %s since %s.", text.Count(found.Frames, "frame"), d.clock(found.From)), "")
	default:
		add(fmt.Sprintf("FINDINGS in its %s since %s", text.Count(found.Frames, "frame"), d.clock(found.From)), strong)
	}
	var advised string
	for _, f := range found.Findings {
		add(fmt.Sprintf("%s: [%s] %s", f.Severity, f.Kind, text.Local(f.Summary, f.Time)), map[conn.Severity]style{conn.Error: trouble, conn.Warning: caution}[f.Severity])
		for _, sentence := range []string{f.Weighing, f.Advice} {
			if !strings.Contains(advised, sentence) {
				advised += sentence
				for _, part := range text.Wrap("- "+text.Local(sentence, f.Time), d.width-2) {
					lines = append(lines, line{text: "  " + part})
				}
			}
		}
	}
	if found.More > 0 {
		add(fmt.Sprintf("... and %d more: w saves a snapshot, for analyze.", found.More), "")
	}
	return lines
}
