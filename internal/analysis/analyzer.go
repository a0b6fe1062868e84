package analysis

import (
	"math"

	"github.com/rocecap/rocecap/internal/capread"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// clockStep is the furthest that time runs backwards between the queues of one NIC. More is a jump of the clock.
const clockStep = 2_000_000

// Analyzer takes the frames of one capture, in order.
type Analyzer struct {
	observers []Observer
	trackers  []Tracker
	result    Result

	// now is the current frame, on a clock that does not jump back.
	now                  moment
	latest, skew         int64
	earliestAt, latestAt int64
	jumps                uint64

	flows      flowTable
	handshakes handshakeTable
	openings   openings
	qps        qpTable
	losses     captureLoss
	cuts       cutHeaders
	numbered   numberedFrames
	drafts     []*draft
	drafted    map[draftClass]int

	throughput              bins
	ackLatency, readLatency histogram
	// What is left of the allowances that all flows share.
	spareHistory, spareDetail, spareTroubleDetail, spareSearch int
}

// moment is a frame's place in the capture.
type moment struct {
	time  int64
	frame uint64
}

// New returns an Analyzer.
func New(options Options) *Analyzer {
	a := &Analyzer{
		observers:          options.Observers,
		result:             Result{Schema: Schema, Findings: []Finding{}, Connections: []*Connection{}},
		earliestAt:         math.MaxInt64,
		latestAt:           math.MinInt64,
		flows:              flowTable{byKey: map[flowKey]*flow{}, routes: map[routeKey]*route{}},
		handshakes:         handshakeTable{byKey: map[handshakeKey]*handshake{}},
		drafted:            map[draftClass]int{},
		spareHistory:       1 << 20,
		spareDetail:        256,
		spareTroubleDetail: 512,
		spareSearch:        1 << 26,
	}
	for _, o := range options.Observers {
		if t, ok := o.(Tracker); ok {
			a.trackers = append(a.trackers, t)
		}
	}
	return a
}

// Add takes the next frame. p is nil if it is not RoCE.
func (a *Analyzer) Add(r *capread.Record, p *roce.Packet) {
	a.result.Frames++
	before := a.now.time - a.skew
	a.tick(r)
	if r.Dropped != 0 || len(r.Gaps) != 0 {
		a.losses.record(r, before)
	}
	for i := range r.QPs {
		a.qps.add(&r.QPs[i], r.Number)
	}
	if p == nil {
		return
	}
	a.result.RoCEFrames++
	a.spareSearch += 8
	a.throughput.add(a.now.time, uint64(r.Length), totalBins)
	if p.QPN <= 1 && p.Opcode.HasDETH() {
		a.management(r, p)
		return
	}
	a.transport(r, p)
}

func (a *Analyzer) tick(r *capread.Record) {
	t := r.Time + a.skew
	switch {
	case a.result.Frames == 1 || t > a.latest:
		a.latest = t
	case a.latest-t > clockStep:
		a.skew += a.latest - t
		a.jumps++
		t = a.latest
	}
	a.now = moment{t, r.Number}
	if !r.Context {
		a.earliestAt, a.latestAt = min(a.earliestAt, r.Time), max(a.latestAt, r.Time)
	}
}

// frame is what the analysis needs of a packet.
type frame struct {
	moment
	psn      uint32
	size     uint32 // of the payload
	length   uint32 // of the message, from a RETH
	rkey     uint32
	msn      uint32
	opcode   roce.Opcode
	role     role
	syndrome roce.Syndrome
	asksAck  bool
	// cut is set on an acknowledgement whose AETH was not captured.
	cut bool
}

type role uint8

const (
	roleOther role = iota
	roleRequest
	roleAnswer
	roleDatagram
	roleCNP
)

var roles = func() (table [256]role) {
	for i := range table {
		op := roce.Opcode(i)
		switch {
		case op.IsCNP():
			table[i] = roleCNP
		case !op.Known():
		case op.Transport() == roce.UD:
			table[i] = roleDatagram
		case op.Operation() >= roce.OpReadResponseFirst && op.Operation() <= roce.OpAtomicAck:
			table[i] = roleAnswer
		default:
			table[i] = roleRequest
		}
	}
	return table
}()

func (f *frame) read(p *roce.Packet) {
	_, size := p.Payload()
	f.psn, f.size, f.opcode, f.role = p.PSN, uint32(size), p.Opcode, roles[p.Opcode]
	switch f.role {
	case roleRequest:
		f.asksAck = p.Flags().AckRequest
		if reth, ok := p.RETH(); ok {
			f.length, f.rkey = reth.Length, reth.RKey
		} else if f.isRead() {
			f.length = unknownLength
		}
	case roleAnswer:
		if aeth, ok := p.AETH(); ok {
			f.syndrome, f.msn = aeth.Syndrome, aeth.MSN
		} else if f.opcode.Operation() == roce.OpAck {
			f.role, f.cut = roleOther, true // cut so short that it may as well be a NAK
		}
	default:
	}
}

func (f *frame) isRead() bool { return f.opcode.Operation() == roce.OpReadRequest }

func (f *frame) isReadResponse() bool {
	return f.opcode.Operation() >= roce.OpReadResponseFirst && f.opcode.Operation() <= roce.OpReadResponseOnly
}

// fillsMTU reports whether the frame is one that must carry a whole path MTU.
func (f *frame) fillsMTU() bool {
	const full = 1<<roce.OpSendFirst | 1<<roce.OpSendMiddle | 1<<roce.OpWriteFirst | 1<<roce.OpWriteMiddle |
		1<<roce.OpReadResponseFirst | 1<<roce.OpReadResponseMiddle
	return uint32(full)>>f.opcode.Operation()&1 != 0 && f.size >= minMTU && f.size <= maxMTU && f.size&(f.size-1) == 0
}

func (a *Analyzer) transport(r *capread.Record, p *roce.Packet) {
	fr := frame{moment: a.now}
	fr.read(p)
	f := a.flowOf(p, fr.role)
	seen := sightingOf(r, p, &fr)
	port, _ := p.SourcePort()
	if a.isNumberedCopy(f, &seen, port) || f.isCopy(&seen, &fr) {
		a.result.Copies++
		return
	}
	corrupt := p.CheckICRC() == roce.ICRCBad
	// A corrupt PSN must not steer the analysis, unless the whole capture was rewritten.
	trusted := !corrupt || f.stats.Frames == f.stats.BadICRC || f.expects(&fr)
	if trusted && a.isReused(f, &fr, port) {
		a.close(f.conn)
		f = a.flowOf(p, fr.role)
		f.isCopy(&seen, &fr)
	}
	f.port = port
	a.count(f, &fr, r, p, corrupt)
	if !trusted {
		return
	}
	fresh := false
	switch fr.role {
	case roleRequest:
		fresh = a.request(f, &fr)
	case roleAnswer:
		fresh = a.answerFrom(f, &fr)
	case roleDatagram:
		fresh = true
		f.countMessage(&fr)
	case roleCNP:
		to := f.peer()
		a.mark(to, MarkCNP, max(to.next-1, 0), fr.moment)
	case roleOther:
		if fr.cut {
			a.cuts.add(&a.cuts.answers, r)
			f.route.cutAnswer = fr.moment
		}
	}
	if fresh {
		f.stats.Bytes += uint64(fr.size)
	}
	if len(a.observers) != 0 && !corrupt {
		a.tell(f, &fr, p, r, fresh)
	}
}

func (a *Analyzer) tell(f *flow, fr *frame, p *roce.Packet, r *capread.Record, fresh bool) {
	hole := false
	switch {
	case !fresh:
	case fr.role == roleRequest:
		hole = f.toldRequest.breaks(fr.psn, f.conn.span(fr), f.slack)
	case fr.role == roleAnswer:
		op := fr.opcode.Operation()
		hole = f.toldResponse.breaks(fr.psn, 1, 0) && op != roce.OpReadResponseFirst && op != roce.OpReadResponseOnly
	}
	for _, o := range a.observers {
		if hole {
			o.Hole(f.conn.Connection, f.end)
		}
		o.Frame(f.conn.Connection, f.end, p, r, fresh)
	}
}

// told is the place that the observers have reached in a sequence.
type told struct {
	next, slack uint32
	started     bool
}

func (t *told) breaks(psn uint32, span, slack int64) bool {
	broken := t.started && (psn-t.next)&psnMask > t.slack
	*t = told{psn + uint32(span), uint32(slack), true}
	return broken
}

func (a *Analyzer) count(f *flow, fr *frame, r *capread.Record, p *roce.Packet, corrupt bool) {
	c, s := f.conn, &f.stats
	if c.first.frame == 0 {
		c.first = fr.moment
	}
	c.last, f.last = fr.moment, fr.moment
	if s.Frames == 0 {
		f.born, f.inbound = fr.frame, r.Direction == packet.DirectionIn
		f.outbound = r.Direction == packet.DirectionOut
		f.sample = roce.Builder{Version: p.Version, Src: p.Src, Dst: p.Dst, TrafficClass: p.TrafficClass, PKey: p.PKey,
			VLANs: append([]uint16(nil), p.VLANs[:p.VLANCount]...)}
	}
	s.Frames++
	s.WireBytes += uint64(r.Length)
	f.throughput.add(fr.time, uint64(r.Length), f.detail/4)
	if corrupt {
		s.BadICRC++
		f.noted().corrupt.add(fr.frame)
		if f.notes.corruptPSN == nil {
			f.notes.corruptPSN = new(fr.psn)
		}
	}
	if fr.role == roleCNP {
		s.CNPs++
		f.noted().cnps.add(fr.frame)
		return
	}
	if !c.typed && fr.role != roleOther {
		c.setTransport(fr.opcode.Transport())
	}
	f.dscps |= 1 << p.DSCP()
	f.ecn[p.TrafficClass&3]++
	if p.CE() {
		f.noted().marked.add(fr.frame)
	}
	if c.MTU == 0 && fr.role != roleOther && fr.fillsMTU() && !corrupt {
		c.MTU = int(fr.size)
	}
}
