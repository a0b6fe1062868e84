//go:build !linux

package store

import (
	"errors"
	"os"
)

var errNeedsLinux = errors.New("the daemon needs Linux")

func lock(*os.File) error { return errNeedsLinux }

func space(string) (free, total int64, err error) { return 0, 0, errNeedsLinux }

func lowerPriority() {}
