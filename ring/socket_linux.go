package ring

import (
	"cmp"
	"errors"
	"fmt"
	"math/bits"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// The kernel keeps this much of each chunk free ahead of the frame.
	chunkHeadroom = 256
	// Ethernet's header, two VLAN tags and the label.
	linkOverhead = 22 + int(labelSize)
	// A page less the headroom and what drivers keep after the frame.
	longestInOneChunk = 3498 - int(labelSize)
	minChunks         = 64
	// The kernel frees a closed socket's queue after a delay, so a bind is retried for this long.
	bindTimeout = 2 * time.Second
)

// SocketOptions say which receive queue a Socket takes.
type SocketOptions struct {
	// Index is the interface's, and MTU its MTU.
	Index, MTU int
	Queue      int
	// BufferSize is the memory to pin, rounded down to a power of two.
	BufferSize int64
	// Interface is put in each frame.
	Interface uint16
}

// indexRing is one of the rings that a socket shares with the kernel. Go's
// atomics are sequentially consistent on every CPU, which gives the acquire and
// release that the kernel's side pairs with.
type indexRing[T uint64 | unix.XDPDesc] struct {
	producer, consumer, flags *atomic.Uint32
	entries                   []T
}

func (r *indexRing[T]) at(index uint32) *T { return &r.entries[index&uint32(len(r.entries)-1)] }

// Socket is a receive-only AF_XDP socket for the frames that a loader.Probe
// redirects. Read and Close belong to one goroutine.
type Socket struct {
	fd       int
	iface    uint16
	zeroCopy bool
	mappings mappings
	memory   []byte
	chunk    uint64
	fill     indexRing[uint64]
	received indexRing[unix.XDPDesc]
	finished atomic.Bool

	clock  clock
	lent   uint32 // descriptors in the last batch
	nap    time.Duration
	joined []byte // frames that came in several chunks
}

