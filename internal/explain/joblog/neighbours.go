package joblog

import (
	"bytes"
	"strings"
	"time"
)

const (
	// headLength is how far into a line its stamp may be.
	headLength = 160
	// maxTries is how many lines that only seem to have a stamp are parsed for the end of a gap.
	maxTries = 1000
)

// A gap is the lines between two that have a stamp.
type gap struct {
	after, before stamp
	// cause and report are for an error that PyTorch quotes. Its report comes later than the error, and so the
	// error lies between the last stamp of another kind and the first report since.
	cause, report stamp
}

// neighbours follows the stamps of a log. It parses them only around an error that has none.
type neighbours struct {
	now time.Time
	// heads are the latest lines that may have a stamp. Those from parsed to seen are still to be parsed.
	heads        [16][]byte
	seen, parsed int
	latest       gap
	// open still lacks its end.
	open  *gap
	tries int
}

func (n *neighbours) see(line []byte) {
	head := line[:min(len(line), headLength)]
	if !mayHaveStamp(head) {
		return
	}
	slot := &n.heads[n.seen%len(n.heads)]
	*slot = append((*slot)[:0], head...)
	if n.seen++; n.open != nil {
		n.parse()
		if n.tries++; n.tries == maxTries {
			n.open = nil
		}
	}
}

// gap returns the one that the log is in.
func (n *neighbours) gap() *gap {
	if n.parse(); n.open == nil {
		n.open, n.tries = new(n.latest), 0
	}
	return n.open
}

func (n *neighbours) parse() {
	for n.parsed = max(n.parsed, n.seen-len(n.heads)); n.parsed < n.seen; n.parsed++ {
		head := clean(n.heads[n.parsed%len(n.heads)])
		s, ok := stampOfLine(head, n.now)
		if !ok {
			continue
		}
		if n.open != nil {
			n.open.before, n.open = s, nil
		}
		if n.latest.after = s; !strings.Contains(head, "ProcessGroupNCCL") {
			n.latest.cause, n.latest.report = s, stamp{}
		} else if n.latest.report.time.IsZero() {
			n.latest.report = s
		}
	}
}

// mayHaveStamp looks for 00:00:00 or for [1000000000.
func mayHaveStamp(head []byte) bool {
	for rest := head; ; {
		i := bytes.IndexByte(rest, ':')
		if i < 0 || i+6 > len(rest) {
			break
		}
		if i > 1 && rest[i+3] == ':' && isDigit(rest[i-1]) && isDigit(rest[i+1]) && isDigit(rest[i+5]) && (i+6 == len(rest) || rest[i+6] != '<') {
			// A date ends in a digit. Without one, only a launcher's label can come first.
			if at := len(head) - len(rest) + i; at < len("12345: 00:") || isDigit(head[at-4]) || head[at-3] == '[' || head[at-4] == ']' {
				return true
			}
		}
		rest = rest[i+1:]
	}
	i := bytes.IndexByte(head, '.')
	return i >= 11 && head[i-11] == '[' && isDigit(head[i-10]) && isDigit(head[i-1])
}

// stampOfLine returns a time that says when the line was printed, which one in the middle of a sentence does not.
func stampOfLine(head string, now time.Time) (stamp, bool) {
	var p prefix
	p.readLabels(head)
	s, ok := findStamp(head[p.length:], now, false)
	if !ok || s.time.After(now.Add(24*time.Hour)) {
		return stamp{}, false
	}
	before := head[p.length:][:s.start]
	if s.dateAssumed { // "ETA 01:02:03" has no date either.
		return s, strings.Trim(before, " [") == ""
	}
	return s, len(strings.Fields(before)) <= 2 || strings.HasSuffix(before, " CANCELLED AT ")
}

// place gives an error the times around it.
func (g *gap) place(c *Clue, quoted bool) {
	after, before := g.after, g.before
	if quoted && !g.report.time.IsZero() {
		after, before = g.cause, g.report
	}
	if !after.time.IsZero() {
		c.After, c.ZoneAssumed, c.DateAssumed = after.time, after.zoneAssumed, after.dateAssumed
	}
	// A stamp that goes back is from a buffered stream or another zone, and bounds nothing.
	if end := before.time.Add(before.precision); !before.time.IsZero() && end.After(after.time) {
		c.Before, c.ZoneAssumed, c.DateAssumed = end, c.ZoneAssumed || before.zoneAssumed, c.DateAssumed || before.dateAssumed
	}
	if !c.After.IsZero() && !c.Before.IsZero() {
		c.Precision = (c.Before.Sub(c.After) + 1) / 2
		c.Time = c.After.Add(c.Precision)
	}
}
