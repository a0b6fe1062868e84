package rdma

import (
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
	closed   bool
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

// Read returns the set's counters by name. The set ends with its QP: after that, the error matches os.ErrNotExist.
func (s *CounterSet) Read() (map[string]uint64, error) {
	var values map[string]uint64
	err := dumpTable(cmdCounters, attrCounterSets, func(entry attributes) {
		if uint32(entry.number(attrCounterSetID)) != s.id {
			return
		}
		values = map[string]uint64{}
		for _, counter := range entry.get(attrCounters).all() {
			if name := counter.text(attrCounterName); name != "" {
				values[name] = counter.number(attrCounterValue)
			}
		}
	}, s.scope...)
	if err == nil && values == nil {
		err = notFoundError("the set is gone")
	}
	if err != nil {
		return nil, fmt.Errorf("read the counters of QP %d of %s: %w", s.lqpn, s.port, err)
	}
	return values, nil
}

// Close returns the QP to the port's own counters. It is no error if the QP has been destroyed.
func (s *CounterSet) Close() error {
	if s.closed {
		return nil
	}
	s.closed = true
	err := request(cmdUnbind, false, func(attributes) {}, append(s.binding(), field{attrCounterSetID, s.id})...)
	if err != nil && !errors.Is(err, syscall.EINVAL) && !errors.Is(err, syscall.ENOENT) {
		return fmt.Errorf("unbind the counters of QP %d of %s: %w", s.lqpn, s.port, err)
	}
	return nil
}