// OpenSocket binds a socket, zero-copy if the driver can. Its memory is local
// to the calling thread's NUMA node. The error matches errors.ErrUnsupported if
// the kernel has no AF_XDP, or none for frames as large as the MTU allows.
func OpenSocket(o SocketOptions) (*Socket, error) {
	fd, err := unix.Socket(unix.AF_XDP, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
	if errors.Is(err, unix.EAFNOSUPPORT) {
		return nil, fmt.Errorf("this kernel lacks CONFIG_XDP_SOCKETS: %w", errors.ErrUnsupported)
	}
	if err != nil {
		return nil, fmt.Errorf("open an AF_XDP socket, which needs CAP_NET_RAW: %w", err)
	}
	s := &Socket{fd: fd, iface: o.Interface, chunk: 4096, clock: newClock()}
	if o.MTU+linkOverhead <= 2048-chunkHeadroom {
		s.chunk = 2048
	}
	if err = s.setUp(max(minChunks, 1<<(bits.Len64(uint64(o.BufferSize)/s.chunk|1)-1))); err == nil {
		err = s.bind(o)
	}
	if err != nil {
		_ = s.Close()
		return nil, err
	}
	return s, nil
}

func sockopt[T unix.XDPUmemReg | unix.XDPMmapOffsets | unix.XDPStatistics](call uintptr, fd, name int, value *T) error {
	size := uint32(unsafe.Sizeof(*value))
	var errno unix.Errno
	if call == unix.SYS_SETSOCKOPT {
		_, _, errno = unix.Syscall6(call, uintptr(fd), unix.SOL_XDP, uintptr(name), uintptr(unsafe.Pointer(value)), uintptr(size), 0)
	} else {
		_, _, errno = unix.Syscall6(call, uintptr(fd), unix.SOL_XDP, uintptr(name), uintptr(unsafe.Pointer(value)), uintptr(unsafe.Pointer(&size)), 0)
	}
	if errno != 0 {
		return errno
	}
	return nil
}

// setUp gives both rings room for every chunk, so that neither can overflow.
func (s *Socket) setUp(chunks int) (err error) {
	if s.memory, err = unix.Mmap(-1, 0, chunks*int(s.chunk), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS); err != nil {
		return fmt.Errorf("allocate an AF_XDP buffer: %w: use a smaller buffer", err)
	}
	s.mappings = append(s.mappings, s.memory)
	region := unix.XDPUmemReg{Addr: uint64(uintptr(unsafe.Pointer(&s.memory[0]))), Len: uint64(len(s.memory)), Size: uint32(s.chunk)}
	if err := sockopt(unix.SYS_SETSOCKOPT, s.fd, unix.XDP_UMEM_REG, &region); err != nil {
		return fmt.Errorf("pin an AF_XDP buffer: %w: use a smaller buffer, raise the memlock limit, or grant CAP_IPC_LOCK", err)
	}
	var offsets unix.XDPMmapOffsets
	if err := cmp.Or(
		unix.SetsockoptInt(s.fd, unix.SOL_XDP, unix.XDP_UMEM_FILL_RING, chunks),
		unix.SetsockoptInt(s.fd, unix.SOL_XDP, unix.XDP_UMEM_COMPLETION_RING, 1), // required, though nothing is sent
		unix.SetsockoptInt(s.fd, unix.SOL_XDP, unix.XDP_RX_RING, chunks),
		sockopt(unix.SYS_GETSOCKOPT, s.fd, unix.XDP_MMAP_OFFSETS, &offsets),
	); err != nil {
		return fmt.Errorf("create an AF_XDP socket's rings: %w", err)
	}
	if err := cmp.Or(
		s.fill.mapFrom(s, unix.XDP_UMEM_PGOFF_FILL_RING, offsets.Fr, chunks),
		s.received.mapFrom(s, unix.XDP_PGOFF_RX_RING, offsets.Rx, chunks),
	); err != nil {
		return err
	}
	for i := range s.fill.entries {
		s.fill.entries[i] = uint64(i) * s.chunk
	}
	s.fill.producer.Store(uint32(chunks))
	return nil
}

func (r *indexRing[T]) mapFrom(s *Socket, page int64, at unix.XDPRingOffset, entries int) error {
	var entry T
	memory, err := unix.Mmap(s.fd, page, int(at.Desc)+entries*int(unsafe.Sizeof(entry)), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_POPULATE)
	if err != nil {
		return fmt.Errorf("map an AF_XDP ring: %w", err)
	}
	s.mappings = append(s.mappings, memory)
	word := func(offset uint64) *atomic.Uint32 { return (*atomic.Uint32)(unsafe.Pointer(&memory[offset])) }
	*r = indexRing[T]{word(at.Producer), word(at.Consumer), word(at.Flags), unsafe.Slice((*T)(unsafe.Pointer(&memory[at.Desc])), entries)}
	return nil
}

func (s *Socket) bind(o SocketOptions) (err error) {
	// Without XDP_ZEROCOPY, the kernel tries zero-copy and else copies. Few drivers
	// have zero-copy for frames in several chunks, but some split frames that would fit in one.
	multiBuffer := o.MTU > longestInOneChunk
	modes := []uint16{unix.XDP_ZEROCOPY, unix.XDP_USE_SG, 0}
	if multiBuffer {
		modes = []uint16{unix.XDP_USE_SG}
	}
	for _, mode := range modes {
		address := &unix.SockaddrXDP{Flags: unix.XDP_USE_NEED_WAKEUP | mode, Ifindex: uint32(o.Index), QueueID: uint32(o.Queue)}
		err = unix.Bind(s.fd, address)
		for start := time.Now(); errors.Is(err, unix.EBUSY) && time.Since(start) < bindTimeout; err = unix.Bind(s.fd, address) {
			time.Sleep(20 * time.Millisecond)
		}
		if err == nil || errors.Is(err, unix.EBUSY) {
			break
		}
	}
	switch {
	case errors.Is(err, unix.EINVAL) && multiBuffer:
		return fmt.Errorf("an MTU of %d needs multi-buffer AF_XDP, from Linux 6.6: %w", o.MTU, errors.ErrUnsupported)
	case errors.Is(err, unix.EBUSY):
		return fmt.Errorf("another AF_XDP socket has queue %d: %w", o.Queue, err)
	case err != nil:
		return fmt.Errorf("bind an AF_XDP socket to queue %d: %w", o.Queue, err)
	}
	options, err := unix.GetsockoptInt(s.fd, unix.SOL_XDP, unix.XDP_OPTIONS)
	s.zeroCopy = err == nil && options&unix.XDP_OPTIONS_ZEROCOPY != 0
	return nil
}

// FD returns the socket's descriptor, for loader.Probe.SetSocket.
func (s *Socket) FD() int { return s.fd }

// ZeroCopy reports whether the NIC writes straight into the socket's memory.
func (s *Socket) ZeroCopy() bool { return s.zeroCopy }

// SocketStats are the kernel's counts for a socket.
type SocketStats struct {
	// Dropped counts the frames for which it had no room.
	Dropped uint64
	// Starved counts the times that a zero-copy driver found no free buffer. The
	// NIC then drops frames before the program sees them.
	Starved uint64
}

// Stats may be called from any goroutine, until Close.
func (s *Socket) Stats() (SocketStats, error) {
	var kernel unix.XDPStatistics
	if err := sockopt(unix.SYS_GETSOCKOPT, s.fd, unix.XDP_STATISTICS, &kernel); err != nil {
		return SocketStats{}, fmt.Errorf("read an AF_XDP socket's counters: %w", err)
	}
	stats := SocketStats{Dropped: kernel.Rx_dropped + kernel.Rx_ring_full}
	if s.zeroCopy {
		stats.Starved = kernel.Rx_fill_ring_empty_descs
	}
	return stats, nil
}

// Idle reports that every frame so far has been read and given back by a later
// Read. It may be called from any goroutine, until Close.
func (s *Socket) Idle() bool { return s.received.consumer.Load() == s.received.producer.Load() }

// Finish tells the socket that nothing more will be redirected, so that Read
// ends with io.EOF. It may be called from any goroutine.
func (s *Socket) Finish() { s.finished.Store(true) }

// Close releases the queue. Frames from Read must not be used afterwards.
func (s *Socket) Close() error {
	if s.fd < 0 {
		return nil
	}
	err := unix.Close(s.fd)
	s.fd = -1
	s.mappings.unmap()
	return err
}
