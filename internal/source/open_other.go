//go:build !linux

package source

import (
	"errors"

	"github.com/rocecap/rocecap/packet"
)

// Open fails: only Linux has the hooks.
func Open(Request) (packet.Source, []string, error) {
	return nil, nil, errors.New("live capture needs Linux: capture there, and bring the file here")
}
