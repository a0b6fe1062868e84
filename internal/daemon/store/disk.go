package store

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// The modes are private because payload is somebody's data.
const (
	folderMode = 0o700
	fileMode   = 0o600
)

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
		return cannotUse(parent, syncPath(parent))
	case isFolder(path):
		return nil
	case errors.Is(err, fs.ErrExist):
		return fmt.Errorf("%q is a link or a file, not a folder: move it away", path)
	}
	return cannotUse(parent, err)
}

// probe shows now what rotation would otherwise find out hours later.
func probe(folder string) error {
	path := filepath.Join(folder, ".rocecap-probe")
	file, err := create(path)
	if err == nil {
		err = cmp.Or(file.Close(), os.Remove(path))
	}
	return cannotUse(folder, err)
}

// create replaces a link at path, rather than write through it.
func create(path string) (*os.File, error) {
	if err := remove(path); err != nil {
		return nil, err
	}
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, fileMode)
}

// writeSynced leaves no file on an error.
func writeSynced(path string, data []byte) error {
	file, err := create(path)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err = cmp.Or(err, file.Sync(), file.Close()); err != nil {
		_ = os.Remove(path) // the write's error is the one to tell
	}
	return err
}

func syncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	if err = file.Sync(); errors.Is(err, syscall.EINVAL) { // some file systems cannot sync a folder
		err = nil
	}
	return cmp.Or(err, file.Close())
}

func renameSynced(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return syncPath(filepath.Dir(to))
}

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
