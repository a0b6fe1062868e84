package explain

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/explain/joblog"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/rdma"
)

const (
	// mostSifted is for how many of a log's errors all the incidents are searched. Each search reads the files again.
	mostSifted = 3
	// mostFetched is how many summaries are tried that only their captures can confirm.
	mostFetched    = 3
	mostCandidates = 8
)

// Tally sorts the errors of a log, but for the one that is explained.
type Tally struct {
	// Same belong to the same incident, and Elsewhere to the other Incidents.
	Same      int      `json:"same_incident"`
	Elsewhere int      `json:"other_incidents"`
	Incidents []string `json:"incidents,omitempty"`
	// Secondary only follow from others, as a flushed request does.
	Secondary int `json:"secondary"`
	// Unmatched fit no incident, or several. Earlier of them came before the one that is explained.
	Unmatched int `json:"unmatched"`
	Earlier   int `json:"earlier_unmatched"`
	// Unread were past the limit.
	Unread int `json:"unread,omitzero"`
}

// cluesOf returns the first cause first.
func cluesOf(q Question) (clues []*clue) {
	if q.Log == nil {
		return []*clue{clue{}.at(q.At, q.Precision)}
	}
	for _, logged := range q.Log.Clues {
		c := &clue{Clue: logged, status: statusOf(logged.Status)}
		if c.Uptime != 0 {
			if booted := rdma.Booted(); !booted.IsZero() {
				c.guessed = booted.Add(c.Uptime)
			}
		}
		clues = append(clues, c)
	}
	if q.At.IsZero() {
		return clues
	}
	// A time picks among the errors that have one, or else takes the place of what the log says.
	then := slices.DeleteFunc(slices.Clone(clues), func(c *clue) bool { return !c.dated() || c.Time.Sub(q.At).Abs() > q.Precision+usualLag })
	if len(then) > 0 {
		return then
	}
	for i, c := range clues {
		clues[i] = c.at(q.At, q.Precision)
		clues[i].recalled = true
	}
	return clues
}

// search answers a question that gives an error or a time.
func (in *inquiry) search(ctx context.Context, q Question) {
	clues := cluesOf(q)
	in.Understood = Understood{Input: "time", At: q.At.UTC()}
	lead, found := clues[0], ranking{}
	for i, c := range clues {
		if c.Secondary && !clues[0].Secondary || ctx.Err() != nil {
			break
		}
		// An error without an incident does not give way to a later one that says next to nothing.
		if i > 0 && (!c.dated() && i >= mostSifted || !c.namesConnection() && clues[0].namesConnection()) {
			continue
		}
		if r := in.tellBest(ctx, c, in.recordsFor(c, i < mostSifted)); i == 0 || r.best != nil {
			lead, found = c, r
		}
		if found.best != nil || len(found.rivals) > 0 {
			break
		}
	}
	if q.Log != nil {
		in.Understood.Input, in.Understood.Errors = "log", q.Log.Errors
		in.Understood.Error = inUTC(q.Log.Clues[slices.IndexFunc(q.Log.Clues, func(c joblog.Clue) bool { return c.Line == lead.Line })])
	}
	if in.asked = lead.Time; found.best != nil && lead.dated() {
		in.asked = lead.Time.Add(-found.best.shift)
	}
	if lead.ForeignZone != "" && q.At.IsZero() {
		in.note("The log's time is taken as local, as %s is not the local zone and may mean several: set TZ to the log's zone.", lead.ForeignZone)
	}
	if in.stored.unread != nil {
		in.note("Not every incident could be read: %v.", in.stored.unread)
	}
	if found.best == nil && len(found.rivals) == 0 {
		found.rivals = in.withoutIncident(ctx, lead)
	}
	if len(found.rivals) > 0 {
		in.Basis, in.Time = Ambiguous, lead.Time.UTC()
		in.Verdict = fmt.Sprintf("%d faults fit equally well, so none is given as the answer. Name an incident, give --at, or add more of the log.", len(found.rivals))
	}
	in.AlsoIn = found.also
	for _, m := range found.rivals {
		in.addCandidate(&m, "")
	}
	for _, m := range found.others {
		in.addCandidate(&m, m.objection(lead))
	}
	if q.Log != nil && q.Log.Errors > 1 {
		in.OtherErrors = in.tally(clues, lead, found.best)
		in.OtherErrors.Unread = q.Log.LeftOut
	}
}

