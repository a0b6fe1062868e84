package capfile

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/rocecap/rocecap/packet"
)

// The kinds of structured comment. They and their fields are a stored format.
const (
	kindInterface = "interface"
	kindFilter    = "filter"
	kindGap       = "gap"
	kindContext   = "context"
	kindPort      = "port"
	kindQPs       = "qps"
	kindCounts    = "counts"
	kindCounters  = "counters"
	kindTimeline  = "timeline"
	kindIncident  = "incident"
	kindTrigger   = "trigger"
	kindLink      = "link"
	kindCut       = "cut"
)

const (
	versionKey     = " rocecap="
	commentVersion = "1"
	timeLayout     = "2006-01-02T15:04:05.000000000Z"
)

// errFreeText means that a comment is free text.
var errFreeText = errors.New("not a rocecap comment")

// annotation is a comment for both people and programs: KIND rocecap=1 KEY=VALUE...
type annotation struct {
	Kind   string
	Fields []attribute
}

// attribute is a key and its value. A key may repeat.
type attribute struct{ Key, Value string }

// String returns the stored form.
func (c annotation) String() string {
	b := []byte(c.Kind + versionKey + commentVersion)
	for _, field := range c.Fields {
		b = append(append(append(b, ' '), field.Key...), '=')
		if bare, rest := cutWhile(field.Value, isBare); bare != "" && rest == "" {
			b = append(b, field.Value...)
		} else {
			b = strconv.AppendQuote(b, field.Value)
		}
	}
	return string(b)
}

// Value returns the first value of key, or "".
func (c annotation) Value(key string) string {
	for _, field := range c.Fields {
		if field.Key == key {
			return field.Value
		}
	}
	return ""
}

// Count returns the first value of key, which is unknown unless it is a number.
func (c annotation) Count(key string) packet.Count {
	if n, err := strconv.ParseUint(c.Value(key), 10, 64); err == nil {
		return packet.Exactly(n)
	}
	return packet.Count{}
}

// ContextTime returns when the frame with a kindContext comment was captured.
func (c annotation) ContextTime() (int64, error) {
	at, err := time.Parse(timeLayout, c.Value("time"))
	if err != nil {
		return 0, invalidField(c, "time")
	}
	return at.UnixNano(), nil
}

// parseAnnotation reads the stored form. It returns errFreeText for free text.
func parseAnnotation(text string) (annotation, error) {
	kind, rest := cutName(text)
	rest, marked := strings.CutPrefix(rest, versionKey)
	version, rest := cutWhile(rest, isDigit)
	if kind == "" || !marked || version == "" {
		return annotation{}, errFreeText
	}
	if version != commentVersion {
		return annotation{}, fmt.Errorf("a comment has format version %.20s: read the file with a newer rocecap", version)
	}
	c := annotation{Kind: kind}
	for rest != "" {
		field, after, ok := cutField(rest)
		if !ok {
			return annotation{}, fmt.Errorf("a comment is malformed at byte %d: expected KEY=VALUE", len(text)-len(rest))
		}
		c.Fields, rest = append(c.Fields, field), after
	}
	return c, nil
}

// cutField takes " KEY=VALUE" off the start of text.
func cutField(text string) (_ attribute, rest string, ok bool) {
	rest, spaced := strings.CutPrefix(text, " ")
	key, rest := cutName(rest)
	if rest, ok = strings.CutPrefix(rest, "="); !spaced || key == "" || !ok {
		return attribute{}, "", false
	}
	if !strings.HasPrefix(rest, `"`) {
		bare, rest := cutWhile(rest, isBare)
		return attribute{key, bare}, rest, bare != ""
	}
	quoted, _ := strconv.QuotedPrefix(rest) // empty on an error, which Unquote then refuses
	value, err := strconv.Unquote(quoted)
	return attribute{key, value}, rest[len(quoted):], err == nil
}

// cutName takes a kind or a key off the start of text.
func cutName(text string) (name, rest string) {
	if text == "" || !isLower(text[0]) {
		return "", text
	}
	return cutWhile(text, func(c byte) bool { return isLower(c) || isDigit(c) || c == '_' })
}

// cutWhile stands in for regular expressions, which are too slow for a table of 100,000 QPs.
func cutWhile(text string, in func(byte) bool) (prefix, rest string) {
	n := 0
	for n < len(text) && in(text[n]) {
		n++
	}
	return text[:n], text[n:]
}

func isLower(c byte) bool { return 'a' <= c && c <= 'z' }
func isDigit(c byte) bool { return '0' <= c && c <= '9' }

// isBare reports whether a value may have the character without being quoted.
func isBare(c byte) bool { return isLower(c|0x20) || isDigit(c) || strings.IndexByte("_.:/+-", c) >= 0 }

func formatTime(nanoseconds int64) string {
	return time.Unix(0, nanoseconds).UTC().Format(timeLayout)
}
