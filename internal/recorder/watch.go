package recorder

import (
	"math"
	"time"

	"github.com/rocecap/rocecap/roce"
)

const (
	// stallTries transmissions make a stall. It takes answeredTries if the answers are seen, and lost further on.
	stallTries, answeredTries = 4, 6
	// echoTime is less than any retry timer, and more than a mirror takes to send a second copy.
	echoTime = int64(500 * time.Microsecond)
	// handoverTime of silence at one interface and direction lets another take over a flow.
	handoverTime = int64(10 * time.Millisecond)
	// A flow has moved on after lastFrames new requests and settleTime with no retry, or after movedOn new requests.
	settleTime, movedOn = int64(time.Second), 1 << 14
	// longestTimeout is more than anybody sets as the time between retries.
	longestTimeout = int64(40 * time.Second)
	// window is the furthest that a sender goes back.
	window = 1 << 16
)

// episode follows the go-backs to one PSN.
type episode struct {
	triedAt int64
	psn     uint32
	// fresh counts the new requests since the last try.
	fresh uint32
	// length, opcode and port are those of the last try.
	length uint32
	port   uint16
	opcode roce.Opcode
	// tries counts the transmissions since the last RNR NAK, and silent those since any answer.
	tries, silent uint8
	open          bool
	// answered is set if an answer that may be this flow's has come since the last try.
	answered  bool
	signalled bool
}

// distance returns how far b is ahead of a, in PSNs.
func distance(a, b uint32) int32 { return int32((b-a)<<8) >> 8 }

type role uint8

const (
	roleOther role = iota
	roleRequest
	roleAnswer
)

// roles knows the opcodes of the transports that retransmit.
var roles = func() (roles [256]role) {
	for i := range roles {
		op := roce.Opcode(i)
		switch {
		case !op.Known() || op.IsCNP() || op.Transport() != roce.RC && op.Transport() != roce.XRC:
		case op.Operation() >= roce.OpReadResponseFirst && op.Operation() <= roce.OpAtomicAck:
			roles[i] = roleAnswer
		default:
			roles[i] = roleRequest
		}
	}
	return roles
}()

// watch follows a frame in its flow, and sets the class of its record.
func (r *Recorder) watch(f *flow, rec *record, p *roce.Packet) Signal {
	switch roles[p.Opcode] {
	case roleRequest:
		return r.request(f, rec, p)
	case roleAnswer:
		r.answer(f, rec, p)
	case roleOther:
		if p.IsCM() {
			f.notice(rec)
			rec.essential = math.MaxUint16
			r.handshake(p)
		}
	}
	return Quiet
}

func (f *flow) notice(rec *record) {
	rec.class, rec.ordinal = classNotice, f.notices
	f.notices++
}

func (f *flow) repeat(rec *record) {
	rec.class, rec.ordinal = classRepeat, f.repeats
	if f.repeats < keptRepeats {
		rec.class = classFirstRepeat
	}
	if f.repeats++; f.repeats == 0 {
		f.repeats = keptRepeats
	}
}

// handshake forgets the trouble of a QPN that a new connection is about to use.
func (r *Recorder) handshake(p *roce.Packet) {
	if cm, ok := p.CM(); ok && (cm.Kind == roce.CMReq || cm.Kind == roce.CMRep) {
		if f := r.flows.find(&p.Dst, &p.Src, cm.QPN); f != nil {
			f.restart()
			f.answers = false
		}
	}
}

func (f *flow) restart() {
	f.requests, f.fatal, f.pinned, f.episode = false, false, unpinned, episode{}
}

func (r *Recorder) request(f *flow, rec *record, p *roce.Packet) Signal {
	place, pause := uint32(rec.iface)<<8|uint32(rec.direction), rec.time-f.requestAt
	if place != f.place && f.requests && pause >= 0 && pause < handoverTime {
		return Quiet // a copy, from another point on the path
	}
	if f.fatal && rec.time-f.fatalAt > settleTime {
		f.restart()
	}
	step, ahead := distance(f.requestPSN, p.PSN), distance(f.topPSN, p.PSN)
	f.place, f.requestAt, f.requestPSN = place, rec.time, p.PSN
	signal := Quiet
	switch {
	case !f.requests:
		f.requests, f.topPSN = true, p.PSN
	case ahead < -window || ahead > window && f.pinned == byRequests:
		f.restart()
		f.requests, f.topPSN = true, p.PSN
	case ahead > 0:
		f.topPSN = p.PSN
		if e := &f.episode; f.pinned == byRequests {
			if e.fresh++; e.fresh >= movedOn || e.fresh >= lastFrames && rec.time-e.triedAt > settleTime {
				f.pinned = unpinned
			}
		}
		return Quiet
	case step < 0 || step == 0 && pause >= echoTime:
		signal = r.goBack(f, rec, p, step, pause)
	}
	if f.pinned == byRequests && p.PSN == f.episode.psn {
		f.repeat(rec)
	}
	return signal
}

