package counters

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// readFromStart is one system call, where ReadAt makes a second to find the end.
func readFromStart(f *os.File, b []byte) (int, error) {
	for {
		n, err := unix.Pread(int(f.Fd()), b, 0)
		if !errors.Is(err, unix.EINTR) {
			return n, err
		}
	}
}

// linkStatistics asks netlink, since /sys/class/net may show another namespace. It makes two system calls and no
// allocation, where the netlink library fetches and parses all of a link's attributes.
type linkStatistics struct {
	socket *os.File
	reply  [512]byte
}

// statisticsRequest is an RTM_GETSTATS message.
type statisticsRequest struct {
	unix.NlMsghdr
	_             uint32 // the family
	index, filter uint32
}

func (l *linkStatistics) read(netdev string, into *linkReading) error {
	const link64 = 1 // IFLA_STATS_LINK_64, and also its bit in the filter
	if l.socket == nil {
		fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_ROUTE)
		if err != nil {
			return err
		}
		l.socket = os.NewFile(uintptr(fd), "netlink")
	}
	fd := int(l.socket.Fd())
	if into.index == 0 {
		name, err := unix.NewIfreq(netdev)
		if err == nil {
			err = unix.IoctlIfreq(fd, unix.SIOCGIFINDEX, name)
		}
		if err != nil {
			return err
		}
		into.index = name.Uint32()
	}
	const size = unsafe.Sizeof(statisticsRequest{})
	request := statisticsRequest{NlMsghdr: unix.NlMsghdr{Len: uint32(size), Type: unix.RTM_GETSTATS, Flags: unix.NLM_F_REQUEST}, index: into.index, filter: link64}
	// The kernel answers within the send, so the read does not wait.
	n, err := 0, unix.Send(fd, (*[size]byte)(unsafe.Pointer(&request))[:], 0)
	if err == nil {
		n, err = unix.Read(fd, l.reply[:])
	}
	if err != nil {
		l.close() // A late reply must not answer the next request.
		return err
	}
	if binary.NativeEndian.Uint16(l.reply[4:]) != unix.RTM_NEWSTATS {
		return unix.ENODEV
	}
	// Some architectures put padding first.
	for rest := l.reply[size:max(n, int(size))]; len(rest) >= unix.SizeofRtAttr+8*len(into.values); {
		if binary.NativeEndian.Uint16(rest[2:]) == link64 {
			for i := range into.values {
				into.values[i] = binary.NativeEndian.Uint64(rest[unix.SizeofRtAttr+8*i:])
			}
			return nil
		}
		rest = rest[unix.SizeofRtAttr:]
	}
	return unix.ENODATA
}

func (l *linkStatistics) close() {
	if l.socket != nil {
		_ = l.socket.Close() // nothing is pending
		l.socket = nil
	}
}

const (
	// maxStatistics sizes the buffers: the kernel writes as many counters as the driver has, whatever the room.
	maxStatistics = 1 << 16
	statisticsSet = 1 // ETH_SS_STATS
	nameLength    = 32
	// namesInterval catches new names whose number is the same, as when PFC moves to another priority.
	namesInterval = time.Minute
)

// driverStatistics reads ethtool counters with one ioctl and no allocation. The ethtool library fetches every name
// again with each reading.
type driverStatistics struct {
	socket *os.File
	// reply is a struct ethtool_stats, and values its part that is in use.
	reply  []uint64
	values []uint64
	index  map[string]int
	// version counts the changes of index, which was last fetched at named.
	version  int
	named    time.Time
	namesSum uint32
}

func (d *driverStatistics) fetch(netdev string) error {
	if d.socket == nil {
		if err := d.open(netdev); err != nil {
			return err
		}
	}
	head := (*[2]uint32)(unsafe.Pointer(&d.reply[0]))
	head[0], head[1] = unix.ETHTOOL_GSTATS, 0
	if err := d.ioctl(netdev, unsafe.Pointer(head)); err != nil {
		d.close()
		return err
	}
	count := int(head[1])
	if count != len(d.values) || time.Since(d.named) >= namesInterval {
		if err := d.fetchNames(netdev, count); err != nil {
			return err
		}
	}
	d.values = d.reply[1 : 1+count]
	return nil
}

func (d *driverStatistics) open(netdev string) error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	info, err := unix.IoctlGetEthtoolDrvinfo(fd, netdev)
	if err == nil && info.N_stats > maxStatistics/2 {
		err = fmt.Errorf("it has %d, which is too many", info.N_stats)
	}
	if err != nil {
		return errors.Join(err, unix.Close(fd))
	}
	d.socket, d.reply = os.NewFile(uintptr(fd), "ethtool"), make([]uint64, 1+maxStatistics)
	return nil
}

func (d *driverStatistics) fetchNames(netdev string, count int) error {
	const head = 12 // of a struct ethtool_gstrings
	// Of a mapping, only the pages that the kernel writes cost anything.
	reply, err := unix.Mmap(-1, 0, head+maxStatistics*nameLength, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Munmap(reply) }() // It is whole and ours.
	binary.NativeEndian.PutUint32(reply[0:], unix.ETHTOOL_GSTRINGS)
	binary.NativeEndian.PutUint32(reply[4:], statisticsSet)
	if err := d.ioctl(netdev, unsafe.Pointer(&reply[0])); err != nil {
		return err
	}
	if int(binary.NativeEndian.Uint32(reply[8:])) != count {
		return errors.New("they changed meanwhile")
	}
	names := reply[head:][:count*nameLength]
	sum := crc32.ChecksumIEEE(names)
	if d.named = time.Now(); d.index != nil && count == len(d.values) && sum == d.namesSum {
		return nil
	}
	d.index, d.namesSum = make(map[string]int, count), sum
	d.version++
	for i := range count {
		if name := unix.ByteSliceToString(names[i*nameLength:][:nameLength]); name != "" {
			d.index[name] = i
		}
	}
	return nil
}

func (d *driverStatistics) ioctl(netdev string, data unsafe.Pointer) error {
	request := struct {
		name [unix.IFNAMSIZ]byte
		data unsafe.Pointer
		_    [16]byte // the rest of a struct ifreq
	}{data: data}
	copy(request.name[:unix.IFNAMSIZ-1], netdev)
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, d.socket.Fd(), unix.SIOCETHTOOL, uintptr(unsafe.Pointer(&request))); errno != 0 {
		return errno
	}
	return nil
}

func (d *driverStatistics) close() {
	if d.socket != nil {
		_ = d.socket.Close() // nothing was sent
	}
	*d = driverStatistics{version: d.version}
}
