package filter

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/rocecap/rocecap/internal/text"
)

// Error says what is wrong with a filter, and where. The wording may change.
type Error struct {
	// Text is the whole filter.
	Text string
	// Offset and Length place the bad word in Text, in bytes. Length is 0 where
	// the filter ends too early.
	Offset, Length int
	// Problem and Suggestion are one line each, and safe for a terminal.
	Problem, Suggestion string

	cause error
}

func problem(suggestion, format string, args ...any) *Error {
	return &Error{Problem: fmt.Sprintf(format, args...), Suggestion: suggestion}
}

func (e *Error) at(t token) *Error {
	e.Offset, e.Length = t.offset, len(t.text)
	return e
}

// Error returns three lines: the problem, the filter around the bad word, and
// carets under that word followed by the suggestion.
func (e *Error) Error() string {
	const context, longestWord = 36, 64

	start := min(max(e.Offset, 0), len(e.Text))
	end := min(start+max(e.Length, 0), len(e.Text))
	before := e.Text[strings.LastIndexAny(e.Text[:start], "\r\n")+1 : start]
	after := e.Text[end:]
	if lineEnd := strings.IndexAny(after, "\r\n"); lineEnd >= 0 {
		after = after[:lineEnd]
	}
	before, word, after := untab(tail(before, context)), untab(head(e.Text[start:end], longestWord)), untab(head(after, context))

	where := ""
	if strings.Contains(strings.TrimSpace(e.Text), "\n") {
		where = fmt.Sprintf(", line %d", 1+strings.Count(e.Text[:start], "\n"))
	}
	return fmt.Sprintf("bad filter%s: %s\n  %s\n  %s%s %s", where, e.Problem, text.Line(before+word+after),
		strings.Repeat(" ", text.Width(before)), strings.Repeat("^", max(text.Width(word), 1)), e.Suggestion)
}

// Unwrap returns the reason why a list file could not be read, or nil.
func (e *Error) Unwrap() error { return e.cause }

func untab(s string) string { return strings.ReplaceAll(s, "\t", " ") }

func head(s string, runes int) string {
	if start := fmt.Sprintf("%.*s", runes, s); start != s {
		return start + "..."
	}
	return s
}

func tail(s string, runes int) string {
	start := len(s)
	for range runes {
		_, size := utf8.DecodeLastRuneInString(s[:start])
		start -= size
	}
	if start == 0 {
		return s
	}
	return "..." + s[start:]
}
