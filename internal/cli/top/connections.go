package top

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/cli/top/monitor"
	"github.com/rocecap/rocecap/internal/text"
)

const (
	ownerColumn = 1
	// leastOwner is the width to which the owner's column may shrink in a narrow window.
	leastOwner = 12
	arrow      = "<->"
	failedMark = "X"
)

// ownerText is shorter than text.Owner, to fit a column.
func ownerText(c *monitor.Connection) string {
	o := cmp.Or(c.Ends[0].Owner, c.Ends[1].Owner)
	if o == nil {
		return unknown
	}
	text := text.Line(o.Command)
	if o.Kernel {
		return "[" + text + "]"
	}
	if o.PID != 0 {
		text = strings.TrimSpace(strconv.Itoa(o.PID) + " " + text)
	}
	if o.Job.Launcher != "" {
		text += " rank " + strconv.Itoa(o.Job.Rank)
	}
	return text
}

func endText(e *monitor.End) string {
	address, qpn := unknown, unknown
	if e.Address != nil {
		address = *e.Address
	}
	if e.QPN != nil {
		qpn = "0x" + strconv.FormatUint(uint64(*e.QPN), 16)
	}
	return address + " " + qpn
}

// mixText names the only kind of message, or gives each kind's initial and percentage, the largest first.
func mixText(o conn.Operations) string {
	type share struct {
		name string
		n    uint64
	}
	shares := slices.DeleteFunc([]share{{"Write", o.Write}, {"Read", o.Read}, {"Send", o.Send}, {"Atomic", o.Atomic}, {"Other", o.Other}},
		func(s share) bool { return s.n == 0 })
	switch len(shares) {
	case 0:
		return unknown
	case 1:
		return strings.ToLower(shares[0].name)
	}
	slices.SortStableFunc(shares, func(a, b share) int { return cmp.Compare(b.n, a.n) })
	total := float64(o.Write + o.Read + o.Send + o.Atomic + o.Other)
	parts := make([]string, len(shares))
	for i, s := range shares {
		parts[i] = s.name[:1] + strconv.Itoa(min(max(int(100*float64(s.n)/total+0.5), 1), 99))
	}
	return strings.Join(parts, " ")
}

// latencyText takes at most five characters: 850ns, 1.5us, 44ms, 2.0s.
func latencyText(c *monitor.Connection) string {
	median, timed := c.Latency()
	if !timed {
		return unknown
	}
	n, units := float64(median), []string{"ns", "us", "ms", "s"}
	for n >= 999.5 && len(units) > 1 {
		n, units = n/1000, units[1:]
	}
	if n < 9.95 {
		return strconv.FormatFloat(n, 'f', 1, 64) + units[0]
	}
	return strconv.FormatFloat(n, 'f', 0, 64) + units[0]
}

func inTrouble(c *monitor.Connection) bool {
	lately, _ := c.Sums()
	return lately.Retransmissions+lately.NAKs+lately.RNRs > 0 || c.State != nil && *c.State == "ERR"
}

func connectionCells(c *monitor.Connection) []string {
	cells := []string{"", ownerText(c), rate(c.Ends[0].BitsPerSecond), rate(c.Ends[1].BitsPerSecond), latencyText(c),
		unknown, unknown, unknown, unknown, unknown}
	if c.Failure != nil {
		cells[0] = failedMark
	} else if inTrouble(c) {
		cells[0] = "!"
	}
	if lately, total := c.Sums(); c.Measured() {
		copy(cells[5:], []string{count(total.Retransmissions), count(total.NAKs), count(total.RNRs), count(total.CNPs),
			mixText(cmp.Or(lately.Operations, total.Operations))})
		for i := 5; c.Partial && i < 9; i++ {
			cells[i] += "+"
		}
	}
	kind := c.Transport
	if c.State != nil {
		kind += " " + *c.State
	} else if c.Ended {
		kind += " ended"
	}
	if c.Failure != nil {
		kind += " " + c.Failure.Kind
	}
	return append(cells, text.Line(c.Port), endText(&c.Ends[0]), endText(&c.Ends[1]), text.Line(kind))
}

// layout puts a connection on one line if there is room, and otherwise its ends beneath its figures: no address is cut.
type layout struct {
	figures, ends columns
	width         int
}

