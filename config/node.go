package config

import (
	"fmt"
	"slices"
)

// Limits on a file, far above what 32 policies need.
const (
	maxFileSize = 256 << 10
	maxDepth    = 16
	maxNodes    = 20000
	maxText     = 4 << 20 // once YAML's aliases are expanded
)

type shape uint8

const (
	null shape = iota
	scalar
	list
	mapping
)

func (s shape) String() string {
	return [...]string{"nothing", "a single value", "a list", "a group of keys"}[s]
}

// node is a value as it was typed. No format gets to decide that it is a number
// or a boolean: the key that it belongs to does.
type node struct {
	shape    shape
	key      string // in a mapping
	line     int    // 0 for a default
	text     string
	children []*node
}

// syntaxError is a mistake that stops the reading of a file.
type syntaxError struct {
	line int
	text string
}

func (e *syntaxError) Error() string { return e.text }

func syntax(line int, format string, args ...any) error {
	return &syntaxError{line, fmt.Sprintf(format, args...)}
}

// allowance counts what a tree has used of the limits.
type allowance struct{ nodes, text int }

func (a *allowance) spend(line, depth, text int) error {
	a.nodes++
	a.text += text
	switch {
	case depth > maxDepth:
		return syntax(line, "values are nested more than %d deep, or an alias contains itself", maxDepth)
	case a.nodes > maxNodes || a.text > maxText:
		return syntax(line, "the file has too many values, counting each use of an alias: the limit is %d, or 4 MiB", maxNodes)
	}
	return nil
}

// lineIndex holds the offset of each newline.
type lineIndex []int

func indexLines(data []byte) (index lineIndex) {
	for i, b := range data {
		if b == '\n' {
			index = append(index, i)
		}
	}
	return index
}

func (index lineIndex) at(offset int) int {
	before, _ := slices.BinarySearch(index, offset)
	return before + 1
}
