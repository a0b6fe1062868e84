//go:build linux

package main

import (
	"os"
	"strconv"
	"strings"
)

// readText returns "" for a file that is absent, as files of /proc often are.
func readText(path string) string {
	content, _ := os.ReadFile(path)
	return string(content)
}

// procField returns the value of a file's first "name: value" line, or "".
func procField(path, name string) string {
	for line := range strings.Lines(readText(path)) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

// kibibytes turns "12 kB" into bytes, and anything else into 0.
func kibibytes(value string) int64 {
	n, _ := strconv.ParseInt(strings.TrimSuffix(strings.TrimSpace(value), " kB"), 10, 64)
	return n << 10
}
