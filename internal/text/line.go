// Package text reads what people type and writes what they read: files, sizes,
// durations and counts. It also makes text from users or the wire safe to show.
package text

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Line returns s fit for one line of a terminal. Control characters, invalid
// UTF-8, and invisible characters such as bidirectional overrides are written
// as Go escapes. Backslashes stay, so a second pass changes nothing.
func Line(s string) string {
	if !strings.ContainsFunc(s, func(r rune) bool { return r < ' ' || r > '~' }) {
		return s
	}
	var out strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if isShown(r, size) {
			out.WriteString(s[:size])
		} else {
			quoted := strconv.QuoteToASCII(s[:size])
			out.WriteString(quoted[1 : len(quoted)-1])
		}
		s = s[size:]
	}
	return out.String()
}

// isShown reports whether a decoded character can go to a terminal as it is.
func isShown(r rune, size int) bool { return unicode.IsGraphic(r) && (r != utf8.RuneError || size > 1) }

// Quote returns s in double quotes for a message: escaped as by Line, and cut
// short if it would crowd out the rest.
func Quote(s string) string {
	const longest = 64
	count := 0
	for i := range s {
		if count++; count > longest {
			s = s[:i] + "..."
			break
		}
	}
	return `"` + Line(s) + `"`
}
