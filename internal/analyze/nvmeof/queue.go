package nvmeof

import (
	"time"

	"github.com/rocecap/rocecap/internal/flow"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/roce"
)

const (
	// A command that is open this long at the end is stuck, not in flight.
	// Admin commands get the minute that Linux gives them: some format a disk.
	ioTimeout, adminTimeout = 5 * time.Second, time.Minute
)

// queue is a Queue that is being followed.
type queue struct {
	Queue
	connection  flow.ID
	host        conn.Sender
	pending     map[uint16]submission
	answers     answers
	connectData connectData

	targetSeen bool
}

func (q *queue) setNames(data []byte) {
	if name := nameAt(data, subsystemNameAt); name != "" {
		q.SubsystemNQN, q.HostNQN = name, nameAt(data, hostNameAt)
		q.connectData = connectData{}
	}
}

// failure says why an open command will never complete, or nothing if it still may.
func (q *queue) failure(s *submission, age time.Duration, how conn.Ending) string {
	timeout := ioTimeout
	keepAlive := s.kind == kind{adminSet, opKeepAlive}
	if s.set == adminSet && !keepAlive {
		timeout = adminTimeout
	}
	switch {
	case how.Failed:
		return "the connection failed"
	case how.Stalled[host]:
		return "the target went silent"
	case age >= timeout:
		return "no completion in at least " + latencyText(age)
	case how.Reused && !keepAlive: // an orderly shutdown does not wait for a Keep Alive
		return "the connection closed"
	}
	return ""
}

func (q *queue) describe(s *submission, outcome string) Command {
	c := Command{
		Frame: s.frame, Host: q.Host.Addr(), Target: q.Target.Addr(), TargetQPN: q.TargetQPN, PSN: s.psn,
		Queue: q.ID, ID: s.id, Name: s.name(), Opcode: s.opcode, Namespace: s.namespace,
		Blocks: s.blocks, Bytes: s.bytes, Outcome: outcome,
	}
	if s.blocks > 0 {
		c.LBA = new(LBA(s.lba))
	}
	return c
}

// answers knows whether the capture holds all that the target sent.
type answers struct {
	started bool
	highest uint32
	// missing is set from a sign of a hole until the target's next frame.
	missing bool
	// lastHole is the frame after the last hole, and holeBefore the value that it replaced.
	lastHole, holeBefore uint64
}

func (a *answers) beyond(psn uint32) bool { return !a.started || flow.Distance(a.highest, psn) > 0 }

// sent takes a fresh request of the target, and reports whether it is the furthest yet.
func (a *answers) sent(psn uint32, frame uint64) bool {
	advanced := a.beyond(psn)
	switch {
	case a.missing && advanced:
		a.holeBefore, a.lastHole = a.lastHole, frame
	case a.missing: // the target went back, and so fills the hole
		a.lastHole = a.holeBefore
	}
	a.missing = false
	if advanced {
		a.started, a.highest = true, psn
	}
	return advanced
}

func (a *answers) acknowledged(psn uint32) {
	a.missing = a.missing || a.beyond(psn)
}

func (a *answers) wholeSince(frame uint64) bool { return !a.missing && a.lastHole < frame }

// connectData finds the names of a Connect, which the target fetches with an RDMA READ.
type connectData struct {
	expected, asked bool
	address         uint64
	key, psn        uint32
}

func (c *connectData) read(p *roce.Packet) {
	if reth, ok := p.RETH(); ok && c.expected && reth.Address == c.address && reth.RKey == c.key {
		c.asked, c.psn = true, p.PSN
	}
}
