// Package durable writes and renames files so that a crash or a power cut
// leaves either the old state or the whole new one. New files have mode 0600.
package durable

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
)

// Replace has write fill the file draft, which must be in path's folder, and then
// renames that to path. On an error no draft is left, and a file at path is whole.
func Replace(path, draft string, write func(io.Writer) error) error {
	err := Write(draft, write)
	if err == nil {
		if err = Rename(draft, path); err != nil {
			_ = os.Remove(draft) // the rename's error is the one to tell
		}
	}
	return err
}

// Bytes returns a function for Replace or Write that writes data.
func Bytes(data []byte) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	}
}

// Write creates a file, has write fill it, and syncs it. It leaves no file on an error.
func Write(path string, write func(io.Writer) error) error {
	file, err := Create(path)
	if err != nil {
		return err
	}
	if err = write(file); err == nil {
		err = file.Sync()
	}
	if err = cmp.Or(err, file.Close()); err != nil {
		_ = os.Remove(path) // the write's error is the one to tell
	}
	return err
}

// Create makes an empty file. It replaces a link at path, and never writes through one.
func Create(path string) (*os.File, error) {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
}

// Rename renames a file that has been synced, and syncs its new folder.
func Rename(from, to string) error {
	if err := os.Rename(from, to); err != nil || runtime.GOOS == "windows" { // Windows cannot sync a folder
		return err
	}
	return Sync(filepath.Dir(to))
}

// Sync puts a file or a folder on the disk.
func Sync(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	if err = file.Sync(); errors.Is(err, syscall.EINVAL) { // some file systems cannot sync a folder
		err = nil
	}
	return cmp.Or(err, file.Close())
}
