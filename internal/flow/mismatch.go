package flow

import (
	"cmp"

	"github.com/rocecap/rocecap/roce"
)

// farPSNs is more than a sender can have lost at the start of every try, while later frames arrived.
const farPSNs = 1024

// Mismatch is a disagreement between two ends that their frames show.
type Mismatch struct {
	Kind MismatchKind
	// Frames are the answers that show it.
	Frames Frames
	// PSN is the one that the answers name, or that of the READ. NAK is set if the answers are NAKs.
	PSN uint32
	NAK bool
	// Used is set if the PSN was sent, but its ACK counts no message as complete.
	Used bool
	// Survived is set if the work got done all the same.
	Survived bool
	// Own and Peer are the two ends' largest payloads. The smaller is the size at which that end cuts messages.
	Own, Peer int
}

// MismatchKind is what two ends disagree on.
type MismatchKind uint8

// The kinds of mismatch.
const (
	NoMismatch MismatchKind = iota
	// StrayPSN is answers that name a PSN which the sender never used.
	StrayPSN
	// IgnoredPSN is a sender that did not begin at the PSN which CM gave it.
	IgnoredPSN
	// ReusedPSN is a request with a PSN that a READ had taken.
	ReusedPSN
	// SegmentSize is two different path MTUs.
	SegmentSize
)

// oddities are the answers to a flow that did not fit its requests.
type oddities struct {
	stray stray
	// ignored is the first PSN as CM gave it, if the flow began at another.
	ignored *uint32
	// stuck counts the ACKs that brought no news while requests had long been waiting.
	stuck struct {
		count       uint64
		first, last int64
	}
	// segment is the first READ response of a size that the requester cannot take.
	segment    Frame
	segmentPSN int32
	// survived is set if the requester went on all the same.
	survived bool
}

// stray is the answers in a row that named one PSN, and did not fit what was sent.
type stray struct {
	Frame
	Count  uint64
	frames Frames
	// used is set if the PSN was sent, but the answer says that no message arrived.
	used bool
}

var noOddities oddities

// oddity is for reading only. The detail may be nil.
func (d *detail) oddity() *oddities {
	if d == nil || d.oddities == nil {
		return &noOddities
	}
	return d.oddities
}

func (t *Tracker) earnOddities(f *Flow) *oddities {
	d := t.earn(f)
	if d == nil {
		return new(oddities)
	}
	if d.oddities == nil {
		d.oddities = new(oddities)
	}
	return d.oddities
}

// checkStray looks at an answer to a flow that has begun.
func (t *Tracker) checkStray(f *Flow, psn int32, ans *Frame) {
	d, end, nak := t.detailOf(f), f.next+f.slack, ans.Syndrome == roce.NAKSequence
	plain := ans.Opcode.Operation() == roce.OpAck && ans.Syndrome.IsACK()
	lacking := psn < f.firstPSN && (psn < f.floor || d == nil || d.holes.has(psn))
	switch {
	case nak && (lacking || psn > end), plain && (lacking || psn >= end) && (d != nil || ans.MSN == 0), plain && t.completesNothing(f, psn, ans),
		nak && t.completesNothing(f, psn-1, ans):
		s := &t.earnOddities(f).stray
		if s.Count == 0 || s.PSN != ans.PSN {
			*s = stray{Frame: *ans, used: !lacking && psn < end}
		}
		s.Count++
		s.frames.Add(ans.Frame)
	case psn >= f.acked && d != nil && d.oddities != nil:
		d.oddities.stray, d.oddities.stuck = noOddities.stray, noOddities.stuck
	}
	if plain && psn < f.acked && f.Outstanding() && f.oldestPSN >= f.acked && ans.Time-f.oldest.time() > burstTime {
		s := &t.earnOddities(f).stuck
		if s.count++; s.count == 1 {
			s.first = ans.Time
		}
		s.last = ans.Time
	}
}

// completesNothing reports whether an answer covers a whole message, up to a PSN, and yet counts none as complete.
func (t *Tracker) completesNothing(f *Flow, psn int32, ack *Frame) bool {
	if ack.MSN != 0 || f.msn != 0 || f.frames > Window {
		return false
	}
	d := t.detailOf(f)
	for i := 0; d != nil && d.history.oldest == 0 && i < min(d.history.total, 4*shortHistory) && d.history.at(i).psn <= psn; i++ {
		if endsMessage(d.history.at(i).Opcode) {
			return true
		}
	}
	return false
}

// checkAgreed looks at a flow's first request. No frame that the capture lacks explains one before the PSN agreed, or far beyond it.
func (t *Tracker) checkAgreed(f *Flow, fr *Frame) {
	if ahead := Distance(Wire(f.next), fr.PSN); f.is(announced) && (ahead < 0 || ahead >= Window && t.lastLoss <= t.Last(t.Peer(f)).Frame) {
		t.earnOddities(f).ignored = new(Wire(f.next))
	}
}

// clearStray notes a request below the highest so far, which may be one that the answers named.
func (d *detail) clearStray(psn uint32) {
	if o := d.oddities; o != nil && o.stray.Count != 0 && o.stray.PSN == psn && !o.stray.used {
		o.stray = stray{}
	}
}

