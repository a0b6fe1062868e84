package standin

import (
	"encoding/binary"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// The commands that mlx5 sends for each kind of reading, in Linux 6.12.
const (
	// do_get_hw_stats asks for the Q counters, the ICRC errors and the congestion counters.
	hwCountersCost = 3
	// A file in counters/ is one PMA query, with no cache.
	standardCounterCost = 1
	// mlx5_query_port_roce and mlx5_query_hca_port
	ethernetPortCost, infiniBandPortCost = 2, 5
	// mlx5e_get_stats, where the firmware has no monitor counters.
	netdevStatisticsCost = 4

	// CommandTime is an assumption. Only the listing of QPs is made to take it.
	CommandTime = 200 * time.Microsecond
)

// Firmware describes what is behind the host's mlx5 devices.
type Firmware struct {
	// QPs is how many RC QPs each device lists. They belong to this process.
	QPs int
	// PFC are the priorities that have pause counters.
	PFC []int
	// NoMonitorCounters is for older firmware, where each reading of a netdev's statistics makes the driver query it.
	NoMonitorCounters bool
}

// Commands counts firmware commands by what they were for.
type Commands map[Purpose]int

// Purpose is what a firmware command was for.
type Purpose string

// The purposes.
const (
	ForHWCounters  Purpose = "hw_counters"
	ForCounters    Purpose = "counters"
	ForCounterSets Purpose = "counter sets"
	ForPortState   Purpose = "port state"
	ForEthtool     Purpose = "ethtool"
	ForNetdev      Purpose = "netdev statistics"
	ForQPs         Purpose = "QPs"
	// ForSlowRounds are what hw_counters cost more because a round of readings took longer than the kernel caches them.
	// On a busy machine, the stand-in's own answers make it so.
	ForSlowRounds Purpose = "slow rounds"
)

// Total counts all of them.
func (c Commands) Total() (total int) {
	for _, n := range c {
		total += n
	}
	return total
}

// Since returns those that came after an earlier count.
func (c Commands) Since(before Commands) Commands {
	later := Commands{}
	for purpose, n := range c {
		if n != before[purpose] {
			later[purpose] = n - before[purpose]
		}
	}
	return later
}

// Driver stands in for the kernel's side of the devices. It gives programs RDMA netlink and mlx5's ethtool counters,
// and counts the firmware commands that their readings would cost. It does not count those of libibverbs calls.
type Driver struct {
	Firmware
	machine  *Machine
	listener listener
	// netdevs has each port by its netdev's index.
	netdevs map[uint32]*driverPort

	mu      sync.Mutex // guards the devices' counts, ports and the sockets
	devices []*driverDevice
	sockets map[string]*rdmaSocket
}

type driverDevice struct {
	*Device
	index    uint32
	ports    []*driverPort
	commands Commands
	// failed has the QPs that are in the error state.
	failed map[uint32]bool
	// caches are those of the device's own counters, and of each port's.
	caches []counterCache
}

type driverPort struct {
	*Port
	device *driverDevice
	number int
	// counterSets are those bound to QPs, by ID.
	counterSets map[uint32]bool
	ethtool     map[string]uint64
}

// LoadDriver may be called once, before programs start. It slows their system calls, so it is not for measuring them.
func (m *Machine) LoadDriver(firmware Firmware) (*Driver, error) {
	d := &Driver{Firmware: firmware, machine: m, netdevs: map[uint32]*driverPort{}, sockets: map[string]*rdmaSocket{}}
	err := m.Do(func() (err error) {
		for i := range m.host.Devices {
			if err := d.addDevice(&m.host.Devices[i]); err != nil {
				return err
			}
		}
		d.listener, err = intercept()
		return err
	})
	if err != nil {
		return nil, err
	}
	go d.listener.serve(d.handle)
	return d, nil
}

func (d *Driver) addDevice(described *Device) error {
	device := &driverDevice{Device: described, index: uint32(len(d.devices)), commands: Commands{}, failed: map[uint32]bool{}, caches: make([]counterCache, 1+len(described.Ports))}
	for i := range described.Ports {
		port := &driverPort{Port: &described.Ports[i], device: device, number: i + 1, counterSets: map[uint32]bool{}, ethtool: map[string]uint64{}}
		device.ports = append(device.ports, port)
		if port.Netdev != "" {
			link, err := netlink.LinkByName(port.Netdev)
			if err != nil {
				return err
			}
			d.netdevs[uint32(link.Attrs().Index)] = port
		}
	}
	d.devices = append(d.devices, device)
	return nil
}

// Commands returns what a device's firmware has been asked so far.
func (d *Driver) Commands(device string) Commands {
	d.mu.Lock()
	defer d.mu.Unlock()
	return maps.Clone(d.device(device).commands)
}

// device returns nil for an unknown name.
func (d *Driver) device(name string) *driverDevice {
	if i := slices.IndexFunc(d.devices, func(device *driverDevice) bool { return device.Name == name }); i >= 0 {
		return d.devices[i]
	}
	return nil
}

func (d *Driver) handle(c *call) answer {
	switch c.number {
	case unix.SYS_SOCKET:
		return d.openRDMASocket(c)
	case unix.SYS_IOCTL:
		return d.answerEthtool(c)
	case unix.SYS_SENDTO:
		if socket := d.rdmaSocketOf(c); socket != nil {
			return socket.take(d, c)
		}
		d.countLinkRequest(c)
	case unix.SYS_RECVFROM:
		if socket := d.rdmaSocketOf(c); socket != nil {
			return socket.give(c)
		}
	default:
		d.countRead(c)
	}
	return letThrough
}

// attributePath has the device, the port if any, the folder if any, and the file.
var attributePath = regexp.MustCompile(`^/sys/class/infiniband/([^/]+)/(?:ports/(\d+)/)?(?:(\w+)/)?(\w+)$`)

// countRead follows drivers/infiniband/core/sysfs.c.
func (d *Driver) countRead(c *call) {
	match := attributePath.FindStringSubmatch(c.file())
	if match == nil {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	device, folder, name := d.device(match[1]), match[3], match[4]
	number, _ := strconv.Atoi(match[2])
	if device == nil || number > len(device.ports) {
		return
	}
	switch {
	case folder == "hw_counters" && name != "lifespan":
		sets := 0
		if number > 0 {
			sets = len(device.ports[number-1].counterSets)
		}
		device.caches[number].countRead(name, sets, device.commands)
	case folder == "counters":
		device.commands[ForCounters] += standardCounterCost
	case number > 0 && folder == "" && slices.Contains([]string{"state", "phys_state", "rate", "lid", "sm_lid", "sm_sl", "lid_mask_count", "cap_mask"}, name):
		device.ports[number-1].countQuery()
	}
}

func (p *driverPort) countQuery() {
	if p.InfiniBand {
		p.device.commands[ForPortState] += infiniBandPortCost
	} else {
		p.device.commands[ForPortState] += ethernetPortCost
	}
}

// countLinkRequest counts for the requests of route netlink whose answer has a netdev's statistics.
func (d *Driver) countLinkRequest(c *call) {
	var protocol [16]byte
	_, _ = unix.Getxattr(c.descriptor(), "system.sockprotoname", protocol[:]) // It stays empty for what is no socket.
	if !d.NoMonitorCounters || unix.ByteSliceToString(protocol[:]) != "NETLINK" || c.args[2] < unix.SizeofNlMsghdr+8 {
		return
	}
	message := c.read(c.args[1], int(min(c.args[2], 256)))
	kind, flags, index := binary.NativeEndian.Uint16(message[4:]), binary.NativeEndian.Uint16(message[6:]), binary.NativeEndian.Uint32(message[20:])
	if kind != unix.RTM_GETLINK && kind != unix.RTM_GETSTATS {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for i, port := range d.netdevs {
		if i == index || flags&unix.NLM_F_DUMP != 0 || index == 0 && strings.Contains(string(message), port.Netdev+"\x00") {
			port.device.commands[ForNetdev] += netdevStatisticsCost
		}
	}
}
