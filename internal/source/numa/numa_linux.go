package numa

import (
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

const pciDevices = "/sys/bus/pci/devices"

// Node is the CPUs next to a NIC. A nil Node is the whole machine.
type Node struct{ cpus unix.CPUSet }

// Of returns the netdev's node. It returns nil if all, or none, of the CPUs that the process may use are near it.
func Of(netdev string) *Node { return ofDevice(filepath.Join("/sys/class/net", netdev, "device")) }

// OfPCI is Of for a PCI address.
func OfPCI(address string) *Node { return ofDevice(filepath.Join(pciDevices, address)) }

func ofDevice(dir string) *Node {
	list, err := os.ReadFile(filepath.Join(dir, "local_cpulist"))
	var allowed unix.CPUSet
	if err != nil || unix.SchedGetaffinity(0, &allowed) != nil {
		return nil
	}
	return within(string(list), &allowed)
}

// within reads a list such as "0-15,32-47".
func within(list string, allowed *unix.CPUSet) *Node {
	var n Node
	for span := range strings.SplitSeq(strings.TrimSpace(list), ",") {
		from, to, isRange := strings.Cut(span, "-")
		if !isRange {
			to = from
		}
		first, firstErr := strconv.ParseUint(from, 10, 16)
		last, lastErr := strconv.ParseUint(to, 10, 16)
		if firstErr != nil || lastErr != nil {
			return nil
		}
		for cpu := int(first); cpu <= int(last); cpu++ {
			if allowed.IsSet(cpu) {
				n.cpus.Set(cpu)
			}
		}
	}
	if count := n.cpus.Count(); count == 0 || count == allowed.Count() {
		return nil
	}
	return &n
}

// Enter moves the calling goroutine to the node, until it calls leave or ends.
func (n *Node) Enter() (leave func()) {
	var before unix.CPUSet
	if n == nil || unix.SchedGetaffinity(0, &before) != nil {
		return func() {}
	}
	runtime.LockOSThread()
	_ = unix.SchedSetaffinity(0, &n.cpus) // A failure costs only speed.
	return func() {
		if unix.SchedSetaffinity(0, &before) == nil {
			runtime.UnlockOSThread()
		}
	}
}

// Prefer has the untouched pages of a mapping come from the node of a PCI device, while that has room.
// It does nothing if the node is unknown.
func Prefer(mapping []byte, address string) {
	text, _ := os.ReadFile(filepath.Join(pciDevices, address, "numa_node")) // Without it, there is no number.
	if node, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 10); err == nil {
		_ = prefer(mapping, int(node)) // A failure costs only speed.
	}
}

func prefer(mapping []byte, node int) error {
	const preferred = 1   // MPOL_PREFERRED
	var nodes unix.CPUSet // Sets of nodes and of CPUs have one layout.
	nodes.Set(node)
	_, _, errno := unix.Syscall6(unix.SYS_MBIND, uintptr(unsafe.Pointer(unsafe.SliceData(mapping))), uintptr(len(mapping)),
		preferred, uintptr(unsafe.Pointer(&nodes)), 8*unsafe.Sizeof(nodes), 0)
	if errno != 0 {
		return errno
	}
	return nil
}
