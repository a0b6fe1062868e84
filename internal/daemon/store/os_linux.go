package store

import (
	"errors"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

func lock(file *os.File) error {
	err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return errTaken
	}
	return err
}

// space returns the free bytes as df does, without those kept for root.
func space(path string) (free, total int64, err error) {
	var stat unix.Statfs_t
	err = unix.Statfs(path, &stat)
	return int64(stat.Bavail * uint64(stat.Frsize)), int64(stat.Blocks * uint64(stat.Frsize)), err
}

// lowerPriority gives the calling goroutine a thread of its own, which ends with it.
// The I/O priority follows the nice value.
func lowerPriority() {
	runtime.LockOSThread()
	_ = unix.Setpriority(unix.PRIO_PROCESS, unix.Gettid(), 10) // refused if it is lower already
}
