// Package plaintext reads text as people save it, and makes text from users or
// the wire safe to show.
package plaintext

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/width"
)

// Line returns s fit for one line of a terminal. Control characters, invalid
// UTF-8, and invisible characters such as bidirectional overrides are written
// as Go escapes. Backslashes stay, so a second pass changes nothing.
func Line(s string) string {
	var out strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if unicode.IsGraphic(r) && (r != utf8.RuneError || size > 1) {
			out.WriteString(s[:size])
		} else {
			quoted := strconv.QuoteToASCII(s[:size])
			out.WriteString(quoted[1 : len(quoted)-1])
		}
		s = s[size:]
	}
	return out.String()
}

// Width returns the number of terminal columns that Line(s) takes.
func Width(s string) int {
	columns := 0
	for _, r := range Line(s) {
		switch kind := width.LookupRune(r).Kind(); {
		case unicode.In(r, unicode.Mn, unicode.Me):
		case kind == width.EastAsianWide, kind == width.EastAsianFullwidth:
			columns += 2
		default:
			columns++
		}
	}
	return columns
}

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
