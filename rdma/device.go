package rdma

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// Device is an RDMA device. A string is empty where the driver does not tell.
type Device struct {
	Name string
	// Driver is that of the bus device, such as mlx5_core, mlx4_core or bnxt_en; or else rxe or siw.
	Driver string
	// Model is the driver's name for the chip, such as MT4123.
	Model    string
	Firmware string
	Board    string
	// PCI is an address such as 0000:3b:00.0.
	PCI             string
	NodeGUID        string
	SystemImageGUID string
	// Uverbs names the device's node in /dev/infiniband, such as uverbs0.
	Uverbs string
	// Software is set for a device whose traffic goes through the kernel's network stack.
	Software bool
	// IWARP is set for a device that carries RDMA over TCP, and so sends no RoCE.
	IWARP bool
	// VF is set for an SR-IOV virtual function, as far as sysfs shows: to a virtual machine, one looks like a
	// whole card.
	VF bool
	// Switchdev is set for an mlx5 device in that mode. See Port.Uplink.
	Switchdev bool
	Ports     []Port
	// Skipped says what could not be read, a line for each thing.
	Skipped []string
}

// Devices returns the host's RDMA devices in order of name. Having none is no error, and neither is a device that
// can be read only in part: see Device.Skipped.
func Devices() ([]Device, error) { return devicesWhere(func(string) bool { return true }) }

func devicesWhere(wanted func(name string) bool) ([]Device, error) {
	names, err := list(DevicesDir())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("list the RDMA devices: %w", err)
	}
	uverbs := uverbsNodes()
	var devices []Device
	for _, name := range names {
		if !wanted(name) {
			continue
		}
		device := readDevice(name)
		device.Uverbs = uverbs[name]
		devices = append(devices, device)
	}
	return devices, nil
}

func uverbsNodes() map[string]string {
	nodes := map[string]string{}
	names, _ := list(classRoot, "infiniband_verbs") // absent until ib_uverbs is loaded
	for _, node := range names {
		nodes[attribute(classRoot, "infiniband_verbs", node, "ibdev")] = node
	}
	return nodes
}

func readDevice(name string) Device {
	dir := deviceDir(name)
	d := Device{
		Name:            name,
		Model:           attribute(dir, "hca_type"),
		Firmware:        attribute(dir, "fw_ver"),
		Board:           attribute(dir, "board_id"),
		NodeGUID:        attribute(dir, "node_guid"),
		SystemImageGUID: attribute(dir, "sys_image_guid"),
		IWARP:           label(attribute(dir, "node_type")) == "RNIC",
	}
	d.identify(dir)
	d.Switchdev = d.isSwitchdev()
	numbers, err := numbered(dir, "ports")
	if err != nil {
		d.skip("the ports of %s: %v", name, cause(err))
	}
	for _, number := range numbers {
		d.addPort(number)
	}
	if d.Switchdev {
		d.mapSwitchPorts()
	}
	return d
}

var pciAddress = regexp.MustCompile(`^[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]$`)

// identify looks for the software drivers first, since older kernels show them as children of their netdev's card.
func (d *Device) identify(dir string) {
	switch {
	case exists(dir, "parent"):
		d.Driver, d.Software = "rxe", true
	case d.IWARP && (!exists(dir, "device") || strings.Contains(attribute(dir, "node_desc"), "Software iWARP")):
		d.Driver, d.Software = "siw", true
	default:
		if driver, err := os.Readlink(filepath.Join(dir, "device", "driver")); err == nil {
			d.Driver, _, _ = strings.Cut(filepath.Base(driver), ".") // A subfunction's is called mlx5_core.sf.
		}
		d.VF = exists(dir, "device", "physfn")
		bus, _ := filepath.EvalSymlinks(filepath.Join(dir, "device"))
		for _, element := range strings.Split(filepath.ToSlash(bus), "/") {
			if pciAddress.MatchString(element) {
				d.PCI = element
			}
		}
	}
}

func (d *Device) skip(format string, args ...any) {
	d.Skipped = append(d.Skipped, fmt.Sprintf(format, args...))
}
