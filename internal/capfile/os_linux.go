package capfile

import (
	"errors"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

func operatingSystem() string {
	var name unix.Utsname
	if unix.Uname(&name) != nil {
		return "Linux"
	}
	return "Linux " + unix.ByteSliceToString(name.Release[:])
}

// lock reports false if another capture is writing the file. A file system
// without locks is no reason to refuse.
func lock(file *os.File) bool {
	return !errors.Is(unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK)
}

// IsDeleted reports whether an open file is known to have lost its last name.
func IsDeleted(file *os.File) bool {
	info, err := file.Stat()
	if err != nil {
		return false
	}
	stat, ok := info.Sys().(*syscall.Stat_t)
	return ok && stat.Nlink == 0
}
