package afpacket

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/rocecap/rocecap/packet"
)

const (
	blockSize = 128 << 10 // room for a 64 KiB aggregate of GRO or TSO
	minBlocks = 8
	maxBuffer = 4<<30 - blockSize // the kernel counts the ring's bytes in 32 bits
	// Before Linux 3.17 the kernel does not itself cut a frame to fit its block.
	maxFrame = blockSize - 512
	// retireMillis is how long the kernel keeps a block that is not full.
	retireMillis = 8
	// loadPacketType is SKF_AD_OFF + SKF_AD_PKTTYPE.
	loadPacketType = 0xfffff000 + 4
)

// Open starts capturing on an Ethernet or loopback interface, which may be down.
func Open(o Options) (packet.Source, error) {
	s, err := open(o)
	if err != nil {
		return nil, fmt.Errorf("capture on %s: %w", o.Name, err)
	}
	return s, nil
}

func open(o Options) (*source, error) {
	if o.Index <= 0 { // 0 would mean every interface
		return nil, unix.ENODEV
	}
	if o.BufferSize < 0 || o.BufferSize > maxBuffer {
		return nil, fmt.Errorf("the packet source cannot have a buffer of %d bytes; ask for less than 4 GiB", o.BufferSize)
	}
	// With protocol 0 nothing arrives until the socket is bound to one.
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
	switch {
	case errors.Is(err, os.ErrPermission):
		return nil, fmt.Errorf("%w: a packet socket needs CAP_NET_RAW; run as root, or grant that capability", err)
	case errors.Is(err, unix.EAFNOSUPPORT):
		return nil, fmt.Errorf("%w: run modprobe af_packet, or allow AF_PACKET in the service's RestrictAddressFamilies", err)
	case err != nil:
		return nil, os.NewSyscallError("socket", err)
	}
	s := &source{fd: fd, index: o.Index, name: o.Name}
	if err := s.start(o); err != nil {
		_ = s.Close()
		return nil, err
	}
	return s, nil
}

func (s *source) start(o Options) error {
	if err := s.bind(0); err != nil {
		return err
	}
	address, err := s.address()
	if err != nil {
		return err
	}
	loopback := address.Hatype == unix.ARPHRD_LOOPBACK
	if !loopback && address.Hatype != unix.ARPHRD_ETHER {
		return fmt.Errorf("its link type is %d, and the packet source takes only Ethernet; for InfiniBand use the verbs source", address.Hatype)
	}
	program := []unix.SockFilter{{Code: unix.BPF_RET | unix.BPF_K, K: maxFrame}}
	if o.ReceivedOnly || loopback { // loopback shows each frame leaving and arriving
		program = []unix.SockFilter{
			{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: loadPacketType},
			{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.PACKET_OUTGOING, Jt: 1},
			program[0],
			{Code: unix.BPF_RET | unix.BPF_K},
		}
	}
	if err := s.setFilter(program); err != nil {
		return err
	}
	if err := s.mapRing(max(minBlocks, int(cmp.Or(o.BufferSize, DefaultBufferSize)/blockSize))); err != nil {
		return err
	}
	s.counted = now()
	return s.bind(unix.ETH_P_ALL)
}

func (s *source) mapRing(blocks int) error {
	if err := unix.SetsockoptInt(s.fd, unix.SOL_PACKET, unix.PACKET_VERSION, unix.TPACKET_V3); err != nil {
		return os.NewSyscallError("PACKET_VERSION", err)
	}
	if err := unix.SetsockoptInt(s.fd, unix.SOL_PACKET, unix.PACKET_RESERVE, tagSize); err != nil {
		return os.NewSyscallError("PACKET_RESERVE", err)
	}
	err := unix.SetsockoptTpacketReq3(s.fd, unix.SOL_PACKET, unix.PACKET_RX_RING, &unix.TpacketReq3{
		Block_size: blockSize, Block_nr: uint32(blocks),
		Frame_size: blockSize, Frame_nr: uint32(blocks),
		Retire_blk_tov: retireMillis,
	})
	if err == nil {
		s.ring.memory, err = unix.Mmap(s.fd, 0, blocks*blockSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	}
	if err != nil {
		return fmt.Errorf("make a ring of %d MiB: %w; ask for a smaller buffer", blocks*blockSize>>20, err)
	}
	return nil
}

func (s *source) setFilter(program []unix.SockFilter) error {
	return os.NewSyscallError("SO_ATTACH_FILTER", unix.SetsockoptSockFprog(s.fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER,
		&unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]}))
}

func (s *source) bind(protocol uint16) error {
	wire := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, protocol))
	return os.NewSyscallError("bind", unix.Bind(s.fd, &unix.SockaddrLinklayer{Protocol: wire, Ifindex: s.index}))
}

func (s *source) address() (*unix.SockaddrLinklayer, error) {
	address, err := unix.Getsockname(s.fd)
	if link, ok := address.(*unix.SockaddrLinklayer); ok {
		return link, nil
	}
	return nil, fmt.Errorf("getsockname: %w", cmp.Or(err, error(unix.EAFNOSUPPORT)))
}

// stopIntake returns once no further frame can enter the ring.
func (s *source) stopIntake() error {
	if err := s.setFilter([]unix.SockFilter{{Code: unix.BPF_RET | unix.BPF_K}}); err != nil {
		return err
	}
	// A change of protocol makes the kernel wait for frames that other CPUs have
	// already let through the old filter. Protocol 0 would mean no change.
	if err := s.bind(unix.ETH_P_LOOP); err != nil && !errors.Is(err, unix.ENODEV) {
		return err
	}
	return nil
}
