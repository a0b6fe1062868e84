package rdma

import (
	"cmp"
	"errors"
	"fmt"
	"syscall"
)

const manualMode = 2

// CounterSet counts for one QP alone. The port's counters still include what it counts.
type CounterSet struct {
	port Port
	// scope names the device, the port and the kind of thing counted.
	scope    []field
	id, lqpn uint32
}

// BindCounters gives a QP a counter set of its own, which needs CAP_NET_ADMIN. Bind a QP while it is in RESET: later
// the driver may refuse, or put it off. It fails on a port that binds counters automatically, since it leaves the
// port's mode as it is, and with a driver that has no such sets.
func BindCounters(p Port, lqpn uint32) (*CounterSet, error) {
	set := &CounterSet{port: p, lqpn: lqpn}
	device, err := deviceField(p.Device)
	if err == nil {
		set.scope = []field{device, {attrPort, uint32(p.Number)}, {attrCounted, uint32(attrQPs)}}
		err = request(cmdBindCounter, false, func(reply attributes) {
			set.id = uint32(reply.number(attrCounterSetID))
		}, set.binding()...)
	}
	if err != nil {
		return nil, fmt.Errorf("bind counters to QP %d of %s: %w", lqpn, p, err)
	}
	return set, nil
}

func (s *CounterSet) binding() []field {
	return append([]field{{attrCounterMode, manualMode}, {attrLQPN, s.lqpn}}, s.scope...)
}

// Read returns one of the set's counters. The set ends with its QP: after that, the error matches os.ErrNotExist.
func (s *CounterSet) Read(name string) (value uint64, err error) {
	missing := notFound("the set is gone, or has no such counter")
	err = dumpTable(cmdCounters, attrCounterSets, func(entry attributes) {
		for _, counter := range entry.get(attrCounters).all() {
			if uint32(entry.number(attrCounterSetID)) == s.id && counter.text(attrCounterName) == name {
				value, missing = counter.number(attrCounterValue), nil
			}
		}
	}, s.scope...)
	if err = cmp.Or(err, missing); err != nil {
		return 0, fmt.Errorf("read %s of QP %d of %s: %w", name, s.lqpn, s.port, err)
	}
	return value, nil
}

// Close returns the QP to the port's own counters. It is no error if the QP has been destroyed.
func (s *CounterSet) Close() error {
	err := request(cmdUnbind, false, func(attributes) {}, append(s.binding(), field{attrCounterSetID, s.id})...)
	if err != nil && !errors.Is(err, syscall.EINVAL) && !errors.Is(err, syscall.ENOENT) {
		return fmt.Errorf("unbind the counters of QP %d of %s: %w", s.lqpn, s.port, err)
	}
	return nil
}
