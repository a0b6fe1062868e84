package text

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"unicode/utf16"
	"unicode/utf8"
)

// WriteJSON writes a value indented, through EscapeJSON, and with <, > and & left as they are.
func WriteJSON(w io.Writer, value any) error { return encodeJSON(w, value, "  ") }

// WriteJSONLine is WriteJSON on one line.
func WriteJSONLine(w io.Writer, value any) error { return encodeJSON(w, value, "") }

// MarshalJSON returns what WriteJSONLine writes, without the line end.
func MarshalJSON(value any) ([]byte, error) {
	var line bytes.Buffer
	err := WriteJSONLine(&line, value)
	return bytes.TrimSuffix(line.Bytes(), []byte("\n")), err
}

func encodeJSON(w io.Writer, value any, indent string) error {
	encoder := json.NewEncoder(EscapeJSON(w))
	encoder.SetIndent("", indent)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// EscapeJSON returns a writer that makes a stream of JSON safe for a terminal. JSON itself escapes only the controls below
// the space. This writer adds the rest of what Line escapes, such as DEL, C1 and bidirectional controls. Each write to it
// makes one write to w, so the lines of a log stay whole.
func EscapeJSON(w io.Writer) io.Writer { return &jsonEscaper{to: w} }

type jsonEscaper struct {
	to io.Writer
	// begun is the start of a character that the last write ended in.
	begun []byte
}

func (e *jsonEscaper) Write(p []byte) (int, error) {
	rest := p
	if len(e.begun) > 0 {
		rest, e.begun = slices.Concat(e.begun, p), nil
	}
	var escaped []byte
	for i := 0; i < len(rest); {
		if rest[i] <= '~' {
			i++
			continue
		}
		if !utf8.FullRune(rest[i:]) {
			rest, e.begun = rest[:i], bytes.Clone(rest[i:])
			break
		}
		r, size := utf8.DecodeRune(rest[i:])
		if isShown(r, size) {
			i += size
			continue
		}
		// Only a string can hold such a character, so there is no need to follow the syntax.
		escaped = append(escaped, rest[:i]...)
		for _, unit := range utf16.AppendRune(nil, r) {
			escaped = fmt.Appendf(escaped, `\u%04x`, unit)
		}
		rest, i = rest[i+size:], 0
	}
	if escaped != nil {
		rest = append(escaped, rest...)
	}
	if _, err := e.to.Write(rest); err != nil {
		return 0, err
	}
	return len(p), nil
}
