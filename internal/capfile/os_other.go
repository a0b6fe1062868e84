//go:build !linux

package capfile

import (
	"os"
	"runtime"
)

func operatingSystem() string { return runtime.GOOS }

// lock has nothing to guard against: live captures run only on Linux.
func lock(*os.File) bool { return true }

func isDeleted(*os.File) bool { return false }
