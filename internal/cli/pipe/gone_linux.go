package pipe

import "golang.org/x/sys/unix"

// ReaderGone reports, without writing, whether the other end has closed.
func (w *Writer) ReaderGone() (gone bool) {
	if conn, err := w.file.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) {
			n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd)}}, 0)
			gone = err == nil && n > 0
		})
	}
	return gone
}
