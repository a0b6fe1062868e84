package journal

import (
	"bytes"
	"cmp"
	"net/netip"
	"time"

	"github.com/rocecap/rocecap/bpf"
	"github.com/rocecap/rocecap/internal/host/qp"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/rdma"
	"github.com/rocecap/rocecap/roce"
)

// The bits of the kernel's enum ib_qp_attr_mask.
const (
	hasState      = 1 << 0
	hasAddress    = 1 << 7
	hasMTU        = 1 << 8
	hasTimeout    = 1 << 9
	hasRetries    = 1 << 10
	hasRNRRetries = 1 << 11
	hasRQPSN      = 1 << 12
	hasSQPSN      = 1 << 16
	hasRQPN       = 1 << 20
)

// mask24 cuts a QPN or a PSN as the wire does. Applications pass random PSNs of 32 bits.
const mask24 = 1<<24 - 1

// causes are by the kernel's enum ib_event_type, where 0 stands for no event.
var causes = map[uint32]string{0: packet.CauseDevice, 1: packet.CauseFatal, 2: packet.CauseInvalidRequest, 3: packet.CauseAccess}

// scribe enters events in the inventory. It belongs to one goroutine at a time.
type scribe struct {
	inventory *qp.Inventory
	// identify is rdma.Identify, and deviceAt rdma.DeviceAt, except in tests.
	identify func(pid int, command string, started uint64) packet.Owner
	deviceAt func(busAddress string) string
	devices  cache[string, string]
	gids     cache[portName, gidTable]
}

type portName struct {
	device string
	number int
}

type gidTable struct {
	byIndex   map[int]netip.Addr
	addresses []netip.Addr
}

// cache keeps what was read from sysfs for a moment, since a job makes thousands of QPs at once.
type cache[K comparable, V string | gidTable] struct {
	values  map[K]V
	expires time.Time
}

func (c *cache[K, V]) get(key K, read func(K) V) V {
	if now := time.Now(); now.After(c.expires) {
		c.values, c.expires = map[K]V{}, now.Add(time.Second)
	}
	value, ok := c.values[key]
	if !ok {
		value = read(key)
		c.values[key] = value
	}
	return value
}

func (s *scribe) gidsOf(q *packet.QP) gidTable {
	return s.gids.get(portName{q.Device, q.Port}, func(p portName) gidTable {
		byIndex, addresses := rdma.Port{Device: p.device, Number: p.number}.Addresses()
		return gidTable{byIndex, addresses}
	})
}

func (s *scribe) setPort(q *packet.QP, port int) {
	if port != 0 && (port != q.Port || q.PortGIDs == nil) {
		q.Port = port
		q.PortGIDs = s.gidsOf(q).addresses
	}
}

func cString(b []byte) string {
	name, _, _ := bytes.Cut(b, []byte{0})
	return string(name)
}

// gidOf gives the zero value for a GID of zeros.
func gidOf(raw []byte) netip.Addr {
	if gid := netip.AddrFrom16([16]byte(raw)); !gid.IsUnspecified() {
		return gid.Unmap()
	}
	return netip.Addr{}
}

func (s *scribe) ownerOf(e *bpf.QPEvent) packet.Owner {
	if e.IsKernel {
		return packet.Owner{Kernel: true, Command: cString(e.Owner[:])}
	}
	return s.identify(int(e.Pid), cString(e.Owner[:]), e.ProcessStart)
}

// setOwner follows a process that changes its name, and keeps what can no longer be read of one that has ended.
// A kernel QP keeps the module that the connection manager named.
func setOwner(q *packet.QP, owner packet.Owner) {
	if q.Kernel || owner == (packet.Owner{}) {
		return
	}
	if q.PID == owner.PID {
		owner.Job, owner.Cgroup = cmp.Or(q.Job, owner.Job), cmp.Or(q.Cgroup, owner.Cgroup)
	}
	q.Owner = owner
}

