package filter

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/rocecap/rocecap/internal/plaintext"
	"github.com/rocecap/rocecap/internal/units"
)

// maxFileSize bounds each list file, and the text of all of a filter's together.
const maxFileSize = 16 << 20

// list reads the values that follow a keyword.
func (p *parser) list(keyword token, values *valueType, into *Test) *Error {
	p.skipPreamble(values)
	open := p.next
	parenthesized := p.skip("(")
	_ = p.skip("[") || p.skip("{")
	if p.next.endsTest() || p.next.is(",") {
		return problem("for example: "+values.example, "%s needs a value", keyword.quoted()).at(p.next)
	}
	for more := true; more; {
		if values == nameType {
			p.extendQuoted()
		}
		word := p.take()
		if err := p.item(word.text, values, into); err != nil {
			return err.at(word)
		}
		more = false
		for p.skip(",") {
			more = true
		}
		if p.skip("]") || p.skip("}") || p.next.endsTest() {
			break
		}
		if more && startsTest(p.next) && values != opcodeType && values != nameType {
			return explainMissingOperator(p.next)
		}
	}
	switch {
	case !parenthesized || p.skip(")"):
		return nil
	case p.next.text == "":
		return unclosed(open)
	}
	return problem("for example: "+values.example, "values are separated by commas, not by %s", p.next.quoted()).at(p.next)
}

// skipPreamble passes what logs print ahead of a value: a label, an equals
// sign, and the table index in NCCL's "GID 3 (0/10200C0FFFF0000)".
func (p *parser) skipPreamble(values *valueType) {
	if slices.Contains(values.labels, p.next.keyword()) {
		p.take()
	}
	_ = p.skip("=") || p.skip(":")
	if ahead := p.lexer; values == gidType && isDecimal(ahead.take().text) && ahead.next.is("(") {
		p.lexer = ahead
	}
}

func (p *parser) item(word string, values *valueType, into *Test) *Error {
	path, isFile := strings.CutPrefix(unquote(word), "@")
	if !isFile {
		return p.value(word, values, into)
	}
	if path = unquote(path); path == "" || strings.ContainsAny(path[:1], `"'`) {
		return problem(`write @FILE or @"FILE NAME"`, `"@" needs a file name, bare or between two quotes`)
	}
	return p.file(expandHome(path), values, into)
}

func (p *parser) value(word string, values *valueType, into *Test) *Error {
	if err := values.add(into, unquote(strings.TrimRight(strings.TrimLeft(word, "[{"), "]};"))); err != nil {
		if suggestion, ok := foreignSuggestion(word); ok {
			err.Suggestion = suggestion
		}
		if err.Suggestion == "" {
			err.Suggestion = "for example: " + values.example
		}
		return err
	}
	if p.entries[values]++; values.limit > 0 && p.entries[values] > values.limit {
		return problem(values.pastLimit, "more than the limit of %d,%03d %s in one filter", values.limit/1000, values.limit%1000, values.plural)
	}
	return nil
}

func (p *parser) file(path string, values *valueType, into *Test) *Error {
	const layout = "a list file has values separated by lines, commas or spaces, and # comments"

	text, cause := plaintext.ReadFile(path, maxFileSize)
	if cause != nil {
		return &Error{Problem: cause.Error(), Suggestion: `name a text file of values, as @"FILE NAME" if it has spaces`, cause: cause}
	}
	if p.fileBytes += len(text); p.fileBytes > maxFileSize {
		return problem("name each file once, and trim its comments", "the list files together are larger than the limit of %s", units.Size(maxFileSize))
	}
	before, lineNumber := p.entries[values], 0
	for line := range strings.Lines(text) {
		lineNumber++
		line, _, _ = strings.Cut(line, "#")
		for word := range strings.FieldsFuncSeq(line, func(r rune) bool { return isSpace(r) || r == ',' || r == ';' }) {
			// A label is a column's heading, or came along from a log.
			if strings.Trim(word, `[]{}"`) == "" || slices.Contains(values.labels, token{text: unquote(word)}.keyword()) {
				continue
			}
			if err := p.value(word, values, into); err != nil {
				err.Problem = fmt.Sprintf("%s, line %d: %s", plaintext.Line(path), lineNumber, err.Problem)
				return err
			}
		}
	}
	if p.entries[values] == before {
		return problem(layout, "%s lists no %s", plaintext.Line(path), values.plural)
	}
	return nil
}

// expandHome does what a shell would have, but for the "@".
func expandHome(path string) string {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		if home, err := os.UserHomeDir(); err == nil {
			return filepath.Join(home, rest)
		}
	}
	return path
}
