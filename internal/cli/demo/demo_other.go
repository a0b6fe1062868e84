//go:build !linux

package demo

import (
	"context"
	"errors"
	"io"

	"github.com/rocecap/rocecap/internal/capture"
)

// Run fails: only Linux has the hooks.
func Run(context.Context, string, io.Writer, *capture.Console) error {
	return errors.New("the demo captures live, which needs Linux: run it there")
}
