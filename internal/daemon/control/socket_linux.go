package control

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const maxPath = len(unix.RawSockaddrUnix{}.Path) - 1

// listenPrivately returns a listener, and a function that removes its file
// unless something else has taken the name since.
func listenPrivately(path string) (*net.UnixListener, func(), error) {
	switch {
	case path == "" || path[0] == '@' || path[0] == 0:
		return nil, nil, errors.New("name a file: an abstract socket has no permissions")
	case len(path) > maxPath:
		return nil, nil, fmt.Errorf("the path has %d bytes: use one of at most %d", len(path), maxPath)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, nil, err
	}
	defer lockFolder(filepath.Dir(path))()
	if err := removeStale(path); err != nil {
		return nil, nil, err
	}
	// Linux gives the file the mode of the unbound socket, so it is never
	// open to others, and the process's umask is left alone.
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		outer := raw.Control(func(fd uintptr) { err = unix.Fchmod(int(fd), 0o600) })
		return errors.Join(outer, err)
	}}
	opened, err := config.Listen(context.Background(), "unix", path)
	if err != nil {
		return nil, nil, err
	}
	listener, _ := opened.(*net.UnixListener) // as the network is "unix"
	listener.SetUnlinkOnClose(false)
	ours, err := os.Lstat(path)
	if err != nil {
		return nil, nil, errors.Join(err, listener.Close())
	}
	return listener, func() {
		if now, err := os.Lstat(path); err == nil && os.SameFile(ours, now) {
			_ = os.Remove(path) // if it stays, the next start replaces it
		}
	}, nil
}

// lockFolder keeps two daemons that start at once from removing each other's new socket as stale. Any user can lock a
// folder, so it gives up after half a second.
func lockFolder(folder string) (done func()) {
	f, err := os.Open(folder)
	if err != nil {
		return func() {}
	}
	for range 100 {
		if !errors.Is(unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK) {
			break
		}
		time.Sleep(5 * time.Millisecond)
	}
	return func() { _ = f.Close() }
}

func removeStale(path string) error {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.Mode().Type() != fs.ModeSocket:
		return errors.New("something that is not a socket has that name: move it, or choose another path")
	}
	conn, err := net.DialTimeout("unix", path, time.Second)
	switch {
	case errors.Is(err, unix.ECONNREFUSED):
		return os.Remove(path)
	case errors.Is(err, fs.ErrPermission):
		return errors.New("it belongs to another user: run as root, or choose another path")
	case err == nil:
		_ = conn.Close()
	}
	return errors.New("another process is listening there: stop it, or choose another path")
}

// admit checks the client's user, in case somebody has widened the socket's mode.
func admit(conn *net.UnixConn) error {
	var peer *unix.Ucred
	raw, err := conn.SyscallConn()
	if err == nil {
		outer := raw.Control(func(fd uintptr) { peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
		err = errors.Join(outer, err)
	}
	if err != nil {
		return fmt.Errorf("the daemon cannot tell who is asking: %w", err)
	}
	if peer.Uid != 0 && int(peer.Uid) != os.Geteuid() {
		return errors.New("the daemon answers only root and its own user: use sudo")
	}
	return nil
}
