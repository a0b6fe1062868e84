package joblog

import (
	"slices"
	"strings"
	"time"
	"unicode/utf8"
)

const (
	// maxPaste is the longest input that is also tried as a paste, whose lines a terminal or a mail may have broken.
	maxPaste = 32 << 10
	// maxPlain is the most lines in which any address is taken to be meant. A longer log has too many others.
	maxPlain = 40
	// narrowest is the width below which lines of one length are a list, and not the rows of a terminal.
	narrowest = 60
)

type pastedLine struct {
	number int
	text   string
}

func (l pastedLine) width() int { return utf8.RuneCountInString(l.text) }

// readPaste reads the lines as they are and with their breaks undone, and keeps the reading that tells the most.
func readPaste(lines []pastedLine, now time.Time) *Log {
	best, bestLines := parseLines(lines, now), lines
	unwrapped, likely := unwrapAtWidth(lines, now)
	if log := parseLines(unwrapped, now); worth(log) > worth(best) || likely && worth(log) == worth(best) && log.Errors >= best.Errors {
		best, bestLines = log, unwrapped
	}
	unwrapped = unwrapAtSpaces(lines, now)
	if log := parseLines(unwrapped, now); worth(log) > worth(best) {
		best, bestLines = log, unwrapped
	}
	if len(lines) <= maxPlain {
		addPlain(best, bestLines, now)
	}
	return best
}

func parseLines(lines []pastedLine, now time.Time) *Log {
	p := newParser(now)
	for _, line := range lines {
		p.add(line.number, []byte(line.text))
	}
	return p.finish()
}

// worth counts the values that known forms have given. Times are left out, since a wrong join would gain one from the next line.
func worth(log *Log) (n int) {
	for _, c := range log.Clues {
		if c.Program == "" {
			continue
		}
		given := []bool{true, c.Completion, c.Host != "", c.PID != 0, c.Device != "", c.Port != 0}
		for _, e := range append([]End{c.Local, c.Remote}, c.Either...) {
			given = append(given, e.Address.IsValid(), e.Socket.IsValid(), e.Host != "", e.LID != 0, e.QPN != 0, e.Service != 0)
		}
		n += (1 + c.Repeats) * len(slices.DeleteFunc(given, func(is bool) bool { return !is }))
	}
	return n
}

func widest(lines []pastedLine) (width, count int) {
	for _, line := range lines {
		if n := line.width(); n > width {
			width, count = n, 1
		} else if n == width {
			count++
		}
	}
	return width, count
}

// unwrap joins each line to the one before if separator gives something to put between them.
func unwrap(lines []pastedLine, now time.Time, separator func(whole string, last, next pastedLine) (string, bool)) (joined []pastedLine) {
	for i, line := range lines {
		if i > 0 && line.number == lines[i-1].number+1 && !startsMessage(line.text, now) {
			whole := &joined[len(joined)-1].text
			if between, ok := separator(*whole, lines[i-1], line); ok && len(*whole) < maxMessage {
				if between != "" {
					*whole, line.text = strings.TrimRight(*whole, " "), strings.TrimLeft(line.text, "> ")
				}
				*whole += between + line.text
				continue
			}
		}
		joined = append(joined, line)
	}
	return joined
}

// unwrapAtWidth undoes a terminal's breaks, which come in mid-word. likely tells whether the longest lines look like its work.
func unwrapAtWidth(lines []pastedLine, now time.Time) (joined []pastedLine, likely bool) {
	width, count := widest(lines)
	likely = slices.Contains([]int{80, 100, 120, 132, 160}, width)
	joined = unwrap(lines, now, func(_ string, last, next pastedLine) (string, bool) {
		// A copy drops the space at the end of a row, and a terminal does not indent.
		dropped := width - last.width()
		return strings.Repeat(" ", min(dropped, 1)), width >= narrowest && dropped <= 1 && !strings.HasPrefix(next.text, "  ") && (likely || count > 1 || !hasMarker(next.text))
	})
	return joined, likely || len(lines)-len(joined) > 1
}

// unwrapAtSpaces undoes the breaks of a mail or an editor, which indent or else come where the next word did not fit.
func unwrapAtSpaces(lines []pastedLine, now time.Time) []pastedLine {
	width, _ := widest(lines)
	return unwrap(lines, now, func(whole string, last, next pastedLine) (string, bool) {
		word, _, _ := strings.Cut(strings.TrimLeft(next.text, "> "), " ")
		full := last.width()+1+len(word) > width*3/4
		return " ", strings.HasPrefix(next.text, "  ") || full && (!hasMarker(next.text) || !hasForm(whole))
	})
}

// startsMessage reports whether a line has a prefix at its start, and so is not the rest of another.
func startsMessage(line string, now time.Time) bool {
	line = strings.TrimLeft(line, "> ")
	p := readPrefix(line[:min(len(line), headLength)], now)
	return p.uptime != 0 || p.pid != 0 || p.length > len("0: ") && line[0] == '[' || !p.stamp.time.IsZero() && !p.stamp.dateAssumed && p.stamp.start <= 1
}

func hasMarker(line string) bool {
	found, _ := findForms([]byte(line), nil)
	return slices.ContainsFunc(found, func(i int) bool { return forms[i].program != "" && forms[i].role != addition })
}

func hasForm(line string) bool {
	found, _ := findForms([]byte(line), nil)
	return slices.ContainsFunc(found, func(i int) bool { return forms[i].program != "" && forms[i].pattern.match(line) != nil })
}

// addPlain reads a short text for any values: as a clue if it has no error, or for an error that names no connection.
func addPlain(log *Log, lines []pastedLine, now time.Time) {
	var rest []string
	for _, line := range lines {
		if !hasForm(line.text) {
			rest = append(rest, line.text)
		}
	}
	plain, ok := readPlain(strings.Join(rest, " ; "), now)
	switch {
	case !ok:
	case len(log.Clues) == 0:
		plain.Line, plain.Text = lines[0].number, strings.ToValidUTF8(strings.TrimSpace(lines[0].text[:min(len(lines[0].text), maxText)]), "")
		log.Clues, log.Errors = []Clue{plain}, 1
	case len(log.Clues) == 1:
		c := &log.Clues[0]
		if c.Local == (End{}) && c.Remote == (End{}) && (c.Program == "" || c.Either == nil) {
			c.Either = plain.Either
			c.complete(&plain)
		}
		if from, to := c.Window(); from.IsZero() && to.IsZero() && c.Uptime == 0 && plain.Precision == time.Minute {
			c.setTime(stamp{time: plain.Time, precision: plain.Precision, zoneAssumed: plain.ZoneAssumed, dateAssumed: plain.DateAssumed})
		}
	}
}
