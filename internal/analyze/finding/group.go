package finding

import "github.com/rocecap/rocecap/internal/analyze/conn"

// Group is findings that are one problem.
type Group struct{}

// group gathers like findings, which have their causes and sentences by now.
func (l *List) group(*conn.Result) {}

// leadLine is the verdict's line for the finding that leads it.
func (l *List) leadLine(lead *Finding) string { return lead.String() }
