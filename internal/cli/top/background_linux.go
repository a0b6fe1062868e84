package top

import (
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// inBackground reports whether the terminal is another job's, as after & or under timeout. Taking it over would have
// the kernel stop this process, with its sources open.
func inBackground(terminal io.Writer) bool {
	file, ok := terminal.(*os.File)
	if !ok {
		return false
	}
	foreground, err := unix.IoctlGetUint32(int(file.Fd()), unix.TIOCGPGRP)
	return err == nil && int(foreground) != unix.Getpgrp()
}
