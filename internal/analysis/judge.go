package analysis

import (
	"fmt"
	"time"

	"github.com/rocecap/rocecap/roce"
)

const (
	// stallTries unanswered transmissions make a stall, and sureTries do so even if the capture may have lost the last answer.
	stallTries, sureTries = 3, 5
	// quietIntervals without a retry show that the sender has stopped trying, even one that backs off.
	quietIntervals = 8
	// ethernetPayload is the largest path MTU that fits Ethernet's usual 1500 bytes.
	ethernetPayload = 1024

	lossAdvice       = "It recovered, at a cost in throughput. If this is frequent, check the drop counters, PFC and ECN along the path."
	corruptionAdvice = "The receiver drops such frames: look for a bad cable, optic or switch, or a device that rewrites packets."
)

// judge drafts the finding for the episode of f. With final, nothing more of the flow will be seen.
func (a *Analyzer) judge(f *flow, final bool) {
	e, c := f.episode, f.conn
	if c.disconnected != 0 && !e.answered && e.refused.frame == 0 && (e.start.frame > c.disconnected || e.tries == 2 && e.lastTry.frame > c.disconnected) {
		return // frames in flight to a QP that was being closed
	}
	// A sender that goes on to new PSNs and stops retrying has had its answer, captured or not.
	wentOn := f.lastFresh.frame > max(e.lastTry.frame, e.refused.frame) && e.tries > 1 &&
		(!f.heard && e.silent < sureTries || f.lastFresh.time-e.lastTry.time > 2*e.interval+handoverTime)
	recovered := e.answered || wentOn || !final && e.silent < sureTries
	switch {
	case e.answered && e.overtaken && e.resent == 0:
	case !recovered && a.stalled(f):
		a.stall(f)
	case e.rnrs > 0:
		a.notReady(f, recovered)
	case final && e.answered && e.answers >= max(stallTries, f.tryBudget(sureTries)) && f.lastFresh.frame < e.lastTry.frame:
		a.answersLost(f)
	default:
		a.loss(f, recovered)
	}
}

// tryBudget returns how many transmissions the QP gets, as CM set it, or else the fallback.
func (f *flow) tryBudget(fallback uint64) uint64 {
	if h := f.conn.handshake; h != nil && h.request.Retries != 0 {
		return uint64(h.request.Retries) + 1
	}
	return fallback
}

func (a *Analyzer) stalled(f *flow) bool {
	e := f.episode
	quiet := a.latest-e.lastTry.time > quietIntervals*e.interval+handoverTime
	switch {
	case e.silent < 2:
		return false
	case !f.heard && e.psn != f.first.psn:
		// It got this far, so it has answers that the capture lacks.
		return e.silent >= sureTries
	case e.naks > 0 || e.smallerPassed:
		return e.silent > stallTries || e.silent == stallTries && quiet && f.heard
	default:
		return e.silent >= min(stallTries, f.tryBudget(stallTries))
	}
}

func (a *Analyzer) episodeDraft(f *flow, kind Kind, severity Severity) draft {
	e := f.episode
	return draft{flow: f, at: e.start, Finding: Finding{Kind: kind, Severity: severity, PSN: new(wire(e.psn)), Count: e.tries,
		Frames: e.frames.numbers}}
}

func (e *episode) sentTimes() string {
	return fmt.Sprintf("PSN %d sent %s", wire(e.psn), timesIn(e.tries, e.lastTry.time-e.start.time))
}

