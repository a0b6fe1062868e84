package top

import (
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// inBackground reports whether another job owns the terminal, as after & or under timeout. If top used it then, the
// kernel would stop top with its sources open.
func inBackground(terminal io.Writer) bool {
	file, ok := terminal.(*os.File)
	if !ok {
		return false
	}
	foreground, err := unix.IoctlGetUint32(int(file.Fd()), unix.TIOCGPGRP)
	return err == nil && int(foreground) != unix.Getpgrp()
}
