// Package source chooses how to capture on each target, and opens it.
package source

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/packet"
)

// Kind is a way of getting frames.
type Kind string

// The values of --source.
const (
	Auto Kind = "auto"
	TC   Kind = "tc"
	XDP  Kind = "xdp"
)

// Kinds lists the values of --source.
var Kinds = []string{string(Auto), string(TC), string(XDP)}

// ParseKind reads a value of --source.
func ParseKind(text string) (Kind, error) {
	name := strings.ToLower(strings.TrimSpace(text))
	if !slices.Contains(Kinds, name) {
		return "", fmt.Errorf("%q is not a source: use one of %s", text, strings.Join(Kinds, ", "))
	}
	return Kind(name), nil
}

// Request says what to capture.
type Request struct {
	// Targets are netdev names.
	Targets []string
	Kind    Kind
	Filter  *filter.Filter
	Snap    packet.Snap
	// BufferSize is in bytes; 0 means the default.
	BufferSize int64
}
