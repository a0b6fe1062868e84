package top

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/rocecap/rocecap/internal/plaintext"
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

// style is the parameters of an SGR sequence. None carries a meaning that the text lacks.
type style string

const (
	bar     style = "7"
	strong  style = "1"
	caution style = "33"
	trouble style = "31"
)

// widthOf returns the columns that safe text takes. Nearly all of a large table is ASCII, which needs no look-up.
func widthOf(text string) int {
	for i := range len(text) {
		if text[i] >= utf8.RuneSelf {
			return plaintext.Width(text)
		}
	}
	return len(text)
}

// fit splits safe text after as many characters as fit the width.
func fit(text string, width int) (head, rest string) {
	for i, r := range text {
		if width -= widthOf(string(r)); width < 0 {
			return text[:i], text[i:]
		}
	}
	return text, ""
}

// cut shortens safe text to the width, and marks that it did.
func cut(text string, width int) string {
	if widthOf(text) <= width {
		return text
	}
	if width < 1 {
		return ""
	}
	head, _ := fit(text, width-1)
	return head + "~"
}

func padding(text string, width int) string {
	return strings.Repeat(" ", max(0, width-widthOf(text)))
}

// wrap makes any text safe, and breaks it between words. The lines after the first are indented.
func wrap(text string, s style, width int) []line {
	const indent = "  "
	text = plaintext.Line(text)
	var lines []line
	// In less room than that, no character is sure to fit.
	for width >= len(indent)+2 && widthOf(text) > width {
		head, rest := fit(text, width)
		if i := strings.LastIndexByte(head, ' '); i > len(indent) && rest[0] != ' ' {
			head, rest = text[:i], text[i:]
		}
		lines = append(lines, line{head, s})
		text = indent + strings.TrimLeft(rest, " ")
	}
	return append(lines, line{text, s})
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

// count is exact for as long as it fits five characters.
func count(n uint64) string {
	if n <= 99999 {
		return strconv.FormatUint(n, 10)
	}
	return scaled(float64(n))
}

func plural(n uint64, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// column is a column of a table. Numbers are set to the right.
type column struct {
	title  string
	width  int
	number bool
}

type columns []column

// widen makes room for a row of safe cells.
func (cs columns) widen(cells []string) {
	for i := range cs {
		cs[i].width = max(cs[i].width, len(cs[i].title), widthOf(cells[i]))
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
