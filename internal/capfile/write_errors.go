package capfile

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"
)

// Write is out.Write with an error that gives the cause and the remedy. The
// error wraps the system's, such as syscall.EPIPE.
func Write(out io.Writer, b []byte) (int, error) {
	n, err := out.Write(b)
	if err == nil && n < len(b) {
		err = io.ErrShortWrite
	}
	if err == nil {
		return n, nil
	}
	if file, ok := out.(*os.File); ok {
		return n, explain(file.Name(), err)
	}
	return n, fmt.Errorf("cannot write the capture: %w%s", cause(err), remedy(err))
}

func explain(path string, err error) error {
	return fmt.Errorf("cannot write %q: %w%s", path, cause(err), remedy(err))
}

func remedy(err error) string {
	switch {
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return "; free some space, write to another disk, or keep less with a filter or -s headers"
	case errors.Is(err, syscall.EFBIG):
		return "; raise the file size limit (ulimit -f), or keep less with a filter or -s headers"
	case errors.Is(err, fs.ErrNotExist):
		return "; create its directory first"
	case errors.Is(err, fs.ErrPermission), errors.Is(err, syscall.EROFS):
		return "; choose a place that you may write to"
	case errors.Is(err, syscall.EISDIR), errors.Is(err, syscall.ENOTDIR):
		return "; name a file inside a directory"
	}
	return ""
}

// cause strips the operation and path that package os and explain put around a system error.
func cause(err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno
	}
	return err
}

func outOfRoom(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) || errors.Is(err, syscall.EFBIG)
}
