package config

import (
	"bytes"
	"fmt"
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

// node is a value as it was typed. Its key, not the file's format, decides
// whether it is a number, a switch or a name.
type node struct {
	shape    shape
	key      string // in a mapping
	line     int    // 0 if unknown
	text     string
	children []*node
}

// syntax returns a mistake that stops the reading of a file.
func syntax(line int, format string, args ...any) error {
	return remark{line, fmt.Sprintf(format, args...)}
}

// lineAt returns the number of the line that holds a byte.
func lineAt(data []byte, offset int) int { return 1 + bytes.Count(data[:max(offset, 0)], []byte("\n")) }
