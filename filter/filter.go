// Package filter is rocecap's filter language, which selects RoCE frames:
//
//	gid 192.0.2.1 and qpn 0x12,0x13
//
// [Parse] reads a filter, [Filter.Match] applies it in Go, and [Compile] turns
// several into a [Program] that selects the same frames in the kernel.
// [Filter.Bind] resolves the tests that name this host's queue pairs.
// docs/filters.md describes the language.
package filter

import (
	"slices"
	"strings"

	"github.com/rocecap/rocecap/roce"
)

// Filter is a parsed filter. It never changes, and is safe for concurrent use.
// The zero Filter is the empty one, which matches every RoCE frame.
type Filter struct {
	text     string
	root     *node // nil when empty
	warnings []string
	pauses   bool
}

// Parse reads a filter, and any list files that it names with @FILE: take the
// text only from somebody who may read this process's files. Every error is an
// [*Error].
func Parse(text string) (*Filter, error) {
	var p parser
	root, err := p.parse(text)
	if err == nil && root != nil {
		root = simplify(root, false)
		err = checkTestCount(root)
	}
	if err != nil {
		err.Text = text
		return nil, err
	}
	f := &Filter{text: oneLine(text), root: root, warnings: p.warnings}
	f.judgePauses()
	return f, nil
}

// Reads reports whether the filter has a test of one of the fields. A nil Filter has none.
func (f *Filter) Reads(fields ...Field) bool {
	return f != nil && f.root != nil && slices.ContainsFunc(f.root.leaves(nil), func(n *node) bool { return slices.Contains(fields, n.test.Field) })
}

// Warnings tell of the cells in list files that have no value, and of a pfc that can never hold.
func (f *Filter) Warnings() []string { return f.warnings }

// String returns the text as it was given, on one line.
func (f *Filter) String() string { return f.text }

// Match reports whether the filter selects p, whose Parse must have succeeded.
// It does not allocate. A nil Filter matches nothing.
func (f *Filter) Match(p *roce.Packet) bool {
	return f != nil && (f.root == nil || f.root.match(p))
}

func oneLine(text string) string {
	var parts []string
	for part := range strings.FieldsFuncSeq(text, func(r rune) bool { return r != ' ' && isSpace(r) }) {
		if part = strings.Trim(part, " "); part != "" {
			parts = append(parts, part)
		}
	}
	return strings.Join(parts, " ")
}
