//go:build !linux

package doctor

import (
	"context"
	"errors"
)

// Examine fails: only Linux has sources.
func Examine(context.Context, Options) (Report, error) {
	return Report{}, errors.New("live capture needs Linux: run doctor on the host that has the traffic")
}
