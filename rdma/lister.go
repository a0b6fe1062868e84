package rdma

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/packet"
)

// fewQPs are listed without a rest between the replies.
const fewQPs = 256

// Lister reads a device's QPs in the background. Over the long run, all of a process's Listers take at most a twentieth
// of each card's time. All and Some may run at once, each in one goroutine.
type Lister struct {
	name     string
	firmware *budget
	// misses cost no firmware command, but frames could bring any number of them.
	misses budget
	// port had the last QP that was found.
	port int

	mu     sync.Mutex
	others *otherResources
}

// NewLister does not look whether the device exists.
func NewLister(device string) *Lister { return &Lister{name: device, firmware: budgetOf(device)} }

// Rest returns how long to wait before calling All.
func (l *Lister) Rest() time.Duration { return l.firmware.rest(0) }

// All is QPs within the budget. Before each rest it gives publish the QPs that it has, and it returns the remainder.
// Without publish it takes no rest.
func (l *Lister) All(publish func([]packet.QP)) (qps []packet.QP, err error) {
	device, err := deviceField(l.name)
	if err == nil {
		qps, err = l.dump(device, publish)
	}
	if err != nil {
		return nil, fmt.Errorf("list the QPs of %s: %w", text.Line(l.name), err)
	}
	return qps, nil
}

// dump spreads the firmware's work, as the kernel makes each reply only when the one before has been read.
func (l *Lister) dump(device field, publish func([]packet.QP)) ([]packet.QP, error) {
	var entries []attributes
	asked, seen := time.Now(), 0
	err := request(cmdQPs, true, func(reply attributes) {
		l.firmware.charge(asked)
		for _, entry := range slices.Clone(reply.get(attrQPs)).all() {
			entries, seen = append(entries, entry), seen+1
		}
		if publish != nil && seen > fewQPs && l.Rest() > 0 {
			if qps, err := l.describe(device, entries, false); err == nil { // Otherwise they wait for the next try.
				entries = nil
				publish(qps)
			}
			l.firmware.await(0)
		}
		asked = time.Now()
	}, device)
	l.firmware.charge(asked)
	if errors.Is(err, syscall.EINVAL) { // either the command or, by now, the device is unknown
		_, err = deviceField(l.name)
		err = cmp.Or(err, errNoNetlink)
	}
	if err != nil {
		return nil, err
	}
	return l.describe(device, entries, true)
}

// Some asks for QPs by number, ahead of any listing. It leaves out those that the kernel does not tell of, which before
// Linux 5.1 is all of them.
func (l *Lister) Some(numbers []uint32) []packet.QP {
	device, err := deviceField(l.name)
	if err != nil {
		return nil
	}
	names, _ := list(deviceDir(l.name) + "/ports") // A device that has gone has no QPs.
	var ports []int
	for _, name := range names {
		if port, err := strconv.Atoi(name); err == nil {
			ports = append(ports, port)
		}
	}
	var entries []attributes
	for _, number := range numbers {
		if entry := l.ask(device, ports, number); entry != nil {
			entries = append(entries, entry)
		}
	}
	if len(entries) == 0 {
		return nil
	}
	qps, _ := l.describe(device, entries, false) // The listing reports what is wrong.
	return qps
}

// ask tries the ports in turn. The kernel insists on one, and answers EAGAIN if the QP is on another.
func (l *Lister) ask(device field, ports []int, number uint32) (entry attributes) {
	if i := slices.Index(ports, l.port); i > 0 {
		ports[0], ports[i] = ports[i], ports[0]
	}
	for _, port := range ports {
		l.misses.await(0)
		l.firmware.await(askingCredit)
		began := time.Now()
		err := request(cmdQPs, false, func(reply attributes) { entry = slices.Clone(reply) },
			device, field{attrPort, uint32(port)}, field{attrLQPN, number})
		switch {
		case errors.Is(err, syscall.EAGAIN):
			l.misses.charge(began)
			continue
		case errors.Is(err, syscall.ENOENT), errors.Is(err, syscall.EINVAL):
			l.misses.charge(began)
		default:
			l.firmware.charge(began)
			l.port = port
		}
		break
	}
	return entry
}

// otherResources is what a device's other tables add to its QPs. They cost no firmware command, but may be long.
type otherResources struct {
	owners      processes
	connections map[uint32]connection
	// domains is nil until a QP lacks its owner.
	domains map[uint64]packet.Owner
	// expires keeps the reading of them within the listing's share of the time.
	expires time.Time
}

// describe makes QPs of the kernel's entries, in order of port and number.
func (l *Lister) describe(device field, entries []attributes, afresh bool) ([]packet.QP, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if began := time.Now(); afresh || l.others == nil || began.After(l.others.expires) {
		owners := processes{}
		connections, err := readConnections(device, owners)
		if err != nil {
			return nil, err
		}
		l.others = &otherResources{owners: owners, connections: connections, expires: began.Add(listingShare * time.Since(began))}
	}
	qps := slices.Grow([]packet.QP(nil), len(entries))
	for _, entry := range entries {
		qps = append(qps, l.others.qpOf(l.name, device, entry))
	}
	addJobs(qps, l.others.owners)
	addPortGIDs(qps)
	if afresh { // The listing is over, and the next may be far off.
		l.others = nil
	}

	order := func(a, b packet.QP) int { return cmp.Or(a.Port-b.Port, cmp.Compare(a.LQPN, b.LQPN)) }
	slices.SortStableFunc(qps, order)
	// A dump resumes by position, so a new QP can make it repeat one. QPs without a number are all distinct.
	return slices.CompactFunc(qps, func(a, b packet.QP) bool { return order(a, b) == 0 && a.LQPN != 0 }), nil
}

func (o *otherResources) qpOf(name string, device field, entry attributes) packet.QP {
	qp := packet.QP{
		Device: name,
		Port:   int(entry.number(attrPort)),
		LQPN:   uint32(entry.number(attrLQPN)),
		RQPN:   uint32(entry.number(attrRQPN)),
		Type:   QPType(entry.number(attrType)),
		State:  QPState(entry.number(attrState)),
		Owner:  o.owners.of(entry),
	}
	if qp.Owner == (packet.Owner{}) && entry.get(attrPDNumber) != nil {
		if began := time.Now(); o.domains == nil {
			o.domains = domainOwners(device, o.owners)
			o.expires = o.expires.Add(listingShare * time.Since(began))
		}
		qp.Owner = o.domains[entry.number(attrPDNumber)]
	}
	if c, ok := o.connections[qp.LQPN]; ok {
		c.describe(&qp)
	}
	return qp
}
