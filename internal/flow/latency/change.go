package latency

import (
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/flow"
)

const (
	// A change lasts if it goes on for longLasting, or for lastingTrips of its round trips and at least shortLasting.
	longLasting, shortLasting, lastingTrips = int64(time.Second), int64(250 * time.Millisecond), 1000
	// It also needs enoughVotes.
	enoughVotes = 16
	// Each vote against it cancels againstWeight for it.
	againstWeight = 8
	// The time between two votes counts for at most a gapShare-th of what it takes to last, so that idle time does not.
	gapShare = 8
	// A slowdown has ended after recoveryVotes, if it has had no run of slow timings for longLasting.
	recoveryVotes = 8
	// forgetAfter is how long a change outlives its last vote.
	forgetAfter = int64(time.Minute)
	// usualAfter is how long a slowdown lasts before its latency is taken for the usual one.
	usualAfter = int64(15 * time.Minute)
	// Up to fewBaselines on a route, some may slow alone. Among more, the last of a burst waits long behind the others,
	// so they need a longStreak, and must be overtaken.
	fewBaselines, longStreak = 8, 8
	// A change with many usual timings in it needs intermittentVotes timings far outside the spread, over intermittentLasting.
	intermittentVotes, intermittentLasting = 64, 2 * longLasting
	// creepLasting is how long a lasting rise that is still small is given to become large.
	creepLasting = 10 * longLasting
	// rateMemory is about how far back the rate before a change is measured.
	rateMemory = 4 * longLasting
)

// events are the counts of a route that a slowdown tells of.
type events struct{ retransmissions, cnps, marked, timed uint64 }

// rate is the traffic between two ports, in both directions, over the time in which they were not idle.
type rate struct{ bytes, time int64 }

func (r rate) plus(other rate) rate { return rate{r.bytes + other.bytes, r.time + other.time} }

// over returns how many times another rate this one is.
func (r rate) over(other rate) float64 {
	return float64(r.bytes+1) * float64(other.time+1) / (float64(other.bytes+1) * float64(r.time+1))
}

// mark is a point on a route, with the time on the capture's own clock and the counts until then.
type mark struct {
	flow.Moment
	wall int64
	events
}

// change is a run of timings on a route that are nearly all slower than usual, or mostly far slower, or nearly all faster.
type change struct {
	// way is slower or faster, or abstains while there is no change.
	way vote
	// from is the first of its requests, and to the last of its answers.
	from, to mark
	// lasted is the time that its votes cover. These three begin again when too many are against.
	lasted         int64
	votes, against int64
	// silent counts the timings since its last vote.
	silent int
	// latencies are those of its timings, and usuals those of their baselines. typical is a running mean of the first.
	latencies, usuals flow.Histogram
	typical           level
	// work sums the frames that its timings waited for, and otherWork those of the timings that abstained.
	work, otherWork int64
	rate            rate
	// far is set if its last vote was far outside the spread. bystanders counts the usual timings of connections that it spares.
	far        bool
	bystanders int
	// partial is set once it has gone on after enough of those.
	partial bool
	// overtaken is set once a request has been passed by a later one. alone is set if it is that of a few among many connections.
	overtaken, alone bool
	// mix weighs it as a whole, and intermittent is set once it has gone on only because of that.
	mix          mix
	intermittent bool
	// crept is the baseline's median if the change was small at first. The medians in usuals had followed it part of the way.
	crept level
	peak  peak
	// confirmed is set once it is a slowdown.
	confirmed bool
}

// mix counts a change's timings that were far outside the spread, and those that were usual.
type mix struct {
	far, usual int64
	// covered is the time that the far ones cover, and streaks the part of it that is in long streaks.
	covered, streaks int64
}

// mostlySlow reports whether the far timings are most of all, or their streaks most of the time. Time alone would not do,
// since a sender that waits for each answer spends most of it on a few stray timings.
func (x *mix) mostlySlow(elapsed int64) bool { return x.far > x.usual || 2*x.streaks > elapsed }

// latencyDoublings reach from a microsecond to a second.
const latencyDoublings = 21

func doublingOf(l level) int { return min(max(int(l/twice)-10, 0), latencyDoublings-1) }

// sighting is when a timing came, with the time that those until then had covered, and the counts.
type sighting struct {
	time, covered int64
	events
}

// judge decides from the votes of a route's connections whether its latency has changed.
type judge struct {
	change change
	// epoch rises when the baselines no longer hold, and must be learned again.
	epoch uint32
	// before is the rate while there was no change. bytes is the count of the two ports' traffic at the last timing, which was at last.
	before      rate
	bytes, last int64
	// start is the first timing of the epoch. latest has the last one in each doubling of latency that was part of no change.
	start  mark
	latest [latencyDoublings]sighting
	// covered is the time that those timings cover.
	covered int64
	// flow is that of the first timing, and several is set once another has been timed.
	flow    flow.ID
	several bool
	// baselines counts those that the epoch has begun.
	baselines int
	// newestUsual is when the latest request with a usual timing was sent.
	newestUsual int64
}

