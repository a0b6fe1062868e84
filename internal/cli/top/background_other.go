//go:build !linux

package top

import "io"

func inBackground(io.Writer) bool { return false }
