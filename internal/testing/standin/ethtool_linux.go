package standin

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	// To count its statistics, to name them and to fill them in, mlx5 asks each time which pauses are on.
	pauseSettingsCost = 2
	// mlx5e_stats_update: 11 for the port and the function, and 3 for each of 8 priorities.
	ethtoolUpdateCost = 35
)

// ethtoolNames are some of those in mlx5's en_stats.c, in its order.
func (f Firmware) ethtoolNames() []string {
	names := strings.Fields(`rx_packets rx_bytes tx_packets tx_bytes rx_out_of_buffer rx_vport_rdma_unicast_bytes
		tx_vport_rdma_unicast_bytes tx_packets_phy rx_packets_phy rx_crc_errors_phy tx_bytes_phy rx_bytes_phy rx_symbol_err_phy
		rx_pause_ctrl_phy tx_pause_ctrl_phy rx_discards_phy tx_discards_phy link_down_events_phy rx_corrected_bits_phy`)
	each := func(numbers []int, patterns string) {
		for _, n := range numbers {
			for pattern := range strings.FieldsSeq(patterns) {
				names = append(names, fmt.Sprintf(pattern, n))
			}
		}
	}
	all := []int{0, 1, 2, 3, 4, 5, 6, 7}
	each(all, "rx_prio%d_bytes rx_prio%d_packets rx_prio%d_discards tx_prio%d_bytes tx_prio%d_packets")
	each(f.PFC, "rx_prio%d_pause rx_prio%d_pause_duration tx_prio%d_pause tx_prio%d_pause_duration rx_prio%d_pause_transition")
	names = append(names, "tx_pause_storm_warning_events", "tx_pause_storm_error_events")
	each(all, "rx%d_packets rx%d_bytes tx%d_packets tx%d_bytes")
	each(all, "rx_prio%d_buf_discard rx_prio%d_cong_discard rx_prio%d_marked")
	return names
}

// SetEthtoolCounter changes one of a netdev's counters while programs run.
func (d *Driver) SetEthtoolCounter(netdev, name string, value uint64) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	port := d.portWith(netdev)
	if port == nil || !slices.Contains(d.ethtoolNames(), name) {
		return fmt.Errorf("%s has no counter %s", netdev, name)
	}
	port.ethtool[name] = value
	return nil
}

// SetPFC changes the priorities that have pause counters, on every port.
func (d *Driver) SetPFC(priorities ...int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.PFC = priorities
}

// portWith returns nil unless the netdev is an Ethernet port's.
func (d *Driver) portWith(netdev string) *driverPort {
	for _, port := range d.netdevs {
		if port.Netdev == netdev && !port.InfiniBand {
			return port
		}
	}
	return nil
}

// answerEthtool follows net/ethtool/ioctl.c. It leaves all but the statistics to the veth.
func (d *Driver) answerEthtool(c *call) answer {
	const statisticsSet, nameLength = 1, 32
	native := binary.NativeEndian
	request := c.read(c.args[2], unix.IFNAMSIZ+8)
	address := native.Uint64(request[unix.IFNAMSIZ:])
	head := c.read(address, 8)
	d.mu.Lock()
	defer d.mu.Unlock()
	port := d.portWith(unix.ByteSliceToString(request[:unix.IFNAMSIZ]))
	if port == nil {
		return letThrough
	}
	names, commands := d.ethtoolNames(), port.device.commands
	var reply []byte
	switch command := native.Uint32(head); {
	case command == unix.ETHTOOL_GSTATS:
		commands[ForEthtool] += 2*pauseSettingsCost + ethtoolUpdateCost
		reply = native.AppendUint32(head[:4], uint32(len(names)))
		for _, name := range names {
			reply = native.AppendUint64(reply, port.ethtool[name])
		}
	case command == unix.ETHTOOL_GSTRINGS && native.Uint32(head[4:]) == statisticsSet:
		commands[ForEthtool] += 2 * pauseSettingsCost
		reply = native.AppendUint32(head, uint32(len(names)))
		for _, name := range names {
			reply = append(append(reply, name...), make([]byte, nameLength-len(name))...)
		}
	case command == unix.ETHTOOL_GDRVINFO:
		commands[ForEthtool] += pauseSettingsCost
		return letThrough
	default:
		return letThrough
	}
	return returning(0, c.write(address, reply))
}
