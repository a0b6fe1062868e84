package filter

import (
	"path/filepath"
	"slices"
	"strings"
)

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
		if err := p.entry(values, into); err != nil {
			return err
		}
		more = false
		for p.skip(",") {
			more = true
		}
		if p.skip("]") || p.skip("}") || p.next.endsTest() {
			break
		}
		if ahead := p.lexer; more && slices.Contains(values.labels, ahead.take().keyword()) && keywords[p.next.keyword()] == nil && !ahead.next.endsTest() {
			p.skipPreamble(values)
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

// entry reads one value of a list, with the words that belong to it.
func (p *parser) entry(values *valueType, into *Test) (err *Error) {
	value, length := values.pasted(p.rest())
	if length > 0 {
		p.next.text = p.rest()[:length]
	}
	word := p.take()
	if length == 0 {
		value = word.text
	}
	if values == netType && p.skip("mask") {
		if value, err = p.masked(word); err != nil {
			return err
		}
	}
	if err := p.item(value, values, into); err != nil {
		return err.at(word)
	}
	return nil
}

// skipPreamble skips what logs print ahead of a value: a label, an equals sign, and the table index in NCCL's "GID 3
// (0/10200C0FFFF0000)".
func (p *parser) skipPreamble(values *valueType) {
	if _, length := values.pasted(p.rest()); length > 0 {
		return
	}
	if slices.Contains(values.labels, p.next.keyword()) {
		p.take()
	}
	_ = p.skip("=") || p.skip(":")
	if ahead := p.lexer; values == gidType && isDecimal(ahead.take().text) && ahead.next.is("(") {
		p.lexer = ahead
	}
}

func (p *parser) item(word string, values *valueType, into *Test) *Error {
	path, isFile := listFile(word)
	if !isFile {
		return p.value(word, values, into)
	}
	if path == "" {
		return problem(`write @FILE or @"FILE NAME"`, `"@" needs a file name, bare or between two quotes`)
	}
	return p.file(expandHome(path), values, into)
}

// listFile returns the path in an @FILE word, which is "" if it is missing or its quote is not closed.
func listFile(word string) (path string, isFile bool) {
	path, isFile = strings.CutPrefix(unquote(word), "@")
	if path = unquote(path); strings.IndexAny(path, `"'`) == 0 {
		return "", isFile
	}
	return path, isFile
}

// ParseIn is Parse for a filter whose list files are relative to a folder. The filter's text names them in full.
func ParseIn(folder, s string) (*Filter, error) {
	var full strings.Builder
	copied, l := 0, lexer{text: s}
	for l.take(); l.next.text != ""; {
		word := l.take()
		path, isFile := listFile(word.text)
		if !isFile || path == "" || filepath.IsAbs(path) || path[0] == '/' || strings.HasPrefix(path, "~/") {
			continue
		}
		quote := `"`
		if path = filepath.Join(folder, path); strings.Contains(path, quote) {
			quote = "'"
		}
		full.WriteString(s[copied:word.offset] + "@" + quote + path + quote)
		copied = word.offset + len(word.text)
	}
	return Parse(full.String() + s[copied:])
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
	if p.entries[values.plural]++; values.limit > 0 && p.entries[values.plural] > values.limit {
		return problem(values.pastLimit, "more than the limit of %d,%03d %s in one filter", values.limit/1000, values.limit%1000, values.plural)
	}
	return nil
}
