package config

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/rocecap/rocecap/internal/text"
)

type remark struct {
	line int // 0 if unknown
	text string
}

func (r remark) Error() string { return r.text }

// report gathers the mistakes and warnings of one file.
type report struct {
	file               string
	mistakes, warnings []remark
}

func (r *report) fail(line int, path, format string, args ...any) {
	r.mistakes = append(r.mistakes, remark{line, path + ": " + fmt.Sprintf(format, args...)})
}

func (r *report) lines(remarks []remark) (lines []string) {
	slices.SortStableFunc(remarks, func(a, b remark) int { return cmp.Compare(a.line, b.line) })
	for _, remark := range remarks {
		place := r.file
		if remark.line > 0 {
			place = fmt.Sprintf("%s:%d", r.file, remark.line)
		}
		lines = append(lines, text.Line(place+": "+remark.text))
	}
	return lines
}

func (r *report) err() error {
	if len(r.mistakes) == 0 {
		return nil
	}
	return errors.New(strings.Join(r.lines(r.mistakes), "\n"))
}