func layOut(connections []*monitor.Connection, width int) layout {
	const figures = 10
	all := columns{{"", 1, false}, {"OWNER", 20, false}, {"OUT", 5, true}, {"IN", 5, true}, {"LAT", 5, true}, {"RETX", 4, true}, {"NAK", 4, true},
		{"RNR", 3, true}, {"CNP", 4, true}, {"OPS", 7, false}, {"PORT", 4, false}, {"LOCAL", 5, false}, {"PEER", 4, false}, {"TYPE", 4, false}}
	for _, c := range connections {
		all.widen(connectionCells(c))
	}
	if all.width() <= width {
		return layout{figures: all, width: width}
	}
	l := layout{all[:figures], all[figures:], width}
	owner := &l.figures[ownerColumn].width
	*owner = max(leastOwner, min(*owner, *owner+width-l.figures.width()))
	return l
}

func (l layout) header() line {
	titles := l.figures.titles()
	if l.ends != nil {
		if both := "OWNER / LOCAL " + arrow + " PEER"; len(both) <= l.figures[ownerColumn].width {
			titles[ownerColumn] = both
		}
	}
	return line{l.figures.format(titles), bar}
}

func (l layout) row(c *monitor.Connection) []line {
	cells := connectionCells(c)
	lines := []line{{text: l.figures.format(cells)}}
	if c.Failure != nil || inTrouble(c) {
		lines[0].style = trouble
	}
	if l.ends == nil {
		return lines
	}
	const indent = "    "
	ends := cells[len(l.figures):]
	below := indent + ends[0]
	for _, part := range []string{ends[1], arrow + " " + ends[2], ends[3]} {
		if text.Width(below)+1+len(part) > l.width {
			lines, below = append(lines, line{text: below}), indent+" "
		}
		below += " " + part
	}
	return append(lines, line{text: below})
}

// rowsOf returns a sample's connections in order, but the failed ones first: they have no rate, and would sink out of view.
func rowsOf(s *monitor.Sample, order Order) []monitor.Connection {
	rows := slices.Concat(s.Connections, s.Failed)
	order.sort(rows)
	var failed []monitor.Connection
	rest := slices.DeleteFunc(rows, func(c monitor.Connection) bool {
		if c.Failure != nil {
			failed = append(failed, c)
		}
		return c.Failure != nil
	})
	return slices.Insert(rest, 0, failed...)
}

// matching returns the connections that have every word of the search in an address, a QPN, an owner or the port.
func matching(connections []monitor.Connection, search string) []*monitor.Connection {
	words := strings.Fields(strings.ToLower(search))
	found := make([]*monitor.Connection, 0, len(connections))
	for i := range connections {
		c := &connections[i]
		if len(words) > 0 {
			text := searchable(c)
			if slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(text, word) }) {
				continue
			}
		}
		found = append(found, c)
	}
	return found
}

// searchable has each QPN as the screen, 'rocecap qps' and the rdma command write it.
func searchable(c *monitor.Connection) string {
	words := c.Port + " " + ownerText(c)
	for i := range c.Ends {
		end := &c.Ends[i]
		words += " " + endText(end)
		if end.QPN != nil {
			words += fmt.Sprintf(" 0x%06x %[1]d", *end.QPN)
		}
		if end.Owner != nil {
			words += " " + text.Owner(*end.Owner)
		}
	}
	if c.Failure != nil {
		words += " failed " + c.Failure.Kind
	}
	return strings.ToLower(words)
}

func nothingToList(s *monitor.Sample) string {
	switch {
	case s.Opening:
		return "Opening the sources..."
	case !slices.ContainsFunc(s.Ports, func(p monitor.Port) bool { return p.Capture != nil }):
		if slices.ContainsFunc(s.Ports, func(p monitor.Port) bool { return p.QPs != nil }) {
			return "No QPs to list."
		}
		return "Nothing is captured, and no QP is known."
	case s.Seconds == 0:
		return "Measuring the first interval..."
	case slices.ContainsFunc(s.Ports, func(p monitor.Port) bool { return p.Capture != nil && p.Capture.Paused }):
		return "The connections are unknown while the sniffer stands by."
	case s.Filter != "":
		return "No connection has had a frame that matches the FILTER."
	}
	return "No connection has had a frame."
}
