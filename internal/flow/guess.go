package flow

// Flows that use the same PSNs may be paired wrongly, and then the answer to a retry seems to go to another QP.
// So a flow whose other direction is not certain takes a prompt answer to any such QP as its own.

// promptly is longer than a round trip, and than the tick of Soft-RoCE's timers.
const promptly = 10 * jitter

// sharedAnswer is the last answer to a PSN that was sent on a route.
type sharedAnswer struct {
	Frame
	route uint32
	// unclaimed counts the answers that came lately, less the flows that took one.
	unclaimed int32
	// awaited is set from a retry until some flow sends the PSN for the first time, and so is due that answer itself.
	awaited bool
}

func (f *Flow) uncertain() bool { return f.paired == Unpaired || f.is(guessed) }

// shared returns the place of the answer to a PSN, and whether that PSN has it now.
func (t *Tracker) shared(route, psn uint32) (*sharedAnswer, bool) {
	s := &t.queues.shared[spread(mix(uint64(route), uint64(psn)), len(t.queues.shared))]
	return s, s.route == route && s.PSN == psn
}

// awaitShared keeps a place for the answer that would end a retry.
func (t *Tracker) awaitShared(f *Flow, e *Episode) {
	t.table.pairs[f.route>>1].sharing = true
	if e.awaits = Wire(f.next - 1); e.Request.IsRead() {
		e.awaits = e.PSN()
	}
	if s, ok := t.shared(f.route, e.awaits); ok {
		s.awaited = true
	} else {
		*s = sharedAnswer{Frame: Frame{PSN: e.awaits}, route: f.route, awaited: true}
	}
}

func (t *Tracker) stopSharing(f *Flow, psn uint32) {
	if s, ok := t.shared(f.route, psn); ok {
		s.awaited = false
	}
}

// share keeps an answer that f sent, if it is awaited or an RNR NAK.
func (t *Tracker) share(f *Flow, ans *Frame) {
	route := t.table.back(f.route)
	s, ok := t.shared(route, ans.PSN)
	if awaited := ok && s.awaited; awaited || ans.Syndrome.IsRNR() {
		if !ok || ans.Time-s.Time > promptly {
			s.unclaimed = 0
		}
		*s = sharedAnswer{*ans, route, s.unclaimed + 1, awaited}
	}
}

// takeShared applies a shared answer to the episode's last try, if that has had none.
func (t *Tracker) takeShared(f *Flow, e *Episode) {
	if !f.uncertain() || !f.is(started) || e.Answered || e.Refused.Frame >= e.LastTry.Frame {
		return
	}
	follows := func(s *sharedAnswer) bool {
		return s.Frame.Frame > e.LastTry.Frame && s.Time-e.LastTry.Time < promptly
	}
	if s, ok := t.shared(f.route, e.awaits); ok && follows(s) && !s.Refuses() && s.unclaimed > 0 {
		s.unclaimed--
		e.hear(e.psn, &s.Frame)
	}
	// A retry that comes much later than the NAK asked for was made by the timer.
	if s, ok := t.shared(f.route, e.PSN()); ok && follows(s) && s.Syndrome.IsRNR() && !e.Answered &&
		t.now.Time-e.LastTry.Time < 2*int64(s.Syndrome.RNRDelay())+promptly {
		e.refuse(&s.Frame)
	}
}
