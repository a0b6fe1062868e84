// Package inventory shows a host's RDMA devices and QPs, as text and as JSON.
package inventory

import (
	"cmp"

	"github.com/rocecap/rocecap/internal/text"
)

// writeTable shows a dash in an empty cell, so that awk finds each column in its place.
func writeTable(out *text.Page, indent string, rows [][]string) {
	for _, row := range rows {
		for i := range row {
			row[i] = cmp.Or(row[i], "-")
		}
	}
	out.Table(indent, rows)
}

const pageWidth = 100

func writeWrapped(out *text.Page, indent, s string) {
	for _, line := range text.Wrap(s, pageWidth-len(indent)) {
		out.Linef("%s%s", indent, line)
	}
}
