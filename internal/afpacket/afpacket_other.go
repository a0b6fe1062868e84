//go:build !linux

package afpacket

import (
	"errors"
	"fmt"

	"github.com/rocecap/rocecap/packet"
)

// Open fails, since only Linux has packet sockets.
func Open(Options) (packet.Source, error) {
	return nil, fmt.Errorf("the packet source needs Linux: %w", errors.ErrUnsupported)
}
