package filter

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/rocecap/rocecap/internal/text"
)

// maxFileSize bounds each list file, and the text of all of a filter's together.
const maxFileSize = 16 << 20

// errorCell is what a spreadsheet saves for a formula without a result, such as #N/A or #REF!. It is not a comment.
var errorCell = regexp.MustCompile(`^#((?i:N/[ABD]|Н/Д)|NV|[¡¿]?\p{Lu}[\p{Lu}/_0]*[!?])"?( *($|[,;\t\n])| +(#|[[:xdigit:]]*[0-9:]))`)

// cutComment returns a line without its comment and its error cells, and the first of those.
func cutComment(line string) (cells, failed string, hasComment bool) {
	var kept strings.Builder
	for {
		i := strings.IndexByte(line, '#')
		if i < 0 {
			return kept.String() + line, failed, false
		}
		kept.WriteString(line[:i])
		match := errorCell.FindStringSubmatchIndex(line[i:])
		if match == nil {
			return kept.String(), failed, true
		}
		if failed == "" {
			failed = line[i:][:match[3]]
		}
		line = line[i+match[3]:]
	}
}

func isCellBreak(r rune) bool { return r == ',' || r == ';' }

// hasEmptyCell reports whether a line has "", or nothing between two separators or two tabs.
func hasEmptyCell(cells string) bool {
	empty := true
	for _, r := range cells {
		switch {
		case isCellBreak(r) && empty:
			return true
		case !isSpace(r):
			empty = isCellBreak(r)
		}
	}
	return strings.Contains(cells, `""`) || strings.Contains(strings.TrimFunc(cells, isSpace), "\t\t")
}

// skipped counts the lines that have a cell without a value.
type skipped struct {
	lines, first int
	cell         string
}

func (s *skipped) add(line int, cell string) {
	if s.lines++; s.first == 0 || line < s.first {
		s.first, s.cell = line, cell
	}
}

func (s *skipped) warning(path string, values *valueType) string {
	more := ""
	if s.lines > 1 {
		more = fmt.Sprintf(", as in %s", text.Count(s.lines-1, "more line"))
	}
	return fmt.Sprintf("%s, line %d: %s is skipped%s: if %s are missing there, fill them in", text.Line(path), s.first, s.cell, more, values.plural)
}

func (p *parser) file(path string, values *valueType, into *Test) *Error {
	const layout = "a list file has values separated by lines, commas or spaces, and # comments"

	s, cause := text.ReadFile(path, maxFileSize)
	if cause != nil {
		return &Error{Problem: cause.Error(), Suggestion: `name a text file of values, as @"FILE NAME" if it has spaces`, cause: cause}
	}
	if p.fileBytes += len(s); p.fileBytes > maxFileSize {
		return problem("name each file once, and trim its comments", "the list files together are larger than the limit of %s", text.Size(maxFileSize))
	}
	var holes skipped
	// In a saved column an empty cell is a blank line. One next to a comment, or after the last value, is only layout.
	before, number, lastCells := p.entries[values.plural], 0, 0
	for line := range strings.Lines(s) {
		number++
		cells, failed, hasComment := cutComment(line)
		if failed == "" && strings.TrimFunc(cells, isSpace) == "" {
			if hasComment {
				lastCells = 0
			}
			continue
		}
		for blank := lastCells + 1; lastCells > 0 && blank < number; blank++ {
			holes.add(blank, "an empty cell")
		}
		if lastCells = number; failed != "" {
			holes.add(number, "the cell "+text.Line(failed))
		} else if hasEmptyCell(cells) {
			holes.add(number, "an empty cell")
		}
		if err := p.cells(cells, values, into); err != nil {
			err.Problem = fmt.Sprintf("%s, line %d: %s", text.Line(path), number, err.Problem)
			return err
		}
	}
	if p.entries[values.plural] == before {
		return problem(layout, "%s lists no %s", text.Line(path), values.plural)
	}
	if holes.lines > 0 {
		p.warnings = append(p.warnings, holes.warning(path, values))
	}
	return nil
}

func (p *parser) cells(line string, values *valueType, into *Test) *Error {
	isBreak := func(r rune) bool { return isSpace(r) || isCellBreak(r) }
	for line = strings.TrimLeftFunc(line, isBreak); line != ""; line = strings.TrimLeftFunc(line, isBreak) {
		word, length := values.pasted(line)
		if length == 0 && values.field == FieldGID {
			word, length = nvmeDetail.match(line)
		}
		if length == 0 {
			if length = strings.IndexFunc(line, isBreak); length < 0 {
				length = len(line)
			}
			word = line[:length]
		}
		line = line[length:]
		// A label is a column's heading, or was copied from a log.
		if strings.Trim(word, `[]{}"`) == "" || slices.Contains(values.labels, token{text: unquote(word)}.keyword()) {
			continue
		}
		if err := p.value(word, values, into); err != nil {
			return err
		}
	}
	return nil
}

// expandHome expands ~/, which a shell leaves alone after an "@".
func expandHome(path string) string {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		if home, err := os.UserHomeDir(); err == nil {
			return filepath.Join(home, rest)
		}
	}
	return path
}
