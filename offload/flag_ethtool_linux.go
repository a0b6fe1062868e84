package offload

import (
	"errors"
	"fmt"
	"net"
	"os"
	"unsafe"

	"github.com/safchain/ethtool"
	"golang.org/x/sys/unix"

	"github.com/rocecap/rocecap/internal/text"
)

// flagDevice is the driver's side of one netdev's private flags.
type flagDevice interface {
	// name is what the netdev is called now.
	name() (string, error)
	up() (bool, error)
	flagNames() (map[string]uint, error)
	flags() (uint32, error)
	setFlags(uint32) error
	// identity tells this adapter from a later one with the same index.
	identity() (string, error)
	close()
}

// ethtoolDevice follows a netdev by its index. Its sockets tie it to the
// network namespace in which it was opened.
type ethtoolDevice struct {
	tool  *ethtool.Ethtool
	fd    int
	index uint32
}

func netdevIndex(netdev string) (uint32, error) {
	link, err := net.InterfaceByName(netdev)
	if err != nil {
		return 0, text.Error(err.Error(), unix.ENODEV)
	}
	return uint32(link.Index), nil
}

func openEthtool(index uint32) (flagDevice, error) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	tool, err := ethtool.NewEthtool()
	if err != nil {
		_ = unix.Close(fd)
		return nil, os.NewSyscallError("socket", err)
	}
	return &ethtoolDevice{tool: tool, fd: fd, index: index}, nil
}

func (d *ethtoolDevice) close() {
	d.tool.Close()
	_ = unix.Close(d.fd)
}

func (d *ethtoolDevice) request() (*unix.Ifreq, error) {
	var request unix.Ifreq
	request.SetUint32(d.index)
	return &request, unix.IoctlIfreq(d.fd, unix.SIOCGIFNAME, &request)
}

func (d *ethtoolDevice) name() (string, error) {
	request, err := d.request()
	return request.Name(), err
}

func (d *ethtoolDevice) up() (bool, error) {
	request, err := d.request()
	if err != nil {
		return false, err
	}
	err = unix.IoctlIfreq(d.fd, unix.SIOCGIFFLAGS, request)
	return request.Uint16()&unix.IFF_UP != 0, err
}

func (d *ethtoolDevice) flagNames() (map[string]uint, error) {
	name, err := d.name()
	if err != nil {
		return nil, err
	}
	return d.tool.PrivFlagsNames(name)
}

func (d *ethtoolDevice) identity() (string, error) {
	name, err := d.name()
	if err != nil {
		return "", err
	}
	return d.tool.BusInfo(name)
}

func (d *ethtoolDevice) flags() (uint32, error) { return d.value(unix.ETHTOOL_GPFLAGS, 0) }

func (d *ethtoolDevice) setFlags(flags uint32) error {
	_, err := d.value(unix.ETHTOOL_SPFLAGS, flags)
	return err
}

// value runs a command that takes a struct ethtool_value. The library's own
// calls fetch the names into a megabyte each time, too much for polling. They
// also pass a stack address as an integer: should the stack move, the flags
// read as zero, and an update would clear all the others.
func (d *ethtoolDevice) value(command, data uint32) (uint32, error) {
	name, err := d.name()
	if err != nil {
		return 0, err
	}
	value := [2]uint32{command, data}
	request := struct {
		name  [unix.IFNAMSIZ]byte
		value *[2]uint32
		_     [24]byte // the rest of struct ifreq
	}{value: &value}
	copy(request.name[:], name)
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(d.fd), unix.SIOCETHTOOL, uintptr(unsafe.Pointer(&request))); errno != 0 {
		return 0, errno
	}
	return value[1], nil
}

// snifferBit is the "sniffer" flag among a device's private flags.
type snifferBit struct {
	flagDevice
	mask uint32
}

func openSnifferBit(open func(index uint32) (flagDevice, error), index uint32) (snifferBit, error) {
	device, err := open(index)
	if err != nil {
		return snifferBit{}, err
	}
	names, err := device.flagNames()
	if position, found := names["sniffer"]; err == nil && found && position < 32 {
		return snifferBit{device, 1 << position}, nil
	}
	device.close()
	if err == nil || errors.Is(err, unix.EOPNOTSUPP) {
		err = errNoFlag
	}
	return snifferBit{}, err
}

func (b snifferBit) on() (bool, error) {
	flags, err := b.flags()
	return flags&b.mask != 0, err
}

// turn changes this flag alone, and tells whether it had to.
func (b snifferBit) turn(on bool) (changed bool, err error) {
	flags, err := b.flags()
	if err != nil || (flags&b.mask != 0) == on {
		return false, err
	}
	err = b.setFlags(flags ^ b.mask)
	if errors.Is(err, unix.EPERM) {
		// The driver refuses a netdev that is down with the same error that an unprivileged user gets.
		if up, upErr := b.up(); upErr == nil && !up {
			return false, errLinkDown
		}
		return false, fmt.Errorf("%w: it takes CAP_NET_ADMIN; run as root", err)
	}
	return err == nil, err
}
