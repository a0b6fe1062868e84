package top

import (
	"math"
	"strconv"
	"strings"

	"github.com/charmbracelet/x/ansi"

	"github.com/rocecap/rocecap/internal/text"
)

const (
	unlimited = math.MaxInt32
	unknown   = "-"
)

// line is a line of output, whose text is safe for a terminal.
type line struct {
	text  string
	style style
}

// style is the parameters of an SGR sequence. A style only stresses what the text already says.
type style string

const (
	bar     style = "7"
	cursor  style = "1;7"
	strong  style = "1"
	caution style = "33"
	trouble style = "31"
)

// cut shortens safe text to the width, and marks that it did.
func cut(s string, width int) string { return ansi.Truncate(s, width, "~") }

func padding(s string, width int) string { return strings.Repeat(" ", max(0, width-text.Width(s))) }

func wrap(str string, s style, width int) (lines []line) {
	for _, part := range text.Wrap(str, width) {
		lines = append(lines, line{part, s})
	}
	return lines
}

// scaled writes a number in at most five characters, with a decimal prefix: 999, 1.23k, 12.3M, 123G.
func scaled(n float64) string {
	if n < 999.5 {
		return strconv.FormatFloat(n, 'f', 0, 64)
	}
	const prefixes = "kMGTPE"
	i := 0
	for n /= 1000; n >= 999.5 && i < len(prefixes)-1; i++ {
		n /= 1000
	}
	decimals := 0
	if n < 9.995 {
		decimals = 2
	} else if n < 99.95 {
		decimals = 1
	}
	return strconv.FormatFloat(n, 'f', decimals, 64) + prefixes[i:i+1]
}

func rate(bits *float64) string {
	if bits == nil {
		return unknown
	}
	return scaled(*bits)
}

// count is exact if it fits in five characters.
func count(n uint64) string {
	if n <= 99999 {
		return strconv.FormatUint(n, 10)
	}
	return scaled(float64(n))
}

// column is a column of a table. Numbers are aligned right.
type column struct {
	title  string
	width  int
	number bool
}

type columns []column

// widen makes room for a row of safe cells.
func (cs columns) widen(cells []string) {
	for i := range cs {
		cs[i].width = max(cs[i].width, len(cs[i].title), text.Width(cells[i]))
	}
}

func (cs columns) width() int {
	total := len(cs) - 1
	for _, c := range cs {
		total += c.width
	}
	return total
}

func (cs columns) titles() []string {
	titles := make([]string, len(cs))
	for i, c := range cs {
		titles[i] = c.title
	}
	return titles
}

func (cs columns) format(cells []string) string {
	parts := make([]string, len(cs))
	for i, c := range cs {
		cell := cut(cells[i], c.width)
		if c.number {
			parts[i] = padding(cell, c.width) + cell
		} else {
			parts[i] = cell + padding(cell, c.width)
		}
	}
	return strings.TrimRight(strings.Join(parts, " "), " ")
}
