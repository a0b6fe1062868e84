package flow

import "time"

const (
	// BusyFrames earn a flow a history.
	BusyFrames = 256
	// plentyDetails may be made for irregular flows before those of recovered ones are used again.
	plentyDetails = 1 << 13
	// recycleSample is how many details are tried for one that can be used again.
	recycleSample = 8
	// TroubleLasts is how long a failure or an unanswered retry counts after the flow's last frame.
	TroubleLasts = int64(2 * time.Minute)
)

// detail is the state that a flow has to earn: by something irregular, by being busy, or by being among the first.
type detail struct {
	owner ID
	// allowance is where the detail was taken from. It is nil for one that an irregularity earned.
	allowance *int

	history history
	holes   holes
	// unsure are the PSNs after a READ that it may have taken or not, as the MTU was unknown.
	unsure  holes
	strides strides
	// skipID is the IPv4 identification of the last frame that left a hole.
	skipID uint16
	// reordered counts the requests that came late and only once. lossy is set by the first NAK or loss.
	reordered int32
	lossy     bool
	// requested is the time of the last request below the highest.
	requested int64
	// cursor is the PSN after the last frame's: below next while the sender is going over old ground.
	cursor int32
	// afterFresh is the PSN after the last fresh frame's.
	afterFresh int32
	// timedFrom is the lowest PSN of which only one transmission can have been answered.
	timedFrom int32
	// resending is set from a go-back until the next new PSN.
	resending bool
	// late is the start of the run of lateCount PSNs that filled holes just now.
	late      Sent
	lateCount int32
	// closedAt is what next was when CM closed the connection with requests in flight.
	closedAt       int32
	closedInFlight bool
	closedTime     int64
	// advanced is when an answer last acknowledged more.
	advanced int64
	// roundTrip is the time that the last acknowledgement took, if requests are timed.
	roundTrip int64
	episode   *Episode
	// before is the episode before, while a late frame may yet show that its PSN was only overtaken.
	before *Episode
	// retries is nil until a timer has made the flow go back, and oddities until an answer did not fit.
	retries  *timerRetries
	oddities *oddities

	// responses follows the READ responses that this end sends.
	responses *responses
	// held are the answers that this end sent while it was unpaired.
	held []Frame
	// standIn takes those answers if the requests are never found.
	standIn *standIn
}

type standIn struct {
	Flow
	detail detail
}

// details holds every detail. Index 0 is not used.
type details struct {
	all  []*detail
	free []uint32
	// early and busy are what is left of those allowances, and history how many more requests all may hold together.
	early, busy, history int
	irregular            int
	hand                 uint32
}

func newDetails(l Limits) details {
	return details{all: []*detail{nil}, early: l.Timed, busy: l.Timed, history: 32 * l.Timed}
}

func (t *Tracker) detailOf(f *Flow) *detail {
	switch {
	case f.detail == 0:
		return nil
	case f.is(unseen):
		return &t.details.all[f.detail].standIn.detail
	default:
		return t.details.all[f.detail]
	}
}

func (p *details) attach(f *Flow, id ID, allowance *int) *detail {
	if n := len(p.free); n != 0 {
		f.detail, p.free = p.free[n-1], p.free[:n-1]
	} else {
		f.detail, p.all = uint32(len(p.all)), append(p.all, new(detail))
	}
	d := p.all[f.detail]
	d.owner, d.allowance, d.cursor, d.afterFresh, d.timedFrom = id, allowance, f.next, f.next, f.floor
	return d
}

// offer gives a detail to a flow that has none, if the allowance is not used up.
func (p *details) offer(f *Flow, id ID, allowance *int) *detail {
	if f.detail != 0 || *allowance == 0 {
		return nil
	}
	*allowance--
	f.flags |= timed
	return p.attach(f, id, allowance)
}

// offerHistory lets a busy flow keep the detail that it has, or gives it one.
func (t *Tracker) offerHistory(f *Flow) {
	p := &t.details
	if d := t.detailOf(f); d != nil && d.allowance == nil && p.busy > 0 {
		p.busy, p.irregular, d.allowance, f.flags = p.busy-1, p.irregular-1, &p.busy, f.flags|timed
	} else if d := p.offer(f, t.table.id(f), &p.busy); d != nil {
		t.beginHistory(f, d)
	}
}

