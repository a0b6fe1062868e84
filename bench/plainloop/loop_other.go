//go:build !linux || !cgo

package plainloop

import (
	"errors"

	"github.com/rocecap/rocecap/packet"
)

// Open needs Linux and cgo.
func Open(_, _ int, _ func(packet.Frame)) (func(frames int) error, error) {
	return nil, errors.New("built without cgo")
}
