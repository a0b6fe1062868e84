//go:build !linux

package capfile

import (
	"os"
	"runtime"
)

func operatingSystem() string { return runtime.GOOS }

// lock has nothing to guard against: live captures run only on Linux.
func lock(*os.File) bool { return true }

// IsDeleted reports whether an open file is known to have lost its last name.
func IsDeleted(*os.File) bool { return false }