// mismatch returns the disagreement that explains an episode, if there is one.
func (t *Tracker) mismatch(f *Flow, d *detail, e *Episode, final bool) Mismatch {
	if e.Mismatch.Kind != NoMismatch || !f.is(started) || f.is(guessed) || t.Sampled() != 0 {
		return e.Mismatch
	}
	if m := t.survivedMismatch(f, e); m.Kind != NoMismatch || !final {
		return m
	}
	odd, failed := d.oddity(), !e.Answered && (e.Tries >= StallTries || t.abandoned(f, e))
	if m := t.Disagreement(f); m.Kind != NoMismatch && (failed || t.stoppedBySegment(f)) {
		return m
	}
	s := &odd.stray
	switch {
	case s.Count == 0 || !t.neverUsed(f, e, s):
		return Mismatch{}
	case odd.ignored != nil:
		return Mismatch{Kind: IgnoredPSN, PSN: *odd.ignored, Frames: s.frames}
	case f.is(announced) && s.Refuses() && s.PSN == Wire(f.floor):
		return Mismatch{Kind: IgnoredPSN, PSN: s.PSN, NAK: true, Frames: s.frames}
	}
	return Mismatch{Kind: StrayPSN, PSN: s.PSN, NAK: s.Refuses(), Used: s.used, Frames: s.frames}
}

// Disagreement returns the mismatch that would explain a failure of the flow, or the zero Mismatch.
func (t *Tracker) Disagreement(f *Flow) Mismatch {
	if agreed := t.detailOf(f).oddity().ignored; agreed != nil && (f.msn == 0 || uint32(Distance(Wire(f.firstPSN), *agreed)) < Window) {
		return Mismatch{Kind: IgnoredPSN, PSN: *agreed}
	}
	return t.segments(f)
}

// neverUsed reports whether the sender cannot have sent the PSN of a stray answer, and not only the capture lacks it.
func (t *Tracker) neverUsed(f *Flow, e *Episode, s *stray) bool {
	psn, untouched := Extend(f.next, s.PSN), s.MSN == 0
	far, retried := psn <= f.firstPSN-farPSNs || psn >= f.next+f.slack+farPSNs, e.Tries >= StallTries
	switch {
	case !s.Refuses():
		return (untouched || far) && (s.Count > 1 && (retried || e.Tries > 1 && !s.used) || untouched && !s.used && f.msn == 0 && (s.Count >= StallTries || t.latest-f.last.time() >= silenceTime))
	case s.used:
		return retried
	case psn >= f.next:
		return (untouched || far) && (retried || t.latest-s.Time >= stallTime)
	case retried:
		// A network that drops large frames hides the start of each try from the receiver too.
		return f.is(outbound) || far || t.carriesAll(f)
	default:
		return t.latest-s.Time >= stallTime && (far || untouched && f.is(outbound))
	}
}

// carriesAll reports whether a flow's route is known to carry its largest possible frames.
func (t *Tracker) carriesAll(f *Flow) bool {
	mtu := cmp.Or(f.MTU(), maxMTU)
	return mtu < EthernetPayload || max(int(f.largestSize), int(*t.table.delivered(f.route))) >= mtu
}

// renumber makes an episode that a stray NAK began one about the request that was really sent.
func (t *Tracker) renumber(f *Flow, e *Episode) {
	if s := &t.detailOf(f).oddity().stray; s.Count == 0 || !s.Refuses() || e.PSN() != s.PSN || e.seen != 0 && !s.used {
		return
	}
	e.psn, e.First = f.firstPSN, true
	if s, ok := t.original(f, e.psn); ok {
		e.Request, e.Start = s, s.Moment
		e.Frames.Add(s.Frame)
	}
}

// reusesRead reports whether a request takes a PSN that the flow's last READ had, and that has been answered.
func (t *Tracker) reusesRead(f *Flow, fr *Frame, psn int32) bool {
	if psn >= f.acked || f.is(disconnected|guessed) || !opensMessage(fr.Opcode) || psn == f.firstPSN && !f.managed() {
		return false
	}
	read := t.lastRequest(f)
	if !read.IsRead() || read.Size == UnknownLength || psn < read.psn || read.psn+f.span(read.Opcode, read.Size) != f.next || f.mtu == 0 && psn != read.psn {
		return false
	}
	// A requester with a larger MTU leaves fewer PSNs for the responses. Only its frames or its earlier READs rule that out.
	for mtu := f.mtu + 1; f.mtu != 0 && mtu <= roce.MTU4096 && f.ownMTU() == 0; mtu++ {
		if d := t.detailOf(f); psn == read.psn+framesFor(read.Size, mtu.Bytes()) && (d == nil || d.strides.unfit[mtu] == 0) {
			return false
		}
	}
	// A READ that is sent again asks for the rest, or for some whole frames of that.
	rest := read.Size - uint32(psn-read.psn)*uint32(f.MTU())
	return !isRead(fr.Opcode) || fr.Length != UnknownLength && fr.Length != rest && (fr.Length > rest || fr.Length%minMTU != 0)
}

func (t *Tracker) beginReuse(f *Flow, d *detail, fr *Frame, psn int32) {
	if e := d.episode; e != nil && e.Mismatch.Kind == ReusedPSN {
		if psn == e.psn {
			e.Frames.Add(fr.Frame)
			t.try(f, e, fr.Moment)
		}
		return
	}
	read, e := t.lastRequest(f), t.beginEpisode(f, d, psn)
	e.Request, e.Start, e.LastTry, e.pace.since, e.Frames = fr.asSent(psn), fr.Moment, fr.Moment, fr.Time, Frames{fr.Frame}
	e.Mismatch = Mismatch{Kind: ReusedPSN, PSN: read.PSN(), Frames: Frames{read.Frame}}
}
