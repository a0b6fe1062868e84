package store

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/rocecap/rocecap/internal/capfile/durable"
)

// folderMode is private because payload is somebody's data.
const folderMode = 0o700

func cannotUse(folder string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return fmt.Errorf("%w: %w; free some space", ErrNoRoom, err)
	}
	return fmt.Errorf("cannot create and delete files in %q: %w; make it a writable folder, or choose another directory", folder, err)
}

// makeFolder refuses a link, behind which files would be outside the budget.
func makeFolder(parent, name string) error {
	path := filepath.Join(parent, name)
	err := os.Mkdir(path, folderMode)
	switch {
	case err == nil:
		return cannotUse(parent, durable.Sync(parent))
	case isFolder(path):
		return nil
	case errors.Is(err, fs.ErrExist):
		return fmt.Errorf("%q is a link or a file, not a folder: move it away", path)
	}
	return cannotUse(parent, err)
}

// probe checks that files can be created and deleted, so that a wrong permission shows at the start and not hours later.
func probe(folder string) error {
	path := filepath.Join(folder, ".rocecap-probe")
	file, err := durable.Create(path)
	if err == nil {
		err = cmp.Or(file.Close(), os.Remove(path))
	}
	return cannotUse(folder, err)
}

func writeSynced(path string, data []byte) error { return durable.Write(path, durable.Bytes(data)) }

func remove(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func isFolder(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.IsDir()
}

// regular returns nil unless path is a file, and not a link to one.
func regular(path string) fs.FileInfo {
	if info, err := os.Lstat(path); err == nil && info.Mode().IsRegular() {
		return info
	}
	return nil
}

func sizeOf(path string) int64 {
	if info := regular(path); info != nil {
		return info.Size()
	}
	return 0
}