func (a *Analyzer) loss(f *flow, recovered bool) {
	if !a.hasRoom(f.conn, KindLoss, Warning) {
		return
	}
	e, d := f.episode, a.episodeDraft(f, KindLoss, Warning)
	d.Advice = lossAdvice
	psn := wire(e.psn)
	switch {
	case e.overtaken:
		d.Summary = fmt.Sprintf("PSN %d arrived out of order and drew a NAK", psn)
		d.Advice = "The responder takes reordering for loss: look for per-packet load balancing on the path."
	case e.naks > 0:
		d.Summary = fmt.Sprintf("PSN %d was lost or overtaken, and drew a NAK", psn)
	case e.request.isRead() && (e.replay || !f.started):
		d.Summary = fmt.Sprintf("the READ response with PSN %d was lost and asked for again", psn)
	case e.request.isRead():
		d.Summary = fmt.Sprintf("the READ at PSN %d or its response was lost", psn)
	case e.replay:
		d.Summary = fmt.Sprintf("PSN %d was answered, but the answer was lost or late", psn)
	default:
		d.Summary = fmt.Sprintf("PSN %d or its answer was lost", psn)
	}
	if e.resent > 0 {
		d.Summary += fmt.Sprintf("; %s sent again", plural(e.resent, "frame"))
	}
	if e.answered && e.answeredAt.frame > e.start.frame {
		d.Summary += ", recovered in " + duration(e.answeredAt.time-e.start.time)
	}
	if !recovered {
		d.Advice = "The capture does not show whether it recovered: capture for longer, and in both directions."
	}
	a.draft(d)
}

func (a *Analyzer) stall(f *flow) {
	e, c := f.episode, f.conn
	d := a.episodeDraft(f, KindStall, Error)
	peer := c.Ends[1-f.end].Address
	d.Summary = e.sentTimes() + ", never answered"
	if e.naks+e.rnrs > 0 {
		d.Summary = e.sentTimes() + ", never acknowledged"
	}
	d.Advice = "The path or the peer went silent: capture at " + peer + " to learn which."

	size, passed := int64(e.request.size), f.route.delivered
	if e.request.isRead() {
		size, passed = min(size, int64(c.MTU)), f.back.delivered
		if c.MTU == 0 && e.request.size != unknownLength {
			size = min(int64(e.request.size), ethernetPayload)
		}
	}
	if passed < 0 && (c.handshake != nil || e.smallerPassed || f.heard) {
		passed = 0
	}
	large := size >= ethernetPayload && passed >= 0 && passed < size
	const mtuAdvice = "The path MTU is more than the network carries: raise the MTU of every switch port and router on the way, or lower the QP's."
	switch {
	case large && (size > ethernetPayload || e.smallerPassed):
		d.Kind, d.Advice = KindMTU, mtuAdvice
		d.Summary += fmt.Sprintf("; it needs frames of %d payload bytes, and %s", size, onlySmaller(passed))
	case e.request.frame == 0 && e.tail && passed < ethernetPayload:
		d.Kind, d.Advice = KindMTU, mtuAdvice
		d.Summary += "; of its message only the short last frame arrives"
	case large:
		d.Hint = fmt.Sprintf(" Check the network's MTU too: it needs frames of %d payload bytes, and %s.", size, onlySmaller(passed))
		d.Advice += d.Hint
	case !f.heard && e.psn == f.first.psn && c.handshake == nil:
		d.Advice = fmt.Sprintf("Nothing was ever answered, and this frame has %d payload bytes: check the GID index, RoCE version "+
			"and MTU at both ends, and capture at %s to see whether it arrives.", size, peer)
	case !f.heard && c.handshake == nil:
		d.Advice = "The capture has no answers at all to this flow, so they may have been refusals: capture both directions, at " + peer + " too."
	}
	d.awaited = f.awaited()
	if e.silent < min(sureTries, f.tryBudget(sureTries)) {
		d.answerDue = &stretch{e.lastTry.time - a.skew, e.lastTry.time - a.skew + e.interval}
	}
	cut := f.back.cutAnswer
	d.answersCut = cut.frame != 0 && cut.time >= e.lastTry.time-e.interval
	d.unproven = e.sentTimes()
	a.draft(d)
}

func onlySmaller(passed int64) string {
	if passed == 0 {
		return "only smaller ones got through"
	}
	return fmt.Sprintf("none above %d got through", passed)
}

// awaited returns the answer that the episode's request should have had, but for its QPN.
func (f *flow) awaited() *roce.Builder {
	b := f.sample
	b.Src, b.Dst = b.Dst, b.Src
	if other := f.conn.flows[1-f.end]; other != nil && other.stats.Frames != 0 {
		b = other.sample
	}
	request := &f.episode.request
	b.Opcode, b.AETH.Syndrome = roce.OpAck, roce.SyndromeACK
	if request.isRead() {
		b.Opcode = roce.OpReadResponseOnly
	} else if request.opcode.Family() == roce.FamilyAtomic {
		b.Opcode = roce.OpAtomicAck
	}
	b.Opcode |= request.opcode.Transport()
	return &b
}

