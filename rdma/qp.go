package rdma

import (
	"cmp"
	"net/netip"
	"strconv"

	"github.com/rocecap/rocecap/packet"
)

var (
	qpStates = map[uint64]string{0: "RESET", 1: "INIT", 2: "RTR", 3: "RTS", 4: "SQD", 5: "SQE", 6: "ERR"}
	qpTypes  = map[uint64]string{
		0: "SMI", 1: "GSI", 2: "RC", 3: "UC", 4: "UD", 5: "RAW_IPV6", 6: "RAW_ETHERTYPE",
		8: "RAW_PACKET", 9: "XRC_INI", 10: "XRC_TGT", 255: "DRIVER",
	}
)

// QPs returns the queue pairs on all ports of a device, in order of port and number, with their owners and peers.
// The list is no atomic snapshot: while QPs are being destroyed, the kernel can leave out one that lives on.
//
// A process that is stuck delays one call by a moment, and has no Job until it moves again. QPs is safe to call from
// several goroutines. On a kernel that cannot list QPs, the error matches errors.ErrUnsupported.
func QPs(device string) ([]packet.QP, error) { return NewLister(device).All(nil) }

// QPType names a value of the kernel's enum ib_qp_type.
func QPType(value uint64) string { return nameOf(qpTypes, value) }

// QPState names a value of the kernel's enum ib_qp_state.
func QPState(value uint64) string { return nameOf(qpStates, value) }

func nameOf(names map[uint64]string, value uint64) string {
	if name, ok := names[value]; ok {
		return name
	}
	return strconv.FormatUint(value, 10)
}

// domainOwners returns the owner of each protection domain. The kernel files a resource under the thread that made it,
// and forgets the pid when that thread ends. The domain, or its context, was usually made by a thread that still runs.
// On a kernel without these dumps the owner stays unknown.
func domainOwners(device field, owners processes) map[uint64]packet.Owner {
	contexts, domains := map[uint64]packet.Owner{}, map[uint64]packet.Owner{}
	_ = dumpTable(cmdContexts, attrContexts, func(entry attributes) {
		contexts[entry.number(attrContext)] = owners.of(entry)
	}, device)
	_ = dumpTable(cmdPDs, attrPDs, func(entry attributes) {
		owner := owners.of(entry)
		if entry.get(attrContext) != nil {
			owner = cmp.Or(owner, contexts[entry.number(attrContext)])
		}
		domains[entry.number(attrPDNumber)] = owner
	}, device)
	return domains
}

func addPortGIDs(qps []packet.QP) {
	byPort := map[int][]netip.Addr{}
	for i := range qps {
		qp := &qps[i]
		addrs, read := byPort[qp.Port]
		if !read {
			addrs = Port{Device: qp.Device, Number: qp.Port}.addresses()
			byPort[qp.Port] = addrs
		}
		qp.PortGIDs = addrs
	}
}

// Addresses returns the port's GIDs by their index, and each of them once. IPv4 is in its plain form.
func (p Port) Addresses() (byIndex map[int]netip.Addr, distinct []netip.Addr) {
	byIndex = map[int]netip.Addr{}
	for _, gid := range p.currentGIDs() {
		byIndex[gid.Index] = gid.GID.Addr().Unmap()
	}
	return byIndex, p.addresses()
}
