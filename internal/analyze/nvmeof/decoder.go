package nvmeof

import (
	"time"

	"github.com/rocecap/rocecap/internal/flow"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/roce"
)

const (
	maxQueues  = 1 << 16
	maxPending = 1 << 18 // over all queues
	maxListed  = 100
	maxSlowest = 10

	// host is the end that connects.
	host = 0
	// maxStep keeps a jump of the capture's clock from ageing the commands in flight.
	maxStep = int64(time.Second)
)

// Decoder is a conn.Decoder that follows NVMe-oF queues.
type Decoder struct {
	queues  map[flow.ID]*queue
	pending int
	// clock is the time that traffic has been seen for, and latest the last frame's own time.
	clock, latest int64
	// lastDrop is the last frame before which the capture says that it lost some.
	lastDrop uint64

	summary       Summary
	tallies       [len(setNames)][256]*tally
	failures      []*failure
	cutHandshakes uint64
	overLimit     uint64
}

// tally gathers an Operation in bounded memory.
type tally struct {
	Operation
	latency flow.Histogram
}

// New returns a Decoder, to give to conn.New.
func New() *Decoder {
	return &Decoder{queues: map[flow.ID]*queue{}}
}

// Connected starts to follow c if its handshake is that of NVMe-oF, on whatever port.
func (d *Decoder) Connected(c flow.ID, request, reply *roce.CM, sender func() conn.Sender) {
	asked, ok := request.NVMeQueue()
	if !ok || !reply.AcceptsNVMeQueue() {
		if port, _ := request.ServiceID.Port(); port == wellKnownPort && len(request.PrivateData) < addressesSize+handshakeSize {
			d.cutHandshakes++
		}
		return
	}
	if d.queues[c] != nil {
		return
	}
	if len(d.queues) == maxQueues {
		d.overLimit++
		return
	}
	src, dst, _ := request.Addresses()
	d.queues[c] = &queue{
		Queue:      Queue{Host: src, Target: dst, HostQPN: request.QPN, TargetQPN: reply.QPN, ID: asked.ID, Depth: int(asked.SendSize) + 1},
		connection: c,
		host:       sender(),
		pending:    map[uint16]submission{},
	}
}

// Frame reads the capsules of known queues.
func (d *Decoder) Frame(c flow.ID, from int, p *roce.Packet, r *capfile.Record, step *flow.Step) {
	if len(d.queues) == 0 {
		return
	}
	if d.latest != 0 {
		d.clock += min(max(r.Time-d.latest, 0), maxStep)
	}
	d.latest = r.Time
	if r.Dropped > 0 || len(r.Gaps) > 0 {
		d.lastDrop = r.Number
	}
	q := d.queues[c]
	if q == nil {
		return
	}
	if from == host {
		d.hostFrame(q, p, r, step.Fresh)
		return
	}
	// Completions may be missing. Missing commands show as unmatched completions.
	q.answers.missing = q.answers.missing || step.Breaks
	d.targetFrame(q, p, r, step.Fresh)
}

// Merged does nothing: a connection that CM set up is whole from the start.
func (*Decoder) Merged(_, _ flow.ID) {}

// Closed settles the commands that c leaves open.
func (d *Decoder) Closed(c flow.ID, how conn.Ending) {
	if q := d.queues[c]; q != nil {
		d.retire(q, how)
	}
}

func startsCapsule(op roce.Opcode) bool {
	return op == roce.OpSendOnly || op == roce.OpSendFirst || op == roce.OpSendOnlyInvalidate
}

func (d *Decoder) hostFrame(q *queue, p *roce.Packet, r *capfile.Record, fresh bool) {
	switch {
	case p.Opcode == roce.OpAck:
		if aeth, ok := p.AETH(); ok && aeth.Syndrome.IsACK() {
			q.answers.acknowledged(p.PSN)
		}
	case !fresh:
	case startsCapsule(p.Opcode):
		d.commandCapsule(q, p, r)
	case q.connectData.asked && p.PSN == q.connectData.psn && p.Opcode.Family() == roce.FamilyRead:
		data, _ := p.Payload()
		q.setNames(data)
	}
}

func (d *Decoder) commandCapsule(q *queue, p *roce.Packet, r *capfile.Record) {
	capsule, length := p.Payload()
	switch {
	case length >= commandSize && len(capsule) < commandSize:
		q.Truncated++
		return
	case length < commandSize || !isCommand(capsule):
		if q.Commands == 0 { // another protocol, whose handshake looks alike
			delete(d.queues, q.connection)
		}
		return
	}
	s := parseCommand(capsule, q.ID == 0)
	s.psn, s.frame, s.time, s.clock = p.PSN, r.Number, r.Time, d.clock
	if old, open := q.pending[s.id]; open {
		if old.psn == s.psn { // sent again because a frame before it was lost
			return
		}
		// The host uses an id again only when it has had the completion.
		q.Unknown++
		d.release(q, s.id)
	}
	q.Commands++
	d.tally(s.kind).Commands++
	if len(d.summary.First) < maxListed {
		d.summary.First = append(d.summary.First, q.describe(&s, "no completion seen"))
	}
	if d.pending == maxPending {
		d.overLimit++
		q.Unknown++
		return
	}
	q.pending[s.id] = s
	d.pending++
	if s.kind == (kind{fabricsSet, typeConnect}) {
		q.connectData = connectData{expected: true, address: s.dataAddress, key: s.dataKey}
		q.setNames(capsule[commandSize:])
	}
}

func (d *Decoder) targetFrame(q *queue, p *roce.Packet, r *capfile.Record, fresh bool) {
	q.targetSeen = true
	if !fresh || p.Opcode == roce.OpAck || p.Opcode.IsCNP() {
		return
	}
	advanced := q.answers.sent(p.PSN, r.Number)
	if p.Opcode == roce.OpReadRequest {
		q.connectData.read(p)
	}
	if !startsCapsule(p.Opcode) {
		return
	}
	capsule, length := p.Payload()
	if len(capsule) < completionSize {
		if length >= completionSize {
			q.Truncated++
			q.answers.lastHole = r.Number
		}
		return
	}
	id, status := parseCompletion(capsule)
	if s, open := q.pending[id]; open {
		d.complete(q, &s, status, r)
	} else if advanced {
		q.Unmatched++
	}
}

func (d *Decoder) release(q *queue, id uint16) {
	delete(q.pending, id)
	d.pending--
}

func (d *Decoder) tally(k kind) *tally {
	t := &d.tallies[k.set][k.opcode]
	if *t == nil {
		*t = &tally{Operation: Operation{Name: k.name(), Set: setNames[k.set], Opcode: k.opcode}, latency: flow.Histogram{Fine: true}}
	}
	return *t
}
