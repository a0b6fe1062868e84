package nvmeof

import "fmt"

var setNames = [...]string{fabricsSet: "fabrics", adminSet: "admin", ioSet: "io"}

var commandNames = [...]map[uint8]string{
	fabricsSet: {
		0x00: "Property Set", 0x01: "Connect", 0x04: "Property Get",
		0x05: "Authentication Send", 0x06: "Authentication Receive", 0x08: "Disconnect",
	},
	adminSet: {
		0x02: "Get Log Page", 0x06: "Identify", 0x08: "Abort", 0x09: "Set Features", 0x0a: "Get Features",
		0x0c: "Async Event Request", 0x0d: "Namespace Management", 0x10: "Firmware Commit",
		0x11: "Firmware Download", 0x14: "Device Self-test", 0x15: "Namespace Attachment", 0x18: "Keep Alive",
		0x19: "Directive Send", 0x1a: "Directive Receive", 0x1c: "Virtualization Management",
		0x1d: "NVMe-MI Send", 0x1e: "NVMe-MI Receive", 0x80: "Format NVM", 0x81: "Security Send",
		0x82: "Security Receive", 0x84: "Sanitize", 0x86: "Get LBA Status",
	},
	ioSet: {
		0x00: "Flush", 0x01: "Write", 0x02: "Read", 0x04: "Write Uncorrectable", 0x05: "Compare",
		0x08: "Write Zeroes", 0x09: "Dataset Management", 0x0c: "Verify", 0x0d: "Reservation Register",
		0x0e: "Reservation Report", 0x11: "Reservation Acquire", 0x15: "Reservation Release", 0x19: "Copy",
		0x79: "Zone Management Send", 0x7a: "Zone Management Receive", 0x7d: "Zone Append",
	},
}

func hasBlockRange(opcode uint8) bool {
	switch opcode {
	case 0x01, 0x02, 0x04, 0x05, 0x08, 0x0c, 0x7d:
		return true
	}
	return false
}

func (k kind) name() string {
	if name, ok := commandNames[k.set][k.opcode]; ok {
		return name
	}
	return fmt.Sprintf("Opcode 0x%02x", k.opcode)
}

// statusMask keeps a status's type, in bits 8 to 10, and its code.
const statusMask = 0x7ff

var statusNames = map[uint16]string{
	0x000: "Success", 0x001: "Invalid Opcode", 0x002: "Invalid Field", 0x003: "Command ID Conflict",
	0x004: "Data Transfer Error", 0x005: "Aborted by Power Loss", 0x006: "Internal Error", 0x007: "Abort Requested",
	0x008: "Aborted by Queue Deletion", 0x009: "Failed Fused Command", 0x00a: "Missing Fused Command",
	0x00b: "Invalid Namespace or Format", 0x00c: "Command Sequence Error", 0x00d: "Invalid SGL Segment Descriptor",
	0x00e: "Invalid Number of SGL Descriptors", 0x00f: "Data SGL Length Invalid", 0x010: "Metadata SGL Length Invalid",
	0x011: "SGL Descriptor Type Invalid", 0x016: "SGL Offset Invalid", 0x018: "Host Identifier Inconsistent Format",
	0x019: "Keep Alive Timer Expired", 0x01a: "Keep Alive Timeout Invalid", 0x01b: "Aborted by Preempt and Abort",
	0x01c: "Sanitize Failed", 0x01d: "Sanitize in Progress", 0x020: "Namespace Is Write Protected",
	0x021: "Command Interrupted", 0x022: "Transient Transport Error",
	0x080: "LBA Out of Range", 0x081: "Capacity Exceeded", 0x082: "Namespace Not Ready",
	0x083: "Reservation Conflict", 0x084: "Format in Progress",

	0x101: "Invalid Queue Identifier", 0x102: "Invalid Queue Size", 0x103: "Abort Limit Exceeded",
	0x105: "Async Event Request Limit Exceeded", 0x106: "Invalid Firmware Slot", 0x107: "Invalid Firmware Image",
	0x109: "Invalid Log Page", 0x10a: "Invalid Format", 0x10d: "Feature Not Saveable", 0x10e: "Feature Not Changeable",
	0x10f: "Feature Not Namespace Specific", 0x180: "Conflicting Attributes", 0x181: "Invalid Protection Information",
	0x182: "Write to Read-only Range", 0x183: "Command Size Limit Exceeded", 0x1b8: "Zone Boundary Error",
	0x1b9: "Zone Is Full", 0x1ba: "Zone Is Read-only", 0x1bb: "Zone Is Offline", 0x1bc: "Zone Invalid Write",
	0x1bd: "Too Many Active Zones", 0x1be: "Too Many Open Zones", 0x1bf: "Invalid Zone State Transition",

	0x280: "Write Fault", 0x281: "Unrecovered Read Error", 0x282: "Guard Check Error",
	0x283: "Application Tag Check Error", 0x284: "Reference Tag Check Error", 0x285: "Compare Failure",
	0x286: "Access Denied", 0x287: "Deallocated or Unwritten Block",

	0x300: "Internal Path Error", 0x301: "Asymmetric Access Persistent Loss", 0x302: "Asymmetric Access Inaccessible",
	0x303: "Asymmetric Access Transition", 0x360: "Controller Pathing Error", 0x370: "Host Pathing Error",
	0x371: "Aborted by Host",
}

// Fabrics commands give the command-specific codes meanings of their own.
var fabricsStatusNames = map[uint16]string{
	0x180: "Incompatible Format", 0x181: "Controller Busy", 0x182: "Connect Invalid Parameters",
	0x183: "Connect Restart Discovery", 0x184: "Connect Invalid Host", 0x185: "Invalid Queue Type",
	0x190: "Discover Restart", 0x191: "Authentication Required",
}

func statusName(set commandSet, status uint16) string {
	status &= statusMask
	if name, ok := fabricsStatusNames[status]; ok && set == fabricsSet {
		return name
	}
	if name, ok := statusNames[status]; ok {
		return name
	}
	return fmt.Sprintf("Status 0x%03x", status)
}
