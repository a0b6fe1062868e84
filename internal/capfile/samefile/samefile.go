// Package samefile tells whether two names lead to one file, so that one
// output never overwrites another, or an input.
package samefile

import (
	"os"
	"path/filepath"
)

// Paths reports whether a and b are one file, or would be once created. The
// name "-" stands for standard output.
func Paths(a, b string) bool {
	if a == b {
		return true
	}
	infoA, errA := stat(a)
	infoB, errB := stat(b)
	if errA == nil && errB == nil {
		// A terminal or /dev/null can take both.
		return os.SameFile(infoA, infoB) && infoA.Mode()&os.ModeCharDevice == 0
	}
	return errA != nil && errB != nil && filepath.Base(a) == filepath.Base(b) && Paths(filepath.Dir(a), filepath.Dir(b))
}

func stat(path string) (os.FileInfo, error) {
	if path == "-" {
		return os.Stdout.Stat()
	}
	return os.Stat(path)
}
