package filter

import (
	"slices"

	"github.com/rocecap/rocecap/roce"
)

func (b *binder) warn(about *owners, text string) {
	if warning := about.String() + " " + text; !slices.Contains(b.warnings, warning) {
		b.warnings = append(b.warnings, warning)
	}
}

func (b *binder) warnOfUnresolved(wanted *owners, chosen []int) {
	for _, value := range wanted.split() {
		selects := value.selector()
		if !slices.ContainsFunc(chosen, func(i int) bool { return selects(&b.qps[i]) }) {
			b.warn(&value, `has no queue pair now, and matches nothing until it has: "rocecap qps" lists them`)
		}
	}
}

func (b *binder) warnOfDevices(wanted *owners, chosen []int) {
	devices := map[uint32]string{}
	for _, i := range chosen {
		qp := &b.qps[i]
		if !inRanges(wanted.lqpns, qp.LQPN) {
			continue
		}
		if device, seen := devices[qp.LQPN]; seen && device != qp.Device {
			b.warn(&owners{lqpns: wanted.lqpns}, `is ambiguous: several devices have such a queue pair, and all match: capture on one device, or add "and gid ADDRESS"`)
			return
		}
		devices[qp.LQPN] = qp.Device
	}
}

// warnOfSharing warns if the test would also match the frames of other QPs.
func (b *binder) warnOfSharing(test *Test, others []int) {
	checked := map[Flow]bool{}
	var flows []Flow
	for _, i := range others {
		flows = b.appendFlows(flows[:0], i)
		for _, f := range flows {
			run := test.index[f.key()]
			if len(run) == 0 || checked[f] {
				continue
			}
			checked[f] = true
			if f.Peer != (roce.GID{}) {
				run = slices.Concat(withPeer(run, roce.GID{}), withPeer(run, f.Peer))
			}
			if !slices.ContainsFunc(b.locals[f.Local], func(gid roce.GID) bool { return test.hasLocal(run, gid) }) {
				continue
			}
			if f.Role == RoleOut {
				b.warn(&test.owners, `is ambiguous: another queue pair sends to the same remote QPN, and its outgoing frames may match too: add "and gid PEER"`)
			} else {
				b.warn(&test.owners, "is ambiguous: another device has the same address and QPN, and its frames may match too: capture on one device")
			}
			return
		}
	}
}
