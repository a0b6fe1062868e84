package rdma

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"syscall"

	"github.com/rocecap/rocecap/internal/text"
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
func QPs(device string) ([]packet.QP, error) { return namedListing(device, false) }

// PacedQPs is QPs for the background. It takes up to twenty times as long, to keep within the budget of ListingRest.
func PacedQPs(device string) ([]packet.QP, error) { return namedListing(device, true) }

func namedListing(device string, paced bool) ([]packet.QP, error) {
	qps, err := listQPs(device, paced)
	if err != nil {
		return nil, fmt.Errorf("list the QPs of %s: %w", text.Line(device), err)
	}
	return qps, nil
}

func listQPs(name string, paced bool) ([]packet.QP, error) {
	device, err := deviceField(name)
	if err != nil {
		return nil, err
	}
	var qps []packet.QP
	owners := processes{}
	orphans := map[int]uint64{} // from the place in qps to the protection domain
	err = dumpQPs(device, paced, func(entry attributes) {
		qp := packet.QP{
			Device: name,
			Port:   int(entry.number(attrPort)),
			LQPN:   uint32(entry.number(attrLQPN)),
			RQPN:   uint32(entry.number(attrRQPN)),
			Type:   QPType(entry.number(attrType)),
			State:  QPState(entry.number(attrState)),
			Owner:  owners.of(entry),
		}
		if qp.Owner == (packet.Owner{}) && entry.get(attrPDNumber) != nil {
			orphans[len(qps)] = entry.number(attrPDNumber)
		}
		qps = append(qps, qp)
	})
	if errors.Is(err, syscall.EINVAL) { // either the command or, by now, the device is unknown
		_, err = deviceField(name)
		err = cmp.Or(err, errNoNetlink)
	}
	if err != nil {
		return nil, err
	}
	if len(orphans) > 0 {
		domains := domainOwners(device, owners)
		for i, domain := range orphans {
			qps[i].Owner = domains[domain]
		}
	}
	if err := addConnections(qps, device, owners); err != nil {
		return nil, err
	}
	addJobs(qps, owners)
	addPortGIDs(qps)

	order := func(a, b packet.QP) int { return cmp.Or(a.Port-b.Port, cmp.Compare(a.LQPN, b.LQPN)) }
	slices.SortStableFunc(qps, order)
	// A dump resumes by position, so a new QP can make it repeat one. QPs without a number are all distinct.
	return slices.CompactFunc(qps, func(a, b packet.QP) bool { return order(a, b) == 0 && a.LQPN != 0 }), nil
}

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
