package filter

import (
	"cmp"
	"strings"
	"unicode"

	"github.com/rocecap/rocecap/internal/text"
)

const (
	punctuation = "(),"
	// operators make up the symbols, and others that the lexer recognises so that the error can say what to write.
	operators = "&|!="
)

// symbols are tcpdump's other spellings of three words.
var symbols = map[string]string{"&&": "and", "||": "or", "!": "not"}

// token is a word or a punctuation mark. Its text is empty at the filter's end.
type token struct {
	text   string
	offset int
}

func (t token) is(word string) bool { return strings.EqualFold(t.word(), word) }

// word spells a symbol out.
func (t token) word() string { return cmp.Or(symbols[t.text], t.text) }

func (t token) quoted() string { return text.Quote(t.text) }

// keyword ignores case, and the colon of a label from a log, such as "GID:".
func (t token) keyword() string { return strings.ToLower(strings.TrimSuffix(t.text, ":")) }

// endsTest reports whether t may follow a complete test.
func (t token) endsTest() bool { return t.text == "" || t.is(")") || t.is("and") || t.is("or") }

// isSpace also accepts the invisible characters in text that was copied from a web page.
func isSpace(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' || r == '\u200b' }

// lexer cuts a filter into tokens, one ahead of the parser.
type lexer struct {
	text string
	next token
}

// take returns the next token and moves past it.
func (l *lexer) take() token {
	taken := l.next
	end := taken.offset + len(taken.text)
	if rest := strings.TrimLeftFunc(l.text[end:], isSpace); rest != "" {
		l.next = token{text: rest[:tokenLen(rest)], offset: len(l.text) - len(rest)}
	} else {
		l.next = token{offset: end}
	}
	return taken
}

// rest returns the text from the next token on.
func (l *lexer) rest() string { return l.text[l.next.offset:] }

func (l *lexer) skip(word string) bool {
	found := l.next.is(word)
	if found {
		l.take()
	}
	return found
}

// extendQuoted extends the next token to its closing quote, if it starts with a quote.
func (l *lexer) extendQuoted() {
	rest := l.rest()
	quoted := strings.TrimLeft(rest, "[{")
	if quoted == "" || quoted[0] != '"' && quoted[0] != '\'' {
		return
	}
	if end := strings.IndexByte(quoted[1:], quoted[0]); end >= 0 {
		l.next.text = rest[:len(rest)-len(quoted)+end+2]
	}
}

func tokenLen(s string) int {
	if strings.IndexByte(punctuation, s[0]) >= 0 {
		return 1
	}
	if strings.HasPrefix(s, "&&") || strings.HasPrefix(s, "||") {
		return 2
	}
	if s[0] == '!' && !strings.HasPrefix(s, "!=") {
		return 1
	}
	if rest := strings.TrimLeft(s, operators); len(rest) < len(s) {
		return len(s) - len(rest)
	}
	for _, opening := range []string{`@"`, `@'`, `"@`, `'@`} {
		if strings.HasPrefix(s, opening) {
			if end := strings.Index(s[2:], strings.Trim(opening, "@")); end >= 0 {
				return end + 3
			}
		}
	}
	stops := punctuation + operators
	if s[0] == '@' {
		stops = punctuation
	}
	if end := strings.IndexFunc(s, func(r rune) bool { return isSpace(r) || strings.ContainsRune(stops, r) }); end >= 0 {
		return end
	}
	return len(s)
}

// unquote removes a pair of quotes.
func unquote(s string) string {
	if last := len(s) - 1; last > 0 && s[0] == s[last] && (s[0] == '"' || s[0] == '\'') {
		return s[1:last]
	}
	return s
}