func (a *Analyzer) answersLost(f *flow) {
	d := a.episodeDraft(f, KindStall, Error)
	ends := &f.conn.Ends
	d.Summary = f.episode.sentTimes() + ", though it was answered each time"
	d.Advice = fmt.Sprintf("The answers do not reach the requester: check the path from %s back to %s.", ends[1-f.end].Address, ends[f.end].Address)
	a.draft(d)
}

func (a *Analyzer) notReady(f *flow, recovered bool) {
	e := f.episode
	severity, outcome := Warning, "then got through"
	if !recovered {
		outcome = "and the capture ends before the outcome"
		if a.outOfRNRRetries(f) {
			severity, outcome = Error, "and never got through"
		}
	}
	if !a.hasRoom(f.conn, KindRNR, severity) {
		return
	}
	d := a.episodeDraft(f, KindRNR, severity)
	d.Count = e.rnrs
	d.Summary = fmt.Sprintf("PSN %d found the receiver not ready %s, %s", wire(e.psn), timesIn(e.rnrs, e.refused.time-e.start.time), outcome)
	d.Advice = fmt.Sprintf("The program at %s had no receive posted: post more or sooner, or raise rnr_retry or min_rnr_timer (now %s).",
		f.conn.Ends[1-f.end].Address, duration(int64(e.syndrome.RNRDelay())))
	if severity == Error {
		d.awaited, d.unproven = f.awaited(), fmt.Sprintf("PSN %d found the receiver not ready %s", wire(e.psn), timesIn(e.rnrs, e.refused.time-e.start.time))
	}
	a.draft(d)
}

func (a *Analyzer) outOfRNRRetries(f *flow) bool {
	e := f.episode
	// Soft-RoCE's timer is as coarse as the kernel's tick.
	wait := max(int64(e.syndrome.RNRDelay()), e.interval, int64(10*time.Millisecond))
	refusedLast := e.refused.frame > e.lastTry.frame
	if refusedLast && f.started && a.latest-e.refused.time > quietIntervals*wait {
		return true
	}
	h := f.conn.handshake
	if h != nil && h.rnrRetries[f.end] != foreverRNR && e.rnrs <= foreverRNR {
		return e.rnrs > uint64(h.rnrRetries[f.end])
	}
	if h != nil || e.rnrs > foreverRNR {
		return e.refused.time-e.start.time > int64(time.Second) // it may wait for ever, and this is a hang
	}
	return refusedLast && e.rnrs >= stallTries
}

func (a *Analyzer) fatal(f *flow, psn int64, ans *answer) {
	d := draft{flow: f, at: ans.moment, Finding: Finding{Severity: Error, PSN: new(wire(psn)), Count: 1}}
	what, key := fmt.Sprintf("PSN %d", wire(psn)), "the R_Key"
	if s := f.history.find(psn); s != nil {
		d.Frames = append(d.Frames, s.frame)
		what += fmt.Sprintf(" (%s)", s.opcode)
		if s.rkey != 0 {
			key = fmt.Sprintf("R_Key %#x", s.rkey)
		}
	}
	d.Frames = append(d.Frames, ans.frame.frame)
	peer := f.conn.Ends[1-f.end].Address
	switch ans.syndrome {
	case roce.NAKRemoteAccess:
		d.Kind, d.Summary = KindRemoteAccess, what+" was refused with a remote access error"
		d.Advice = fmt.Sprintf("Check that %s is still registered at %s, covers the address and length, and allows this access.", key, peer)
	case roce.NAKRemoteOperation:
		d.Kind, d.Summary = KindRemoteOperation, what+" failed with a remote operational error"
		d.Advice = "The fault is within " + peer + ", often a receive with a bad buffer or key: see its completions and kernel log."
	default:
		d.Kind, d.Summary = KindInvalidRequest, what+" was refused as an invalid request"
		d.Advice = "Check at " + peer + " that the receive buffer is long enough, that the QP allows this operation and so many READs at once, and that the path MTUs agree."
	}
	a.draft(d)
}
