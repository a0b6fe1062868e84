package html

import (
	"fmt"
	"strings"
	"testing"
)

func suspectsPage(t *testing.T, labels int) string {
	t.Helper()
	m := &Matrix{Title: "<b>", Noun: "host", Focus: []int{labels - 1}, Marked: 1, Classes: []MatrixClass{
		{Name: "unknown", Shade: ShadeNone}, {Name: "healthy", Symbol: "✓", Shade: ShadeOK}, {Name: "failed", Symbol: "✕", Shade: ShadeError},
	}}
	for from := range labels {
		m.Labels = append(m.Labels, fmt.Sprintf("<img src=x>%d", from))
		for to := from % 3; to < labels; to += 3 {
			m.Cells = append(m.Cells, MatrixCell{From: from, To: to, Class: 1})
		}
	}
	m.Cells = append(m.Cells, MatrixCell{From: labels - 1, To: 1, Class: 2, Hint: `"><img src=x>`})
	var page strings.Builder
	if err := writeSuspects(&page, &Suspects{List: []Suspect{{Severity: "error", Summary: "<img src=x>"}, {Against: []string{"<img src=x>"}}}, Matrices: []*Matrix{m}}); err != nil {
		t.Fatal(err)
	}
	return page.String()
}

func TestAMatrixShowsOneBadPairAtAnySize(t *testing.T) {
	for labels, want := range map[int]string{4: ">failed</td>", 32: ">✕</td>", 33: `class="shade-error" d="M1 32h1v1h-1z"`, 1000: `class="shade-error" d="M0 124h1v1h-1z"`} {
		page := suspectsPage(t, labels)
		if !strings.Contains(page, want) || strings.Count(page, `<td class="shade-error"`) != 1 || strings.Contains(page, "<img") || len(page) > 300<<10 {
			t.Errorf("%d labels give %d bytes: %.3000s", labels, len(page), page[max(strings.Index(page, "<main>"), 0):])
		}
	}
}
