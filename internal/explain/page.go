package explain

import (
	"github.com/rocecap/rocecap/internal/analyze"
	"github.com/rocecap/rocecap/internal/analyze/html"
)

// SavePage writes the report of what was found, under the rest of the answer.
func (a *Answer) SavePage(path string) (err error) {
	report := a.Report
	if report == nil {
		if report, err = analyze.OfHost(nil, nil, nil); err != nil {
			return err
		}
	}
	preface := html.Preface{Title: a.understood(), Names: a.hostNames.Beside}
	if a.matrix != nil {
		preface.Matrix = a.matrix()
	}
	if a.Verdict != report.Verdict || a.Report == nil {
		preface.Lines = []string{a.Verdict}
	}
	for _, s := range a.sections() {
		preface.Lines = append(append(preface.Lines, s.title), s.lines...)
	}
	for i, line := range preface.Lines {
		preface.Lines[i] = a.hostNames.Beside(line)
	}
	if !a.asked.IsZero() {
		preface.Marks = []html.Mark{{Time: a.asked, Label: "the " + a.Understood.Input}}
	}
	report.Verdict = a.hostNames.Beside(a.Verdict)
	return html.SaveWith(path, report, preface)
}
