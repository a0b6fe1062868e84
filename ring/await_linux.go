package ring

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// longSilence exceeds LONG_SILENCE_NS in bpf/src/wakeup.h, after which a CPU's next record wakes the reader.
const longSilence = int64(1100 * time.Millisecond)

// Await works as in packet.Awaiter.
func (r *Reader) Await(ctx context.Context) {
	if r.finished.Load() || r.horizon-r.lastRecord < longSilence || !r.Idle() {
		return
	}
	defer context.AfterFunc(ctx, r.alarm.ring)()
	for r.awaited = true; ; {
		if _, err := unix.EpollWait(r.epoll, r.events, -1); !errors.Is(err, unix.EINTR) {
			return // The next Read tells of an error.
		}
	}
}

// alarm ends a wait from another goroutine. As a file, it may be rung after it was closed.
type alarm struct{ file *os.File }

func (a *alarm) open(epoll int) error {
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err == nil {
		a.file = os.NewFile(uintptr(fd), "eventfd")
		err = unix.EpollCtl(epoll, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLET})
	}
	if err != nil {
		return fmt.Errorf("watch the ring buffers: %w", err)
	}
	return nil
}

func (a *alarm) ring() {
	_, _ = a.file.Write(binary.NativeEndian.AppendUint64(nil, 1)) // It fails only once nobody waits.
}

func (a *alarm) close() {
	_ = a.file.Close() // It holds no data.
}