func (t *Tracker) beginHistory(f *Flow, d *detail) {
	if f.is(started) && f.oldest != (stamp{}) {
		*d.history.push(shortHistory, &t.details.history) = t.oldest(f)
	}
}

// earn returns the detail of a flow that something irregular has befallen, or nil if there is no room for one.
func (t *Tracker) earn(f *Flow) *detail {
	if d := t.detailOf(f); d != nil {
		return d
	}
	p := &t.details
	if full := p.irregular >= t.limits.Troubled; (full || p.irregular >= plentyDetails) && !t.recycle(full) && full {
		return nil
	}
	p.irregular++
	d := p.attach(f, t.table.id(f), nil)
	t.beginHistory(f, d)
	return d
}

// unfollow counts a flow whose trouble cannot be followed, once.
func (t *Tracker) unfollow(f *Flow) {
	if !f.is(unfollowed) {
		f.flags |= unfollowed
		t.forgotten.Troubled++
	}
}

// recycle takes back the detail of a flow that has recovered. Unless it is urgent, the recovery must have lasted.
func (t *Tracker) recycle(urgent bool) bool {
	p := &t.details
	for range min(recycleSample, len(p.all)-1) {
		p.hand = p.hand%uint32(len(p.all)-1) + 1
		d := p.all[p.hand]
		if d.owner == 0 || d.allowance != nil {
			continue
		}
		f := &t.table.flows[d.owner]
		fresh := d.episode != nil && !t.quietSince(d.episode, quietIntervals)
		// A flow with a frame just now is one that the caller may be working on.
		if f.last.frame == uint32(t.now.Frame) || t.unresolved(f) || fresh && !urgent {
			continue
		}
		if fresh && d.episode.Tries > 2 || d.heldNAK() != nil {
			t.unfollow(f)
		}
		t.judgeDetail(f, false)
		t.freeDetail(f)
		return true
	}
	return false
}

// judgeDetail passes judgement on all that a flow's detail holds. With final, nothing more of the flow will be seen.
func (t *Tracker) judgeDetail(f *Flow, final bool) {
	d := t.detailOf(f)
	if d == nil {
		return
	}
	final = final || t.latest-f.last.time() > TroubleLasts
	if d.standIn != nil {
		t.endEpisode(&d.standIn.Flow, final)
		t.judgeRetries(&d.standIn.Flow)
	}
	t.endEpisode(f, final)
	t.tellBefore(f, d)
	t.judgeRetries(f)
	limit := f.next
	if f.is(heard) {
		limit = f.acked
	}
	if !f.is(broken) {
		t.missing(f, d.holes.below(limit), d.holes.first())
	}
	if r := d.responses; r != nil {
		t.missing(f, r.holes.below(r.next), nil)
	}
}

func (t *Tracker) freeDetail(f *Flow) {
	d, p := t.detailOf(f), &t.details
	if d == nil {
		return
	}
	t.forgetNAK(f, d)
	if d.allowance != nil {
		*d.allowance++
	} else {
		p.irregular--
	}
	p.history += max(0, len(d.history.ring)-shortHistory)
	*d = detail{}
	p.free, f.detail = append(p.free, f.detail), 0
}

// standInFor returns the stand-in for the requests that a flow with a detail answers.
func (t *Tracker) standInFor(f *Flow, d *detail) *Flow {
	if d.standIn == nil {
		d.standIn = &standIn{Flow: Flow{route: t.table.back(f.route), peer: t.table.id(f), detail: f.detail,
			flags: unseen | secondEnd | f.flags&(typed|reliable), transport: f.transport}}
	}
	return &d.standIn.Flow
}

// Timed reports whether a flow keeps a history for good, so that its requests are timed.
func (f *Flow) Timed() bool { return f.is(timed) }

// History returns the latest requests of a flow, as far as they are kept.
func (t *Tracker) History(f *Flow) (requests []Sent) {
	if d := t.detailOf(f); d != nil {
		for i := d.history.oldest; i < d.history.total; i++ {
			requests = append(requests, *d.history.at(i))
		}
	}
	return requests
}
