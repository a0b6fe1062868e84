package spill

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
)

// file holds the pages that are not in memory, in blocks that count from 1. It is made when the first is written.
type file struct {
	*os.File
	folder string
	// linked is set on a system that cannot remove an open file.
	linked bool
	blocks int32
	free   []int32
}

// failure carries an error of the file up to Catch.
type failure struct{ error }

// Catch must be deferred by whoever uses arrays. It sets *err if the file fails, and the Store can then only be closed.
func Catch(err *error) {
	switch caught := recover().(type) {
	case nil:
	case failure:
		*err = caught.error
	default:
		panic(caught)
	}
}

func (f *file) check(action string, err error) {
	if err == nil {
		return
	}
	if withPath, ok := errors.AsType[*fs.PathError](err); ok {
		err = withPath.Err // The file's name would tell nobody anything.
	}
	panic(failure{fmt.Errorf("cannot %s a temporary file in %s: %w: set TMPDIR to a folder on a disk with room", action, f.folder, err)})
}

func (f *file) create() {
	// /tmp is often in memory, which is what the file is to save.
	folders := []string{"/var/tmp", os.TempDir()}
	if os.Getenv("TMPDIR") != "" {
		folders = folders[1:]
	}
	var err error
	for _, f.folder = range folders {
		if f.File, err = os.CreateTemp(f.folder, "rocecap-"); err == nil {
			break
		}
	}
	f.check("create", err)
	// Without a name, the file goes away however the process ends.
	f.linked = os.Remove(f.Name()) != nil
}

func (f *file) close() {
	if f.File == nil {
		return
	}
	_ = f.Close() // Nothing in it is needed any more.
	if f.linked {
		_ = os.Remove(f.Name())
	}
}

func (f *file) allocate() int32 {
	if n := len(f.free); n > 0 {
		block := f.free[n-1]
		f.free = f.free[:n-1]
		return block
	}
	f.blocks++
	return f.blocks
}

func (f *file) release(block int32) { f.free = append(f.free, block) }

func (f *file) write(block int32, page []byte) {
	if f.File == nil {
		f.create()
	}
	_, err := f.WriteAt(page, int64(block-1)*pageSize)
	f.check("write", err)
}

func (f *file) read(block int32, page []byte) {
	_, err := f.ReadAt(page, int64(block-1)*pageSize)
	f.check("read", err)
}
