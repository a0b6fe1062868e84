// Package inventory shows a host's RDMA devices and QPs, as text and as JSON.
package inventory

import (
	"cmp"
	"encoding/json"
	"io"
	"strings"

	"github.com/rocecap/rocecap/internal/plaintext"
	"github.com/rocecap/rocecap/packet"
)

// WriteJSON writes a listing as an array, even if it is empty.
func WriteJSON[T Device | packet.QP](w io.Writer, items []T) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(append([]T{}, items...))
}

// writeTable aligns cells by their width on a terminal, and keeps them text. An empty cell shows a dash, so that awk
// finds each column in its place.
func writeTable(out *strings.Builder, indent string, rows [][]string) {
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], plaintext.Width(cell))
		}
	}
	for _, row := range rows {
		out.WriteString(indent)
		for i, cell := range row {
			cell = cmp.Or(cell, "-")
			out.WriteString(plaintext.Line(cell))
			if i < len(row)-1 {
				out.WriteString(strings.Repeat(" ", widths[i]-plaintext.Width(cell)+2))
			}
		}
		out.WriteByte('\n')
	}
}

const pageWidth = 100

// writeWrapped breaks text between words, and indents the lines that follow further.
func writeWrapped(out *strings.Builder, indent, text string) {
	line := indent
	for i, word := range strings.Fields(plaintext.Line(text)) {
		switch {
		case i == 0:
		case plaintext.Width(line)+1+plaintext.Width(word) > pageWidth:
			out.WriteString(line + "\n")
			line = indent + "  "
		default:
			line += " "
		}
		line += word
	}
	out.WriteString(line + "\n")
}
