//go:build !linux

package fileset

import (
	"io/fs"
	"os"
)

// Live captures run only on Linux.

func setMark(string, string) bool { return false }

func getMark(string) string { return "" }

func inode(fs.FileInfo) uint64 { return 0 }

func lockName(*os.File, string) bool { return true }
