package text

import (
	"fmt"
	"io"
	"strings"

	"github.com/charmbracelet/x/ansi"
)

// Width returns the number of terminal columns that Line(s) takes.
func Width(s string) int { return ansi.StringWidth(Line(s)) }

// Wrap breaks Line(s) between words into lines of at most width columns, and indents all but the first.
func Wrap(s string, width int) []string {
	const indent = "  "
	// In fewer columns than this, a wide character may not fit at all.
	if s = Line(s); Width(s) <= width || width < len(indent)+2 {
		return []string{s}
	}
	// The library also breaks at hyphens, which would split flags and paths.
	// They are hidden as a private-use character, which Line never leaves.
	const hyphen = "\ue000"
	wrapped := ansi.Wrap(strings.ReplaceAll(s, "-", hyphen), width-len(indent), "")
	return strings.Split(strings.NewReplacer(hyphen, "-", "\n", "\n"+indent).Replace(wrapped), "\n")
}

// Page gathers lines that are safe for a terminal. Its zero value is empty.
type Page struct{ lines strings.Builder }

// Linef adds one line, escaped as by Line.
func (p *Page) Linef(format string, args ...any) {
	p.lines.WriteString(Line(fmt.Sprintf(format, args...)) + "\n")
}

// Table adds rows, which must be equally long, with their cells aligned two spaces apart.
func (p *Page) Table(indent string, rows [][]string) {
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], Width(cell))
		}
	}
	for _, row := range rows {
		line := indent
		for i, cell := range row[:len(row)-1] {
			line += cell + strings.Repeat(" ", widths[i]-Width(cell)+2)
		}
		p.Linef("%s%s", line, row[len(row)-1])
	}
}

func (p *Page) String() string { return p.lines.String() }

// Print writes the page with one call to w.
func (p *Page) Print(w io.Writer) error {
	_, err := io.WriteString(w, p.String())
	return err
}
