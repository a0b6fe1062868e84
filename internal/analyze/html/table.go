package html

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"
)

const (
	pageSize = 25
	// A table takes rows until their text reaches this many bytes.
	smallTable = 128 << 10
	largeTable = 2 << 20
)

// table is rows of text. One that is longer than a page gets a search box.
type table struct {
	Title           string
	Columns         []column
	Rows            [][]string
	Omitted         int
	room, cellLimit int
}

type column struct {
	Name    string
	Numeric bool
}

// newTable makes an empty table. A heading that starts with '#' is that of a numeric column.
func newTable(title string, headings ...string) *table {
	t := &table{Title: title, room: smallTable, cellLimit: maxCell}
	for _, heading := range headings {
		name, numeric := strings.CutPrefix(heading, "#")
		t.Columns = append(t.Columns, column{name, numeric})
	}
	return t
}

func (t *table) add(cells ...string) {
	if t.room <= 0 {
		t.Omitted++
		return
	}
	for i, cell := range cells {
		cells[i] = clip(cmp.Or(cell, none), t.cellLimit)
	}
	data, _ := json.Marshal(cells) // Strings always encode.
	t.room -= len(data) - 1        // Each cell counts with one comma, and the brackets do not.
	t.Rows = append(t.Rows, cells)
}

// dropEmptyColumns removes the columns in which no row has a value.
func (t *table) dropEmptyColumns() *table {
	for i := len(t.Columns) - 1; i >= 0; i-- {
		if slices.ContainsFunc(t.Rows, func(row []string) bool { return row[i] != none }) {
			continue
		}
		t.Columns = slices.Delete(t.Columns, i, i+1)
		for r, row := range t.Rows {
			t.Rows[r] = slices.Delete(row, i, i+1)
		}
	}
	return t
}

// PageSize is the number of rows on a page, or 0 if all fit on one.
func (t *table) PageSize() int {
	if len(t.Rows) > pageSize {
		return pageSize
	}
	return 0
}

// FirstPage is what shows without the script.
func (t *table) FirstPage() [][]string { return t.Rows[:min(len(t.Rows), pageSize)] }
