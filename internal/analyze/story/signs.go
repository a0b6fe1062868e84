package story

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/analyze/finding"
	"github.com/rocecap/rocecap/internal/host/counters"
	"github.com/rocecap/rocecap/internal/moment"
	"github.com/rocecap/rocecap/internal/text"
)

const (
	// nearby is the longest calm between two signs of one trouble.
	nearby = 5 * time.Second
	// Congestion and RNR counters also move in healthy work, so they are a sign only if they began within lately.
	lately = time.Minute
	// readingLag is how long after the end of its second a counter may have been read.
	readingLag = time.Second / 4
	// maxNamed is how many counters a step names, and maxOutages how many of a port's outages a story has.
	maxNamed, maxOutages = 3, 3
)

// sign is a step that may belong to the trouble.
type sign struct {
	Step
	// kind is that of a finding of the subject's, whose course it has. Like ones are told once.
	kind   finding.Kind
	course finding.Course
	// cause is set for the pause that explains the failure.
	cause bool
	// over is set for a slowdown after which all was well again.
	over bool
	// open is set if it had not ended with the evidence.
	open bool
}

func (s *sign) until() time.Time { return moment.Later(s.Time, s.End) }

// tellSigns works back from the failure for as long as one sign follows closely on another. What came meanwhile is part of the failure.
func (t *teller) tellSigns() {
	if t.course.From.IsZero() {
		return
	}
	onset := t.troubled
	signs := slices.Concat(t.findingSigns(), t.pauseSigns(), t.linkSigns())
	slices.SortStableFunc(signs, func(x, y sign) int { return y.until().Compare(x.until()) })
	reach, firsts := moment.Earlier(onset, t.course.Since), map[finding.Kind]*sign{}
	counts, lasts := map[finding.Kind]int{}, map[finding.Kind]time.Time{}
	for i := range signs {
		switch s := &signs[i]; {
		case s.Time.After(onset) && !s.cause:
			if s.kind == "" && t.meanwhile(s.Time, s.until()) {
				s.Stage = Failure
				t.add(s.Step)
			}
		case s.over && s.until().Before(onset), !s.open && !s.cause && reach.Sub(s.until()) > nearby:
			if s.kind != "" {
				t.faults = append(t.faults, s.course)
			}
		default:
			if reach, t.troubled = moment.Earlier(reach, s.Time), moment.Earlier(t.troubled, s.Time); s.kind == "" {
				t.add(s.Step)
				continue
			}
			if counts[s.kind]++; firsts[s.kind] == nil || s.Time.Before(firsts[s.kind].Time) {
				firsts[s.kind] = s
			}
			t.preceded = true
			lasts[s.kind] = moment.Later(lasts[s.kind], s.until())
		}
	}
	for i := range signs {
		if s := &signs[i]; firsts[s.kind] == s {
			if n := counts[s.kind] - 1; n > 0 {
				s.Text, s.End = fmt.Sprintf("%s The like happened %s.", s.Text, text.Count(n, "more time")), lasts[s.kind]
			}
			t.add(s.Step)
		}
	}
	t.anyTrouble = t.troubled
	for _, port := range t.Ports {
		t.tellCounters(port, onset, reach)
	}
}

// findingSigns are the other faults of the connection, and the slowdowns of its route.
func (t *teller) findingSigns() (signs []sign) {
	for i := range t.list.Faults() {
		f := &t.list.Findings[i]
		own := t.Connection != nil && f.Connection == t.Connection.ID && f.Kind != finding.DSCPMismatch && f.Kind != finding.CaptureGap
		if f == t.about.Finding || f.Time.IsZero() || f.Kind == finding.QPError || !own && !f.Slowed(t.Route) {
			continue
		}
		c := t.list.Course(f)
		s := sign{Step: t.ofFinding(FirstSign, f, c), kind: f.Kind, course: c, over: cameDown(f)}
		if own && f.Src != t.Route.Src {
			s.Text = fmt.Sprintf("From %s: %s.", f.Src, strings.TrimSuffix(c.What, "."))
		}
		signs = append(signs, s)
	}
	return signs
}

func (t *teller) pauseSigns() []sign {
	p := t.course.Pause
	if p == nil || t.about.Finding.Kind == finding.PFC {
		return nil
	}
	what, source := fmt.Sprintf("Priority %d", p.Source.Priority), Timeline
	if p.Source.Priority == conn.WholeLink {
		what = "The link"
	}
	what += fmt.Sprintf(" was paused for %s of the time", text.Percent(p.Share()))
	if p.Source.Counters == nil {
		what, source = what+", by "+text.Line(p.Source.Sender), Frames
	} else {
		what += ", as " + text.Line(p.Source.Counter) + " shows"
	}
	s := t.step(FirstSign, source, p.Host.Remote, p.Host.OwnTime(p.From), p.Host.OwnTime(p.To), what+".")
	s.Frames = slices.Compact(slices.DeleteFunc([]uint64{p.FirstFrame, p.LastFrame}, func(frame uint64) bool { return frame == 0 }))
	return []sign{{Step: s, cause: true}}
}