// add takes a timing of the route, whose two ports have by now exchanged so many bytes.
func (m *Monitor) add(r *route, s *flow.Sample, bytes int64) {
	j, now := r.judge, s.Answered.Time
	c := &j.change
	if c.way != abstains && (now-c.to.Time > forgetAfter || !c.confirmed && c.silent >= enoughVotes && now-c.to.Time > longLasting) {
		m.end(r, false)
	}
	if j.start.Frame == 0 {
		j.start, j.last, j.bytes = m.mark(r, s.Sent), now, bytes
	}
	b := m.baselines.of(m.tracker, s, j.epoch)
	if b == nil {
		m.unjudged++
		return
	}
	j.several = j.several || j.flow != 0 && j.flow != b.flow
	if j.flow = b.flow; b.born == now && b.next == 0 && !b.filled {
		j.baselines++
	}
	timing := measureOf(s)
	v := b.judge(timing, now)
	if b.extend(v, timing); v == usual {
		j.newestUsual = max(j.newestUsual, s.Sent.Time)
	}
	if c.way == abstains && (v == slower || v == faster) {
		c.way, c.from, c.typical = v, m.mark(r, s.Sent), timing.latency
		c.to = m.mark(r, s.Answered)
	}
	// Stray timings belong to the spread. A run of them must not become the baseline.
	if c.votes < enoughVotes/4 && !c.intermittent && (b.streak < 2 || b.streak > 4*longStreak) || v == usual || !b.filled {
		b.learn(timing, now)
	}

	passed := rate{max(bytes-j.bytes, 0), min(max(now-j.last, 0), max(longLasting/gapShare, s.Latency))}
	j.bytes, j.last = bytes, now
	if c.way == abstains {
		if j.before = j.before.plus(passed); j.before.time > rateMemory {
			j.before = rate{j.before.bytes / 2, j.before.time / 2}
		}
		b.follow(timing)
		j.covered += min(passed.time, lastingFor(s.Latency)/enoughVotes)
		j.latest[doublingOf(timing.latency)] = sighting{now, j.covered, r.total}
		return
	}
	c.rate = c.rate.plus(passed)
	switch {
	case v == c.way && c.alone && !c.confirmed && b.streak < longStreak && int64(c.bystanders)*againstWeight > c.votes:
		c.silent++ // Among many connections, some have a stray timing.
	case v == c.way:
		m.voteFor(r, s, b, timing)
	case v == abstains || c.way == slower && b.high.latency > c.typical+twice/2 && timing.latency > c.typical-twice:
		// A connection that is always this slow could not have shown the change.
		c.silent, c.otherWork = c.silent+1, c.otherWork+s.Frames
	case c.far && (j.baselines <= fewBaselines || c.alone) && b.born < c.from.Time && b.voted != c.from.Frame:
		c.silent, c.bystanders = c.silent+1, c.bystanders+1
	default:
		m.voteAgainst(r, now)
	}
}

func (m *Monitor) mark(r *route, at flow.Moment) mark {
	return mark{at, m.tracker.WallTime(at.Time), r.total}
}

func (m *Monitor) voteFor(r *route, s *flow.Sample, b *baseline, timing measure) {
	j, now := r.judge, s.Answered.Time
	c := &j.change
	c.latencies.Add(time.Duration(s.Latency))
	c.usuals.Add(time.Duration(b.median.value()))
	c.typical += (timing.latency - c.typical) / 4
	c.partial = c.partial || c.bystanders >= enoughVotes && c.against == 0
	c.silent, c.work, c.far, b.voted = 0, c.work+s.Frames, timing.latency >= b.far || c.far && c.confirmed, c.from.Frame
	c.peak.add(timing.latency, s)
	if c.confirmed {
		if c.against = max(c.against-1, 0); c.against == 0 {
			c.to = m.mark(r, s.Answered)
		}
		if now-c.from.Time > usualAfter {
			m.end(r, false)
			j.relearn()
		}
		return
	}
	lasting := lastingFor(max(s.Latency, b.usual.value()))
	gap := max(now-c.to.Time, 0)
	c.lasted += min(gap, lasting/gapShare)
	c.to = m.mark(r, s.Answered)
	if c.votes++; c.far {
		c.votes++
	}
	if b.streak > 0 {
		c.mix.far, c.mix.covered = c.mix.far+1, c.mix.covered+min(gap, longLasting/gapShare)
		c.overtaken = c.overtaken || j.newestUsual > s.Sent.Time
	}
	if b.streak >= longStreak {
		c.mix.streaks += min(gap, longLasting/gapShare)
		c.alone = c.overtaken && j.baselines > fewBaselines
	}
	unbroken := c.votes >= enoughVotes && c.lasted >= lasting
	if !unbroken && (!c.intermittent || c.mix.far < intermittentVotes || c.mix.covered < intermittentLasting) {
		return
	}
	switch {
	case j.loadExplains():
	case !c.isLarge():
		if c.way == slower && now-c.from.Time < creepLasting {
			c.crept = b.usual
			return
		}
	case c.way == slower:
		c.confirmed, c.against, c.intermittent = true, 0, c.intermittent && c.mix.usual*againstWeight > c.mix.far
		if len(m.began) < maxSlowdowns {
			m.began = append(m.began, r.slowdown())
		}
		return
	default:
		m.recovered(r)
	}
	j.relearn()
}

