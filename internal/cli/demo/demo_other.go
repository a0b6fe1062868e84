//go:build !linux

package demo

import (
	"context"
	"errors"
	"io"

	"github.com/rocecap/rocecap/internal/cli/console"
)

// Run fails: only Linux has the hooks.
func Run(context.Context, string, io.Writer, *console.Console) error {
	return errors.New("the demo captures live, which needs Linux: run it there")
}
