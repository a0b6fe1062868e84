package fileset

import (
	"hash/crc32"
	"io/fs"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// Before Linux 6.6, tmpfs has only the second kind.
var markNames = []string{"user.rocecap.set", "trusted.rocecap.set"}

func setMark(path, mark string) bool {
	return slices.ContainsFunc(markNames, func(name string) bool { return unix.Lsetxattr(path, name, []byte(mark), 0) == nil })
}

func getMark(path string) string {
	var mark [2 * unix.PathMax]byte
	for _, name := range markNames {
		if n, err := unix.Lgetxattr(path, name, mark[:]); err == nil {
			return string(mark[:n])
		}
	}
	return ""
}

func inode(info fs.FileInfo) uint64 {
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		return stat.Ino
	}
	return 0
}

// lockName reports false if another capture has the name. The lock is on one byte of the folder, so it needs no file. A
// folder takes only shared locks, so it asks whether it is the only holder. A file system without locks is no reason to refuse.
func lockName(folder *os.File, name string) bool {
	lock := unix.Flock_t{Type: unix.F_RDLCK, Start: int64(crc32.ChecksumIEEE([]byte(name))), Len: 1}
	if unix.FcntlFlock(folder.Fd(), unix.F_OFD_SETLK, &lock) != nil {
		return true
	}
	lock.Type = unix.F_WRLCK
	return unix.FcntlFlock(folder.Fd(), unix.F_OFD_GETLK, &lock) != nil || lock.Type == unix.F_UNLCK
}