func inUTC(c joblog.Clue) *joblog.Clue {
	c.Time, c.After, c.Before = c.Time.UTC(), c.After.UTC(), c.Before.UTC()
	return &c
}

// tellBest tells of the record that fits best, if one does.
func (in *inquiry) tellBest(ctx context.Context, c *clue, records []*record) (r ranking) {
	for range mostFetched {
		if r = in.rank(c, records); r.best == nil || in.tellIncident(ctx, c, r.best) {
			return r
		}
		records = slices.DeleteFunc(records, func(other *record) bool { return other.id == r.best.record.id })
	}
	return ranking{}
}

// recordsFor returns the incidents that may answer a clue. With sift, it also looks through those of other times.
func (in *inquiry) recordsFor(c *clue, sift bool) (records []*record) {
	from, to := c.Window()
	near := func(t time.Time) bool {
		return (from.IsZero() || from.Sub(t) <= watchdogLag+reach) && (to.IsZero() || t.Sub(to) <= reach)
	}
	wanted := near
	if c.dated() {
		if records = in.stored.around(from, to); c.status == nil && c.isError() {
			records = append(records, in.stored.around(from.Add(-watchdogLag), from)...)
		}
		wanted = func(t time.Time) bool {
			apart := c.Time.Sub(t)
			return (c.ZoneAssumed && apart.Abs() <= widestZones || c.DateAssumed) && (apart-apart.Round(zoneStep)).Abs() <= 2*usualLag+c.Precision
		}
	}
	if needles := c.needles(); sift && (len(needles) > 0 || !c.dated()) {
		more, omitted := in.stored.sift(wanted, needles)
		if records = append(records, more...); omitted > 0 {
			in.note("The error names no connection and no time, so only the latest %d incidents were searched.", mostUnsifted)
		}
	}
	type copyOf struct {
		id, policy string
		time       int64
	}
	held := map[copyOf]bool{}
	records = slices.DeleteFunc(records, func(r *record) bool {
		key := copyOf{r.id, r.policy, r.time.UnixNano()}
		again := held[key]
		held[key] = true
		return again
	})
	for _, r := range in.summaries {
		if (near(r.time) || sift && wanted(r.time)) && !held[copyOf{r.part.LocalID, r.policy, r.time.UnixNano()}] {
			records = append(records, r)
		}
	}
	return records
}

func (in *inquiry) addCandidate(m *match, objection string) {
	if len(in.Candidates) == mostCandidates {
		in.CandidatesOmitted++
		return
	}
	in.Candidates = append(in.Candidates, Candidate{m.record.id, m.record.host, m.fault.from.UTC(), cmp.Or(m.fault.summary, m.record.verdict), objection})
}

// tally takes an error without a time to be of the time of the one that is explained, and all to be in the same zone.
func (in *inquiry) tally(clues []*clue, lead *clue, best *match) *Tally {
	t, before := &Tally{}, true
	for _, c := range clues {
		count := 1 + c.Repeats
		if c == lead {
			count, before = c.Repeats, false
		}
		var found *match
		switch {
		case c.Secondary:
			t.Secondary += count
			continue
		case c == lead || best == nil:
			found = best
		case c.dated():
			moved := c.at(c.Time.Add(-best.shift), c.Precision)
			found = in.rank(moved, in.recordsFor(moved, false)).best
		default:
			moved := c.at(best.fault.to, vaguestTime)
			found = in.rank(moved, in.recordsFor(moved, false)).best
		}
		switch {
		case found == nil:
			if t.Unmatched += count; before {
				t.Earlier += count
			}
		case found.record.id == best.record.id || sameOutage(found, best):
			t.Same += count
		default:
			if t.Elsewhere += count; !slices.Contains(t.Incidents, found.record.id) {
				t.Incidents = append(t.Incidents, found.record.id)
			}
		}
	}
	return t
}

func (a *Answer) note(format string, args ...any) { a.Notes = addSentence(a.Notes, format, args...) }

// addSentence adds one that the list lacks.
func addSentence(list []string, format string, args ...any) []string {
	if s := text.Line(fmt.Sprintf(format, args...)); !slices.Contains(list, s) {
		return append(list, s)
	}
	return list
}
