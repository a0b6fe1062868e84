package standin

import (
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"path"
	"path/filepath"
	"strings"
)

// tree is a made-up part of the file system, by absolute path.
type tree struct {
	files map[string]string
	links map[string]string
}

var usualCounters = []string{
	"counters/port_rcv_packets", "counters/port_xmit_packets", "counters/port_rcv_data", "counters/port_xmit_data",
	"counters/link_downed", "hw_counters/out_of_buffer", "hw_counters/packet_seq_err", "hw_counters/rx_write_requests",
}

func uverbsName(index int) string { return fmt.Sprint("uverbs", index) }

func (h Host) sysfs() tree {
	t := tree{files: map[string]string{}, links: map[string]string{}}
	for i, d := range h.Devices {
		t.addDevice(i, d)
		for j, p := range d.Ports {
			t.addPort(portPath(d.Name, j+1), p)
		}
	}
	for name, value := range h.MLX4Parameters {
		t.files["/sys/module/mlx4_core/parameters/"+name] = value
	}
	maps.Copy(t.files, h.Files)
	return t
}

func (t tree) addDevice(index int, d Device) {
	dir, uverbs := "/sys/class/infiniband/"+d.Name+"/", "/sys/class/infiniband_verbs/"+uverbsName(index)+"/"
	t.files[dir+"node_type"] = "1: CA"
	t.files[dir+"node_guid"] = fmt.Sprintf("0002:c903:0000:%04x", index+1)
	t.files[dir+"fw_ver"] = d.Firmware
	t.files[dir+"board_id"] = d.Board
	t.files[uverbs+"ibdev"] = d.Name
	t.files[uverbs+"dev"] = fmt.Sprint("231:", 192+index)
	t.files["/sys/class/infiniband_verbs/abi_version"] = "6"
	t.files["/sys/module/ib_uverbs/refcnt"] = "0"
	if d.PCI == "" {
		if len(d.Ports) > 0 {
			t.files[dir+"parent"] = d.Ports[0].Netdev
		}
		return
	}
	pci := "/sys/bus/pci/devices/" + d.PCI
	t.links[dir+"device"], t.links[uverbs+"device"] = pci, pci
	t.links[pci+"/driver"] = "/sys/bus/pci/drivers/" + d.Driver
	t.links[pci+"/subsystem"] = "/sys/bus/pci"
	t.links[pci+"/infiniband_verbs/"+uverbsName(index)] = path.Clean(uverbs)
	t.files["/sys/bus/pci/drivers/"+d.Driver+"/uevent"] = ""
	t.files[pci+"/vendor"] = "0x15b3"
	t.files[pci+"/uevent"] = "DRIVER=" + d.Driver + "\nPCI_SLOT_NAME=" + d.PCI
	if d.VF {
		t.links[pci+"/physfn"] = "../0000:01:00.0"
		t.files["/sys/bus/pci/devices/0000:01:00.0/vendor"] = "0x15b3"
	}
	for i, p := range d.Ports {
		if p.Netdev != "" {
			t.files[pci+"/net/"+p.Netdev+"/dev_port"] = fmt.Sprint(i)
		}
	}
}

func (t tree) addPort(dir string, p Port) {
	t.files[dir+"state"], t.files[dir+"phys_state"] = "4: ACTIVE", "5: LinkUp"
	if p.Down {
		t.files[dir+"state"], t.files[dir+"phys_state"] = "1: DOWN", "3: Disabled"
	}
	t.files[dir+"rate"] = "100 Gb/sec (4X EDR)"
	t.files[dir+"lid"] = fmt.Sprintf("%#x", p.LID)
	t.files[dir+"lid_mask_count"] = "0"
	t.files[dir+"link_layer"] = "Ethernet"
	types := []string{"IB/RoCE v1", "RoCE v2"}
	if p.InfiniBand {
		t.files[dir+"link_layer"], types = "InfiniBand", types[:1]
	}
	index := 0
	for _, gid := range p.GIDs {
		for _, kind := range types {
			t.files[fmt.Sprint(dir, "gids/", index)] = gidText(gid)
			t.files[fmt.Sprint(dir, "gid_attrs/types/", index)] = kind
			if !p.InfiniBand {
				t.files[fmt.Sprint(dir, "gid_attrs/ndevs/", index)] = p.Netdev
			}
			index++
		}
	}
	t.files[fmt.Sprint(dir, "gids/", index)] = gidText(netip.IPv6Unspecified())
	t.files[dir+"hw_counters/lifespan"] = "10"
	_, ofVport := p.Counters["hw_counters/vport_rx_write_requests"]
	for _, name := range usualCounters {
		if !ofVport || !strings.HasPrefix(name, "hw_") {
			t.files[dir+name] = "0"
		}
	}
	for name, value := range p.Counters {
		t.files[dir+name] = fmt.Sprint(value)
	}
}

func gidText(gid netip.Addr) string {
	raw := gid.As16()
	var groups []string
	for i := 0; i < len(raw); i += 2 {
		groups = append(groups, hex.EncodeToString(raw[i:i+2]))
	}
	return strings.Join(groups, ":")
}

func (t tree) write(root string) error {
	for name, text := range t.files {
		if err := writeFile(root+name, []byte(text+"\n")); err != nil {
			return err
		}
	}
	for name, target := range t.links {
		if err := os.MkdirAll(filepath.Dir(root+name), 0o755); err != nil {
			return err
		}
		if err := os.Symlink(target, root+name); err != nil {
			return err
		}
	}
	return nil
}

func writeFile(name string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		return err
	}
	return os.WriteFile(name, data, 0o644)
}

// SetCounter changes a counter, named as in Port.Counters, while programs run.
func (m *Machine) SetCounter(device string, port int, name string, value uint64) error {
	// In place, as in sysfs, for a reader that keeps the file open. Cutting it last means it is never empty.
	file, err := os.OpenFile(m.dir+portPath(device, port)+name, os.O_WRONLY|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	n, err := fmt.Fprintln(file, value)
	return errors.Join(err, file.Truncate(int64(n)), file.Close())
}
