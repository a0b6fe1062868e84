package qp

import (
	"cmp"
	"sync"
	"time"

	"github.com/rocecap/rocecap/packet"
)

const (
	// Linger is how long a QP must be missing from the listings to count as gone, since a listing can leave out one
	// that lives on. For as long after its end, filters still select a QP's last frames and its peer's retries.
	Linger = 2 * time.Second
	// spareEntries is the least room for QPs that have gone. A host with many QPs gets more.
	spareEntries = 8192
)

// Inventory is the QPs of all of a live host's devices, which a Host reads. It keeps QPs after they have gone, since
// recovery destroys a failed QP within seconds. Any goroutine may use it.
type Inventory struct {
	mu      sync.Mutex
	table   Table
	current map[Name]*Entry
	// missing has the time of the first listing that lacked a QP.
	missing map[Name]time.Time
	// listings are those under way.
	listings map[*Listing]bool
	hosts    map[*Host]int

	// wanted has the devices that Hurry has asked for, and served when each one's last listing began.
	wanted    map[string]bool
	served    map[string]time.Time
	questions map[string]questions
	hurried   chan struct{}
}

// NewInventory returns an empty one.
func NewInventory() *Inventory {
	return &Inventory{
		current: map[Name]*Entry{}, missing: map[Name]time.Time{}, listings: map[*Listing]bool{}, hosts: map[*Host]int{},
		wanted: map[string]bool{}, served: map[string]time.Time{}, questions: map[string]questions{}, hurried: make(chan struct{}, 1),
	}
}

// Name identifies a QP among those that exist at one time.
type Name struct {
	device string
	port   int32
	lqpn   uint32
}

// NameOf leaves out the port, which a QP gets only once it is set up. Only QPs 0 and 1 exist on every port.
func NameOf(q *packet.QP) Name {
	if q.LQPN <= 1 {
		return Name{q.Device, int32(q.Port), q.LQPN}
	}
	return Name{device: q.Device, lqpn: q.LQPN}
}

// Edit calls change with the living QP that has the name of id, or else with id. Unless change returns false, the
// inventory takes the result: as a later QP if its Created differs, and as gone if it has Destroyed.
func (v *Inventory) Edit(id *packet.QP, at time.Time, change func(q *packet.QP, known bool) bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	name, q := NameOf(id), *id
	last := v.current[name]
	if last != nil {
		q = last.QP()
	}
	if change(&q, last != nil) {
		v.put(name, &q, at)
		v.outdate(name)
	}
}

// outdate keeps the listings under way from undoing what has just been learned of a QP.
func (v *Inventory) outdate(name Name) {
	for l := range v.listings {
		if l.Device == name.device {
			l.edited[name] = true
		}
	}
}

func (v *Inventory) put(name Name, q *packet.QP, at time.Time) {
	v.table.Limit = max(v.table.Limit, 2*len(v.current)+spareEntries)
	entry, changed := v.table.Update(v.current[name], q, at.UnixNano())
	delete(v.missing, name)
	if v.current[name] = entry; !q.Destroyed.IsZero() {
		v.table.MarkGone(entry, q.Destroyed.UnixNano())
		delete(v.current, name)
	}
	// A QP without a port has no frames yet, and a file would take it for another once it has one.
	if changed && (q.Port != 0 || entry.Gone != Alive) {
		for h := range v.hosts {
			h.note(entry)
		}
	}
}

// Listing is what the kernel says of a device's QPs. QPs and Ended are those of its latest part.
type Listing struct {
	Device       string
	QPs          []packet.QP
	Began, Ended time.Time
	// Journaled is set if the journal has had every call, so that any other change is the device's doing.
	Journaled bool
	// Hidden reports whether a QP that no listing shows may still exist.
	Hidden func(*packet.QP) bool

	// edited has the QPs that have changed since it began, and listed those that it has shown.
	edited, listed map[Name]bool
}

// Begin is called before the kernel is asked. What Edit learns from then on outranks the answer.
// One of Take, TakeAnswers and Skip must follow.
func (v *Inventory) Begin(l *Listing) {
	v.mu.Lock()
	defer v.mu.Unlock()
	l.edited, l.listed, v.listings[l] = map[Name]bool{}, map[Name]bool{}, true
}

// TakePart enters the QPs of a listing that goes on.
func (v *Inventory) TakePart(l *Listing) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.enter(l)
}

