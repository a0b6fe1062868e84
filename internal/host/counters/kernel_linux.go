package counters

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"unsafe"

	"github.com/vishvananda/netlink"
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

// linkStatistics asks netlink, since /sys/class/net may show another namespace.
type linkStatistics struct{ handle *netlink.Handle }

func (l *linkStatistics) bytes(netdev string) (received, sent uint64, ok bool) {
	if l.handle == nil {
		handle, err := netlink.NewHandle(unix.NETLINK_ROUTE)
		if err != nil {
			return 0, 0, false
		}
		l.handle = handle
	}
	link, err := l.handle.LinkByName(netdev)
	if err != nil || link.Attrs().Statistics == nil {
		return 0, 0, false
	}
	return link.Attrs().Statistics.RxBytes, link.Attrs().Statistics.TxBytes, true
}

func (l *linkStatistics) close() {
	if l.handle != nil {
		l.handle.Close()
		l.handle = nil
	}
}

const (
	// maxStatistics sizes the buffers: the kernel writes as many counters as the driver has, whatever the room.
	maxStatistics = 1 << 16
	statisticsSet = 1 // ETH_SS_STATS
	nameLength    = 32
)

// driverStatistics reads ethtool counters with one ioctl and no allocation. The ethtool library fetches every name
// again with each reading.
type driverStatistics struct {
	socket *os.File
	// reply is a struct ethtool_stats, and values its part that is in use.
	reply  []uint64
	values []uint64
	index  map[string]int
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
	if count != len(d.values) { // as after a change in the number of queues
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
	reply := make([]byte, head+maxStatistics*nameLength)
	binary.NativeEndian.PutUint32(reply[0:], unix.ETHTOOL_GSTRINGS)
	binary.NativeEndian.PutUint32(reply[4:], statisticsSet)
	if err := d.ioctl(netdev, unsafe.Pointer(&reply[0])); err != nil {
		return err
	}
	if int(binary.NativeEndian.Uint32(reply[8:])) != count {
		return errors.New("they changed meanwhile")
	}
	d.index = make(map[string]int, count)
	for i := range count {
		if name := unix.ByteSliceToString(reply[head+i*nameLength:][:nameLength]); name != "" {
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
	*d = driverStatistics{}
}