func (s *scribe) take(e *bpf.QPEvent, at time.Time) {
	switch e.Kind {
	case bpf.MLX5Command:
		s.takeCommand(e, at)
	case bpf.MLX5Failed:
		s.takeFirmwareEvent(e, at)
	case bpf.QPConnecting:
		s.takeConnection(e, at)
	default:
		s.takeCall(e, at)
	}
}

func (s *scribe) takeCall(e *bpf.QPEvent, at time.Time) {
	id := packet.QP{Device: cString(e.Device[:]), Port: int(e.Port), LQPN: e.Qpn & mask24, Type: rdma.QPType(uint64(e.Type))}
	if id.LQPN == 0 && id.Type != "SMI" { // Such QPs cannot be told apart.
		return
	}
	owner := s.ownerOf(e)
	s.inventory.Edit(&id, at, func(q *packet.QP, _ bool) bool {
		// mlx5 has just made a new QP with a firmware command. Any other QP of that number is one whose end was lost.
		if e.Kind == bpf.QPCreated && (!q.DEVX || q.PID != owner.PID || q.State != "RESET") {
			*q = id
			q.State, q.Created = "RESET", at
		}
		q.DEVX, q.Type = false, id.Type
		s.setPort(q, id.Port)
		setOwner(q, owner)
		switch e.Kind {
		case bpf.QPModified:
			modify(q, e, at)
		case bpf.QPFailed:
			qp.Enter(q, packet.StateChange{State: "ERR", Time: at, Cause: causes[e.Code]})
		case bpf.QPDestroyed:
			q.Destroyed = at
		default:
		}
		return true
	})
}

// modify takes only what the mask names: the rest is whatever the caller had in its memory.
func modify(q *packet.QP, e *bpf.QPEvent, at time.Time) {
	has := func(bit uint32) bool { return e.Mask&bit != 0 }
	if has(hasRQPN) {
		connect(q, e.Rqpn)
	}
	if has(hasAddress) && e.HasGids {
		q.GID, q.PeerGID, q.TrafficClass = gidOf(e.Data[:16]), gidOf(e.Data[16:32]), packet.SetTo(e.TrafficClass)
	}
	if has(hasMTU) {
		q.MTU = roce.MTU(e.Mtu).Bytes()
	}
	if has(hasTimeout) {
		q.Timeout = packet.SetTo(e.Timeout)
	}
	if has(hasRetries) {
		q.Retries = packet.SetTo(e.Retries)
	}
	if has(hasRNRRetries) {
		q.RNRRetries = packet.SetTo(e.RnrRetries)
	}
	if has(hasRQPSN) {
		q.RQPSN = packet.SetTo(e.RqPsn & mask24)
	}
	if has(hasSQPSN) {
		q.SQPSN = packet.SetTo(e.SqPsn & mask24)
	}
	if has(hasState) {
		qp.Enter(q, packet.StateChange{State: rdma.QPState(uint64(e.State)), Time: at})
	}
}

// connect forgets the earlier connection of a QP that has been reset.
func connect(q *packet.QP, rqpn uint32) {
	if q.RQPN != 0 {
		q.Local, q.Peer, q.GID, q.PeerGID = netip.AddrPort{}, netip.AddrPort{}, netip.Addr{}, netip.Addr{}
		q.SQPSN, q.RQPSN, q.Path = packet.Setting[uint32]{}, packet.Setting[uint32]{}, packet.Path{}
	}
	q.RQPN = rqpn & mask24
}

func (s *scribe) takeConnection(e *bpf.QPEvent, at time.Time) {
	const size = 32
	id := packet.QP{Device: cString(e.Device[:]), LQPN: e.Qpn & mask24}
	s.inventory.Edit(&id, at, func(q *packet.QP, known bool) bool {
		// An application may give the connection manager any number, and UCX does.
		if !known || q.Kernel != e.IsKernel || !q.Kernel && q.PID != int(e.Pid) {
			return false
		}
		if q.Local = rdma.SocketAddress(e.Data[:size]); q.Type != "UD" {
			q.Peer = rdma.SocketAddress(e.Data[size : 2*size])
		}
		if q.Kernel {
			q.Command = cString(e.Owner[:])
		}
		return true
	})
}