func (t *teller) linkSigns() (signs []sign) {
	for _, port := range t.Ports {
		var own []sign
		for _, down := range port.Outages(port.Name) {
			from, to := port.OwnTime(down.From), port.OwnTime(down.To)
			if port == t.course.Port && from.Equal(t.course.From) || !t.course.To.IsZero() && from.Sub(t.course.To) > nearby {
				continue
			}
			what := "The link of " + text.Line(port.Name) + " went down"
			if down.Removed {
				what += " and its device was removed"
			}
			if to.IsZero() {
				what += ", and is not seen to come back."
			} else {
				what += ", for " + elapsed(to.Sub(from)) + "."
			}
			own = append(own, sign{Step: t.step(FirstSign, Timeline, port.Remote, from, to, what), open: to.IsZero()})
		}
		slices.SortStableFunc(own, func(x, y sign) int {
			return cmp.Compare(x.Time.Sub(t.course.From).Abs(), y.Time.Sub(t.course.From).Abs())
		})
		signs = append(signs, own[:min(len(own), maxOutages)]...)
	}
	return signs
}

// risen is a counter's rise around the failure.
type risen struct {
	name     string
	n        uint64
	from, to time.Time
}

// tellCounters has a step for a port's counters that rose before the onset, one for those that began with it or after, and one for those of failed work.
func (t *teller) tellCounters(port finding.Port, onset, reach time.Time) {
	var before, during, fatal []risen
	for _, track := range t.tracksOf(port) {
		r, first, ok := t.riseOf(track, port, reach)
		switch {
		case !ok:
		case onset.Sub(first) < readingLag && track.Class == counters.Fatal:
			fatal = append(fatal, r)
		case onset.Sub(first) < readingLag:
			// The reading covers a second or more, so it does not show that the rise came first.
			during = append(during, r)
		default:
			before, t.anyTrouble = append(before, r), moment.Earlier(t.anyTrouble, r.from)
		}
	}
	if names, from, to := listed(before); names != "" {
		t.add(t.step(FirstSign, Timeline, port.Remote, from, to,
			fmt.Sprintf("In the %s from then, counters of the whole port %s rose: %s.", elapsed(to.Sub(from)), text.Line(port.Name), names)))
	}
	if names, from, to := listed(during); names != "" {
		t.add(t.step(Failure, Timeline, port.Remote, moment.Later(from, t.failed), to, fmt.Sprintf("Meanwhile, counters of the whole port %s rose: %s.", text.Line(port.Name), names)))
	}
	if names, from, to := listed(fatal); names != "" {
		t.add(t.step(Failure, Timeline, port.Remote, moment.Later(from, t.failed), to,
			fmt.Sprintf("By %s, the whole port %s had counted failed work: %s.", text.Clock(moment.Later(to, t.failed)), text.Line(port.Name), names)))
	}
}

// listed names the counters that rose first, and returns the time in which all rose.
func listed(all []risen) (names string, from, to time.Time) {
	slices.SortStableFunc(all, func(x, y risen) int { return x.from.Compare(y.from) })
	var parts []string
	for i, r := range all {
		if from, to = moment.Earlier(from, r.from), moment.Later(to, r.to); i < maxNamed {
			parts = append(parts, fmt.Sprintf("%s +%d", text.Line(r.name), r.n))
		}
	}
	if more := len(all) - maxNamed; more > 0 {
		parts = append(parts, fmt.Sprintf("and %d more", more))
	}
	return strings.Join(parts, ", "), from, to
}

// riseOf sums the run of a counter's rises that reaches the trouble. first is when its first reading ended.
func (t *teller) riseOf(track *conn.Track, port finding.Port, reach time.Time) (r risen, first time.Time, ok bool) {
	if !track.IsTrouble() {
		return r, first, false
	}
	r.name = track.Name
	for _, rise := range slices.Backward(track.Rises) {
		from, to := port.OwnTime(wall(rise.From)), port.OwnTime(wall(rise.To))
		if !t.course.To.IsZero() && from.Sub(t.course.To) > nearby {
			continue
		}
		if moment.Earlier(reach, r.from).Sub(to) > nearby {
			break
		}
		r.n, r.from, r.to, first = r.n+rise.N, from, moment.Later(r.to, to), to
	}
	if r.n == 0 {
		return r, first, false
	}
	// A rise that follows seconds in which the counter was not read may belong to them.
	for i := 1; i < len(track.Known); i++ {
		if port.OwnTime(wall(track.Known[i].From)).Equal(r.from) {
			r.from = port.OwnTime(wall(track.Known[i-1].To))
		}
	}
	// A counter that has been rising for as long as it was read is how this port always is.
	lead := reach.Sub(r.from)
	always := lead > nearby && r.from.Sub(port.OwnTime(wall(track.Known[0].From))) < nearby
	usual := lead > lately && alsoWhenHealthy(track)
	return r, first, !always && !usual
}