func (v *Inventory) enter(l *Listing) {
	for _, q := range l.QPs {
		name := NameOf(&q)
		// QPs that have no number cannot be told apart.
		if !l.listed[name] && v.merge(name, &q, l) {
			v.put(name, &q, l.Ended)
		}
		l.listed[name] = true
	}
}

// TakeAnswers ends a listing of only the QPs that were asked for. A reply of a full listing may be much older.
func (v *Inventory) TakeAnswers(l *Listing) {
	v.mu.Lock()
	defer v.mu.Unlock()
	delete(v.listings, l)
	v.enter(l)
	for name := range l.listed {
		v.outdate(name)
	}
}

// Take ends a listing. It reports whether QPs are missing that only a later listing can show to have gone.
func (v *Inventory) Take(l *Listing) (unsure bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	delete(v.listings, l)
	v.enter(l)
	for name, e := range v.current {
		if name.device != l.Device || l.listed[name] || l.edited[name] {
			continue
		}
		q := e.QP()
		switch since, missed := v.missing[name]; {
		case isUnlisted(&q) && l.Hidden(&q):
		case !missed:
			v.missing[name], unsure = l.Ended, true
		case l.Ended.Sub(since) < Linger:
			unsure = true
		default:
			q.Destroyed = since.UTC()
			v.put(name, &q, since)
		}
	}
	v.served[l.Device] = l.Began
	return unsure
}

// isUnlisted reports a QP that the kernel may leave out: the driver's own kind, or that of another pid namespace.
func isUnlisted(q *packet.QP) bool {
	return q.DEVX || q.Type == "DRIVER" || !q.Kernel && q.PID == 0 && q.Command != ""
}

// Skip ends a listing that failed.
func (v *Inventory) Skip(l *Listing) {
	v.mu.Lock()
	defer v.mu.Unlock()
	delete(v.listings, l)
	v.served[l.Device] = l.Began
}

// merge adds to a listed QP what else is known of it. It returns false if the listing is out of date.
func (v *Inventory) merge(name Name, listed *packet.QP, l *Listing) bool {
	last, edited := v.current[name], l.edited[name]
	if last == nil {
		return !edited
	}
	known := last.QP()
	if !Same(listed, &known) || edited && !known.Created.IsZero() {
		return !edited
	}
	switch {
	case edited:
		known.RQPN = cmp.Or(known.RQPN, listed.RQPN)
		known.State = cmp.Or(known.State, listed.State)
	case l.Journaled:
		Enter(&known, packet.StateChange{State: listed.State, Time: l.Ended.UTC(), Cause: packet.CauseListed})
	case last.history == "":
		return true
	}
	if !edited {
		known.State = listed.State
	}
	*listed = Complete(known, listed)
	return true
}

// Same reports whether a listed QP can be the one that the journal knows under its name.
func Same(listed, known *packet.QP) bool {
	return listed.Kernel == known.Kernel && (listed.PID == 0 || known.PID == 0 || listed.PID == known.PID) &&
		(listed.RQPN == 0 || known.RQPN == 0 || listed.RQPN == known.RQPN)
}

// Complete fills the blanks of a QP from its listing.
func Complete(known packet.QP, listed *packet.QP) packet.QP {
	known.Port, known.RQPN = cmp.Or(known.Port, listed.Port), cmp.Or(known.RQPN, listed.RQPN)
	known.Job, known.Cgroup = cmp.Or(known.Job, listed.Job), cmp.Or(known.Cgroup, listed.Cgroup)
	if !known.Local.IsValid() && listed.Local.IsValid() {
		known.Local, known.Peer = listed.Local, listed.Peer
		if known.Kernel { // The connection manager names the module that it works for.
			known.Owner = listed.Owner
		}
	}
	if known.Owner == (packet.Owner{}) {
		known.Owner = listed.Owner
	}
	if len(listed.PortGIDs) > 0 {
		known.PortGIDs = listed.PortGIDs
	}
	return known
}

func (v *Inventory) wake() {
	select {
	case v.hurried <- struct{}{}:
	default:
	}
}

// Hurried tells that Wanted or Questions has something new.
func (v *Inventory) Hurried() <-chan struct{} { return v.hurried }

// Wanted reports whether a listing of the device has been asked for since the last call.
func (v *Inventory) Wanted(device string) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	defer delete(v.wanted, device)
	return v.wanted[device]
}
