//go:build !linux

package capfile

import "runtime"

func operatingSystem() string { return runtime.GOOS }
