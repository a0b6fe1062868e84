package capfile

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/rocecap/rocecap/packet"
)

// The kinds of structured comment. They and their fields are a stored format.
const (
	KindInterface = "interface"
	KindFilter    = "filter"
	KindGap       = "gap"
	KindContext   = "context"
	KindPort      = "port"
	KindQPs       = "qps"
	KindCounts    = "counts"
	KindCounters  = "counters"
)

const (
	versionKey     = " rocecap="
	commentVersion = "1"
	timeLayout     = "2006-01-02T15:04:05.000000000Z"

	namePattern = `[a-z][a-z0-9_]*`
	barePattern = `[A-Za-z0-9_.:/+-]+`
)

var (
	commentHead  = regexp.MustCompile(`^(` + namePattern + `)` + versionKey + `([0-9]+)`)
	commentKey   = regexp.MustCompile(`^ (` + namePattern + `)=`)
	leadingValue = regexp.MustCompile(`^` + barePattern)
)

// ErrPlainComment means that a comment is free text.
var ErrPlainComment = errors.New("not a rocecap comment")

// Comment is a comment for both people and programs: KIND rocecap=1 KEY=VALUE...
type Comment struct {
	Kind   string
	Fields []Field
}

// Field is a key and its value. A key may repeat.
type Field struct{ Key, Value string }

// String returns the stored form.
func (c Comment) String() string {
	b := []byte(c.Kind + versionKey + commentVersion)
	for _, field := range c.Fields {
		b = append(append(append(b, ' '), field.Key...), '=')
		if field.Value != "" && leadingValue.FindString(field.Value) == field.Value {
			b = append(b, field.Value...)
		} else {
			b = strconv.AppendQuote(b, field.Value)
		}
	}
	return string(b)
}

// Value returns the first value of key, or "".
func (c Comment) Value(key string) string {
	for _, field := range c.Fields {
		if field.Key == key {
			return field.Value
		}
	}
	return ""
}

// Count returns the first value of key, which is unknown unless it is a number.
func (c Comment) Count(key string) packet.Count {
	if n, err := strconv.ParseUint(c.Value(key), 10, 64); err == nil {
		return packet.Exactly(n)
	}
	return packet.Count{}
}

// ContextTime returns when the frame with a KindContext comment was captured.
func (c Comment) ContextTime() (int64, error) {
	at, err := time.Parse(timeLayout, c.Value("time"))
	if err != nil {
		return 0, invalidField(c, "time")
	}
	return at.UnixNano(), nil
}

// ParseComment reads the stored form. It returns ErrPlainComment for free text.
func ParseComment(text string) (Comment, error) {
	head := commentHead.FindStringSubmatch(text)
	if head == nil {
		return Comment{}, ErrPlainComment
	}
	if head[2] != commentVersion {
		return Comment{}, fmt.Errorf("a comment has format version %.20s: read the file with a newer rocecap", head[2])
	}
	c := Comment{Kind: head[1]}
	for rest := text[len(head[0]):]; rest != ""; {
		field, length := parseField(rest)
		if length == 0 {
			return Comment{}, fmt.Errorf("a comment is malformed at byte %d: expected KEY=VALUE", len(text)-len(rest))
		}
		c.Fields = append(c.Fields, field)
		rest = rest[length:]
	}
	return c, nil
}

// parseField returns the field at the start of text and its length, which is 0 if there is none.
func parseField(text string) (Field, int) {
	key := commentKey.FindStringSubmatch(text)
	if key == nil {
		return Field{}, 0
	}
	rest := text[len(key[0]):]
	if bare := leadingValue.FindString(rest); bare != "" {
		return Field{key[1], bare}, len(key[0]) + len(bare)
	}
	quoted, err := strconv.QuotedPrefix(rest)
	if err != nil || !strings.HasPrefix(quoted, `"`) {
		return Field{}, 0
	}
	value, err := strconv.Unquote(quoted)
	if err != nil {
		return Field{}, 0
	}
	return Field{key[1], value}, len(key[0]) + len(quoted)
}

func formatTime(nanoseconds int64) string {
	return time.Unix(0, nanoseconds).UTC().Format(timeLayout)
}
