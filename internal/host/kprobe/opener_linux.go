package kprobe

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// A request to the opener is one byte, which indexes the points that it may open. The answer is an errno, or 0 with
// the descriptor.
var opener struct {
	sync.Mutex
	socket int
	points []Point
}

// UseOpener has Attach turn to the process at the other end of a SOCK_SEQPACKET socket, which serves the same points.
func UseOpener(socket int, points []Point) {
	unix.CloseOnExec(socket)
	opener.Lock()
	defer opener.Unlock()
	opener.socket, opener.points = socket, points
}

// Serve opens any of the points, and no others, until the other end closes the socket.
func Serve(socket int, points []Point) {
	for request := make([]byte, 1); ; {
		n, err := unix.Read(socket, request)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if n != 1 {
			return
		}
		fd, refusal := 0, unix.EINVAL
		if err = refusal; int(request[0]) < len(points) {
			fd, err = points[request[0]].open()
		}
		if err != nil {
			errors.As(err, &refusal)
			_ = unix.Sendmsg(socket, []byte{byte(refusal)}, nil, nil, unix.MSG_NOSIGNAL) // The next read tells if it has gone.
			continue
		}
		_ = unix.Sendmsg(socket, []byte{0}, unix.UnixRights(fd), nil, unix.MSG_NOSIGNAL)
		_ = unix.Close(fd)
	}
}

// askOpener returns refusal if there is no opener for the point.
func askOpener(p Point, refusal error) (fd int, err error) {
	opener.Lock()
	defer opener.Unlock()
	index := slices.Index(opener.points, p)
	if index < 0 {
		return 0, refusal
	}
	answer, rights := make([]byte, 1), make([]byte, unix.CmsgSpace(4))
	var n, size int
	if err = unix.Sendmsg(opener.socket, []byte{byte(index)}, nil, nil, unix.MSG_NOSIGNAL); err == nil {
		for err = unix.EINTR; errors.Is(err, unix.EINTR); {
			n, size, _, _, err = unix.Recvmsg(opener.socket, answer, rights, unix.MSG_CMSG_CLOEXEC)
		}
	}
	switch {
	case err != nil || n != 1:
		return 0, errors.New("the process that opens probes for the daemon has ended: restart the daemon")
	case answer[0] != 0:
		return 0, unix.Errno(answer[0])
	}
	if messages, _ := unix.ParseSocketControlMessage(rights[:size]); len(messages) == 1 {
		if fds, _ := unix.ParseUnixRights(&messages[0]); len(fds) == 1 {
			return fds[0], nil
		}
	}
	return 0, fmt.Errorf("receive the probe: %w", unix.EMFILE)
}
