package html

import (
	"cmp"
	_ "embed"
	"fmt"
	"slices"
	"strings"
)

var (
	//go:embed matrix.html
	matrixTemplate string
	//go:embed matrix.css
	matrixStyle string
)

const (
	// Up to wordyLabels, a cell has room for words. Up to tabledLabels, each pair has a cell of its own.
	wordyLabels, tabledLabels = 10, 32
	// closeUpLabels is how many labels the table beside an overview has.
	closeUpLabels = 20
	// The overview has at most so many squares a side, and so many labels.
	mostSquares, mostTicks = 125, 25
	// overviewSide is its size, and overviewMargin the room for its labels, in pixels.
	overviewSide, overviewMargin = 750.0, 110.0
	maxLabel                     = 64
)

// Matrix shows something of what each of some senders sent to each other, such as hosts or ranks.
type Matrix struct {
	Title, Lead string
	// Noun is what a label names.
	Noun   string
	Labels []string
	// Classes are from the least to the most notable. The first is that of a pair without a cell.
	Classes []MatrixClass
	Cells   []MatrixCell
	// Focus has the labels that matter most, best first, for the close-up of a large matrix. The first Marked are set in bold.
	Focus  []int
	Marked int
}

// MatrixClass is one colour of a matrix.
type MatrixClass struct {
	Name, Meaning string
	// Symbol stands for Name in a small cell, so that colour is never the only sign.
	Symbol string
	Shade  Shade
}

// Shade is a class of matrix.css.
type Shade string

// The shades: those of states, and then a scale for amounts.
const (
	ShadeNone    Shade = "none"
	ShadeOK      Shade = "ok"
	ShadeWarning Shade = "warning"
	ShadeUnsure  Shade = "unsure"
	ShadeLater   Shade = "later"
	ShadeError   Shade = "error"
	ShadeLeast   Shade = "least"
	ShadeLess    Shade = "less"
	ShadeMore    Shade = "more"
	ShadeMost    Shade = "most"
)

// MatrixCell is what one label sent to another.
type MatrixCell struct {
	From, To, Class int
	// Text takes the place of the class's name, and Hint shows under the pointer.
	Text, Hint string
}

// matrixView is what the template shows.
type matrixView struct {
	*Matrix
	Legend   []MatrixClass
	Table    matrixTable
	Overview *matrixOverview
}

type matrixLabel struct {
	Text   string
	Marked bool
	// At is its place along a side of the overview.
	At float64
}

type matrixTable struct {
	Caption string
	Wordy   bool
	Labels  []matrixLabel
	Rows    [][]matrixTableCell
}

type matrixTableCell struct {
	Shade      Shade
	Text, Hint string
}

type matrixOverview struct {
	Caption            string
	Side, Margin, Size float64
	Squares            int
	Labels             []matrixLabel
	Paths              []matrixPath
}

type matrixPath struct {
	Shade Shade
	D     string
}

// view returns nil for a nil matrix.
func (m *Matrix) view() *matrixView {
	if m == nil {
		return nil
	}
	v := &matrixView{Matrix: m}
	used := map[int]bool{0: true}
	for _, c := range m.Cells {
		used[c.Class] = true
	}
	for i, class := range slices.Backward(m.Classes) {
		if used[i] {
			v.Legend = append(v.Legend, class)
		}
	}
	shown := make([]int, len(m.Labels))
	for i := range shown {
		shown[i] = i
	}
	if len(shown) > tabledLabels {
		shown = m.closeUp()
		v.Overview = m.overview()
	}
	if v.Table = m.table(shown); v.Overview != nil {
		v.Table.Caption = fmt.Sprintf("The %d of %s that matter most", len(shown), plural(len(m.Labels), m.Noun))
	}
	return v
}

func (m *Matrix) label(i int) matrixLabel {
	return matrixLabel{Text: clip(m.Labels[i], maxLabel), Marked: slices.Contains(m.Focus[:m.Marked], i)}
}

// closeUp takes the focus, and fills up with the labels that have the most notable cells.
func (m *Matrix) closeUp() []int {
	weights, order := make([]int, len(m.Labels)), make([]int, len(m.Labels))
	for _, c := range m.Cells {
		weights[c.From], weights[c.To] = max(weights[c.From], c.Class), max(weights[c.To], c.Class)
	}
	for place, i := range slices.Backward(m.Focus) {
		weights[i] = len(m.Classes) + len(m.Focus) - place
	}
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return weights[b] - weights[a] })
	return slices.Sorted(slices.Values(order[:closeUpLabels]))
}

func (m *Matrix) table(shown []int) matrixTable {
	t, places := matrixTable{Wordy: len(shown) <= wordyLabels}, map[int]int{}
	cell := func(c MatrixCell) matrixTableCell {
		class := m.Classes[c.Class]
		told := matrixTableCell{class.Shade, class.Symbol, fmt.Sprintf("%s to %s: %s", m.Labels[c.From], m.Labels[c.To], cmp.Or(c.Hint, c.Text, class.Name))}
		if t.Wordy {
			told.Text = cmp.Or(c.Text, class.Name)
		}
		return told
	}
	for place, from := range shown {
		row := make([]matrixTableCell, len(shown))
		for column, to := range shown {
			if from != to {
				row[column] = cell(MatrixCell{From: from, To: to})
			}
		}
		places[from], t.Labels, t.Rows = place, append(t.Labels, m.label(from)), append(t.Rows, row)
	}
	for _, c := range m.Cells {
		row, hasRow := places[c.From]
		if column, hasColumn := places[c.To]; hasRow && hasColumn {
			t.Rows[row][column] = cell(c)
		}
	}
	return t
}

// overview gives a square the most notable class among its pairs, so that one bad pair in a million still shows.
func (m *Matrix) overview() *matrixOverview {
	share := (len(m.Labels) + mostSquares - 1) / mostSquares
	side := (len(m.Labels) + share - 1) / share
	o := &matrixOverview{Side: overviewSide, Margin: overviewMargin, Size: overviewSide + overviewMargin + 4, Squares: side, Caption: "All " + plural(len(m.Labels), m.Noun)}
	if share > 1 {
		o.Caption += fmt.Sprintf(". A square stands for %d by %d of them, and shows its most notable pair", share, share)
	}
	squares := make([]int, side*side)
	for _, c := range m.Cells {
		at := c.From/share*side + c.To/share
		squares[at] = max(squares[at], c.Class)
	}
	paths := make([]strings.Builder, len(m.Classes))
	for at := 0; at < len(squares); {
		run := 1
		for (at+run)%side != 0 && squares[at+run] == squares[at] {
			run++
		}
		fmt.Fprintf(&paths[squares[at]], "M%d %dh%dv1h-%dz", at%side, at/side, run, run)
		at += run
	}
	for i, class := range m.Classes[1:] {
		if d := paths[i+1].String(); d != "" {
			o.Paths = append(o.Paths, matrixPath{class.Shade, d})
		}
	}
	const lineHeight, longest = 12, 16
	ticks := slices.Clone(m.Focus[:min(m.Marked, mostTicks)])
	for i := 0; i < len(m.Labels); i += (len(m.Labels) + mostTicks - 1) / mostTicks {
		ticks = append(ticks, i)
	}
	for _, i := range ticks {
		label := m.label(i)
		label.Text, label.At = clip(label.Text, longest), float64((2*(i/share)+1)*int(overviewSide)/side)/2
		if !slices.ContainsFunc(o.Labels, func(l matrixLabel) bool { return max(l.At-label.At, label.At-l.At) < lineHeight }) {
			o.Labels = append(o.Labels, label)
		}
	}
	return o
}