func lastingFor(latency int64) int64 {
	return max(min(latency, longLasting/lastingTrips)*lastingTrips, shortLasting)
}

func (m *Monitor) voteAgainst(r *route, now int64) {
	c := &r.judge.change
	c.against, c.mix.usual = c.against+1, c.mix.usual+1
	switch {
	case c.confirmed && (c.against < recoveryVotes || now-c.to.Time < longLasting):
		c.against = min(c.against, 2*recoveryVotes)
	case c.confirmed:
		m.end(r, true)
	case c.against*againstWeight <= c.votes:
	case c.way == slower && c.mix.mostlySlow(now-c.from.Time):
		c.intermittent, c.votes, c.against, c.lasted = true, 0, 0, 0
	default:
		m.end(r, true)
	}
}

// isLarge reports whether the two medians are far apart. They may not be if the baselines lag behind a drift.
func (c *change) isLarge() bool {
	now, usually := c.latencies.Median(), c.usuals.Median()
	return c.way == slower && now > 2*usually || c.way == faster && usually > 2*now
}

// loadExplains reports whether the change is that of a queue which the two ports fill themselves. A timing knows
// only its own flow's part of that.
func (j *judge) loadExplains() bool {
	c := &j.change
	rose := c.rate.over(j.before)
	if c.way == faster {
		return rose < 0.5 || j.several && rose < 2
	}
	return rose > 2 || rose > 0.5 && c.otherWork > c.work
}

// recovered takes a lasting fall of latency for the end of a slowdown whose beginning was not seen, or was too gradual.
func (m *Monitor) recovered(r *route) {
	j := r.judge
	c := &j.change
	s := capfile.Slowdown{Src: r.Src, Dst: r.Dst, Usual: c.latencies.Median(), During: c.usuals.Median(), Ended: true, LastFrame: c.from.Frame}
	from := sighting{time: j.start.Time, events: j.start.events}
	s.FromStart = true
	for _, fast := range j.latest[:doublingOf(levelOf(int64(s.Usual))+twice)+1] {
		if fast.time > from.time {
			from, s.FromStart = fast, false
		}
	}
	// After the first epoch, a slow start is a load or a slowdown that has been dealt with.
	if s.FromStart && j.epoch != 0 || j.covered-from.covered < lastingFor(int64(s.During)) {
		return
	}
	s.From, s.To = time.Unix(0, c.from.wall-(c.from.Time-from.time)).UTC(), time.Unix(0, c.from.wall).UTC()
	if c.from.since(from.events, &s); s.FromStart {
		s.FirstFrame = j.start.Frame
	}
	m.keep(s)
}

func (e events) since(before events, s *capfile.Slowdown) {
	s.Retransmissions, s.CNPs, s.Marked = e.retransmissions-before.retransmissions, e.cnps-before.cnps, e.marked-before.marked
	s.Timed = e.timed - before.timed
}

// slowdown returns the route's confirmed change, as far as it has come.
func (r *route) slowdown() capfile.Slowdown {
	c := &r.judge.change
	s := capfile.Slowdown{Src: r.Src, Dst: r.Dst, From: time.Unix(0, c.from.wall).UTC(), To: time.Unix(0, c.from.wall+c.to.Time-c.from.Time).UTC(),
		Usual: c.usuals.Median(), During: c.latencies.Median(), Ended: c.against >= recoveryVotes, Partial: c.partial,
		Intermittent: c.intermittent, FirstFrame: c.from.Frame, LastFrame: c.to.Frame}
	if c.crept != 0 {
		s.Usual = min(s.Usual, time.Duration(c.crept.value()))
	}
	if worst := c.peak.highest(); worst.n > 0 && worst.mean().value() >= 2*int64(s.During) {
		s.Worst, s.WorstFor = time.Duration(worst.mean().value()), time.Duration(worst.to-worst.from)
	}
	c.to.since(c.from.events, &s)
	return s
}

func (r *route) isSlow() bool { return r.judge != nil && r.judge.change.confirmed }

// end closes the route's change. With recovered, the latency is as it was before.
func (m *Monitor) end(r *route, recovered bool) {
	j := r.judge
	if j.change.confirmed {
		s := r.slowdown()
		s.Ended = s.Ended || recovered
		m.keep(s)
	} else {
		j.before = j.before.plus(j.change.rate)
	}
	j.change.reset()
}

func (c *change) reset() {
	c.latencies.Reset()
	c.usuals.Reset()
	*c = change{latencies: c.latencies, usuals: c.usuals}
}

// relearn takes the present latency and rate for the usual ones.
func (j *judge) relearn() {
	j.epoch, j.before, j.start, j.latest = j.epoch+1, j.change.rate, mark{}, [latencyDoublings]sighting{}
	j.baselines = 0
	j.change.reset()
}
