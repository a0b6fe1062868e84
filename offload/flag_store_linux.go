package offload

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	flagDir      = "/run/rocecap/sniffer"
	flagLockWait = 10 * time.Second
)

// flagStore is the folder that holds a record for each flag in use, named by
// network namespace and interface index, which a rename does not change.
// Records come and go only under a lock on the folder.
type flagStore struct {
	dir       string
	namespace uint64
	boot      string
	open      func(index uint32) (flagDevice, error)
}

// hostFlagStore is the store as seen from the calling thread's network namespace.
func hostFlagStore() (flagStore, error) {
	var namespace unix.Stat_t
	err := unix.Stat("/proc/thread-self/ns/net", &namespace)
	if err != nil { // before Linux 3.17
		err = unix.Stat(fmt.Sprintf("/proc/self/task/%d/ns/net", unix.Gettid()), &namespace)
	}
	if err != nil {
		return flagStore{}, fmt.Errorf("identify the network namespace: %w; mount /proc", err)
	}
	// In a container /run may outlast a reboot.
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return flagStore{flagDir, namespace.Ino, strings.TrimSpace(string(boot)), openEthtool}, err
}

func (s flagStore) prefix() string { return fmt.Sprintf("net%d-if", s.namespace) }

func (s flagStore) path(index uint32) string {
	return filepath.Join(s.dir, fmt.Sprint(s.prefix(), index))
}

// indexes lists the netdevs of this namespace that have a record.
func (s flagStore) indexes() ([]uint32, error) {
	entries, err := os.ReadDir(s.dir)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return nil, nil
	}
	var indexes []uint32
	for _, entry := range entries {
		number, ours := strings.CutPrefix(entry.Name(), s.prefix())
		if index, err := strconv.ParseUint(number, 10, 32); ours && err == nil {
			indexes = append(indexes, uint32(index))
		}
	}
	return indexes, err
}

// lock makes the folder and locks it. unlock removes it if it is empty.
func (s flagStore) lock() (unlock func(), err error) {
	if err := os.MkdirAll(filepath.Dir(s.dir), 0o755); err != nil {
		return nil, err
	}
	for start := time.Now(); time.Since(start) < flagLockWait; time.Sleep(2 * time.Millisecond) {
		if err := os.Mkdir(s.dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, err
		}
		dir, err := os.OpenFile(s.dir, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		locked, err := s.tryLock(dir)
		if locked {
			return func() {
				_ = unix.Rmdir(s.dir)
				closeLocked(dir)
			}, nil
		}
		closeLocked(dir)
		if err != nil {
			return nil, err
		}
	}
	return nil, fmt.Errorf("another process has had %s locked for %v; resume or end it", s.dir, flagLockWait)
}

func (s flagStore) tryLock(dir *os.File) (bool, error) {
	var opened, current unix.Stat_t
	if err := unix.Fstat(int(dir.Fd()), &opened); err != nil {
		return false, err
	}
	if int(opened.Uid) != os.Geteuid() || opened.Mode&0o077 != 0 {
		return false, fmt.Errorf("%s is open to other users; give it to root, with mode 700", s.dir)
	}
	locked, err := lockAlone(dir)
	// The last owner of the lock may have removed the folder.
	return locked && unix.Lstat(s.dir, &current) == nil && current.Ino == opened.Ino, err
}

// lockAlone takes the exclusive lock unless somebody else has the file locked.
func lockAlone(file *os.File) (bool, error) {
	err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return false, nil
	}
	return err == nil, os.NewSyscallError("flock", err)
}

// closeLocked unlocks first, since a child between fork and exec shares the lock.
func closeLocked(file *os.File) {
	_ = unix.Flock(int(file.Fd()), unix.LOCK_UN)
	_ = file.Close()
}

// A record is two lines: when a holder last set the flag, which is overwritten
// in place, then whose flag it is and what it was at first.
type flagRepair [21]byte

func flagRepairLine(nanoseconds int64) string { return fmt.Sprintf("%020d\n", nanoseconds) }

func flagOriginLine(owner string, was bool) string { return fmt.Sprintf("%q was=%t\n", owner, was) }

func markFlagRepair(file *os.File) error {
	_, err := file.WriteAt([]byte(flagRepairLine(time.Now().UnixNano())), 0)
	return err
}

func writeFlagRecord(file *os.File, owner string, was bool) error {
	if err := file.Truncate(0); err != nil {
		return err
	}
	_, err := file.WriteAt([]byte(flagRepairLine(0)+flagOriginLine(owner, was)), 0)
	return err
}

// readFlagRecord finds nothing in another adapter's record, nor in an
// unfinished one, whose writer had not yet touched the flag.
func readFlagRecord(file *os.File, owner string) (was, found bool, err error) {
	line, err := io.ReadAll(io.NewSectionReader(file, int64(len(flagRepair{})), 4096))
	if err != nil {
		return false, false, err
	}
	was = string(line) == flagOriginLine(owner, true)
	return was, was || string(line) == flagOriginLine(owner, false), nil
}