// goBack follows a request that is step PSNs from the one before it, and pause later.
func (r *Recorder) goBack(f *flow, rec *record, p *roce.Packet, step int32, pause int64) Signal {
	e := &f.episode
	if since := rec.time - e.triedAt; e.open && since >= 0 && since < echoTime && distance(e.psn, p.PSN) >= 0 {
		return Quiet
	}
	port, _ := p.SourcePort()
	same := e.open && e.psn == p.PSN
	// A retransmission is the same request, and comes for want of an answer.
	reused := same && (e.opcode != p.Opcode || e.length != rec.length || e.answered && (port != e.port || pause > settleTime))
	if reused || pause > longestTimeout {
		f.restart()
		f.requests, f.topPSN = true, p.PSN
		return Quiet
	}
	if !same {
		*e = episode{open: true, psn: p.PSN, tries: 1, silent: 1}
	}
	if !same || f.pinned != byRequests {
		f.pinned, f.pin, f.original, f.repeats = byRequests, f.count, f.count-1+uint32(step), 0
	}
	e.triedAt, e.length, e.opcode, e.port = rec.time, rec.length, p.Opcode, port
	e.fresh, e.answered = 0, false
	e.tries, e.silent = min(e.tries+1, answeredTries), min(e.silent+1, stallTries)
	f.last = rec.time
	r.mark(rec.slot, 0, p.PSN)
	if e.signalled || e.silent < stallTries && e.tries < answeredTries {
		return Quiet
	}
	e.signalled = true
	return Stall
}

func (r *Recorder) answer(f *flow, rec *record, p *roce.Packet) {
	syndrome := roce.SyndromeACK
	if p.Opcode.Operation() == roce.OpAck {
		if aeth, ok := p.AETH(); ok {
			syndrome = aeth.Syndrome
		}
	}
	refused := !syndrome.IsACK()
	step := distance(f.answerPSN, p.PSN)
	again := f.answers && !f.refused && (step < 0 && step > -window || step == 0 && rec.time-f.last >= echoTime)
	if f.pinned == byAnswers && !refused {
		if past := distance(f.pinPSN, p.PSN); past > 0 || past < -window {
			f.pinned = unpinned
		}
	} else if f.pinned == unpinned && (refused || again) {
		// Answers that repeat would push out those that came before the trouble.
		f.pinned, f.pin, f.original, f.pinPSN = byAnswers, f.count, f.count, p.PSN
		if again {
			f.pinPSN = f.answerPSN
		}
	}
	f.answers, f.answerPSN, f.refused = true, p.PSN, refused
	if refused {
		f.notice(rec)
	}
	switch {
	case syndrome.IsNAK() && syndrome != roce.NAKSequence:
		f.fatal, f.fatalAt, f.last = true, rec.time, rec.time
		r.mark(rec.slot, refusal, p.PSN)
	case f.fatal && rec.time-f.fatalAt > echoTime:
		f.fatal = false // a failed QP answers nothing, so this is a new one
	}
	if rec.time < r.marks.until && (!refused || syndrome.IsRNR()) && r.hear(p, refused) {
		f.notice(rec) // it shows that the retry arrived, and so which direction is at fault
	}
}

// hear tells the episodes of the opposite direction of an ACK or an RNR NAK that fits them.
// It reports whether this is the first ACK since a retry.
func (r *Recorder) hear(p *roce.Packet, notReady bool) (first bool) {
	back := route(&p.Dst, &p.Src)
	for step := range uint32(2) {
		b, tag := r.marks.at(back, 0, p.PSN>>blockBits-step)
		for _, m := range b {
			if m.tag != tag {
				continue
			}
			f := &r.flows.slots[m.slot]
			e := &f.episode
			switch past := distance(e.psn, p.PSN); {
			case !e.open || past < 0 || distance(f.topPSN, p.PSN) > 0:
			case !notReady:
				first = first || !e.answered
				e.answered, e.silent = true, 0
			case past == 0:
				e.tries, e.silent = 0, 0
			}
		}
	}
	return first
}
