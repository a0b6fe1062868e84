package explain

import (
	"cmp"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/flow"
)

const (
	// usualLag is how long after a fault's last frame a program may tell of it. It covers NVMe's 30 s time-out.
	usualLag = time.Minute
	// watchdogLag is that for a time-out which names the connection. PyTorch waits up to 30 minutes for a collective.
	watchdogLag = 31 * time.Minute
	// Zones differ by multiples of zoneStep, up to widestZones. A time that is shifted so must be within shiftedLag.
	zoneStep    = 15 * time.Minute
	widestZones = 26 * time.Hour
	shiftedLag  = 15 * time.Second
	day         = 24 * time.Hour
	// equallyNear is how much nearer in time one fault must be than another to count as the better fit.
	equallyNear = time.Second
	// mostCompared bounds the outages that a fault is compared with. Far fewer are listed.
	mostCompared = 64
)

// match is a fault as the answer to a clue.
type match struct {
	fit
	record *record
	fault  *fault
	// through is the connection that was compared: the fault's own, unless that is about a whole port.
	through *pair
	// after is how long after the fault the log's time is, once that is moved by shift. It is negative before the fault.
	after, shift time.Duration
}

// distance returns how long after a fault a time is, or 0 if they overlap. A zero end of the time is open.
func distance(from, to time.Time, f *fault) (after time.Duration) {
	if !from.IsZero() {
		after = max(from.Sub(f.to), 0)
	}
	if !to.IsZero() {
		after += min(to.Sub(f.from), 0)
	}
	return after
}

func (m *match) fitTime(c *clue) {
	if !c.guessed.IsZero() && distance(c.guessed, c.guessed, m.fault).Abs() <= usualLag {
		m.add(ofTime, agrees)
	}
	early, late := sameTime, usualLag
	switch {
	case !c.isError():
		early = usualLag // Somebody's memory is no clock.
	case c.status == nil && m.identifiers() > 0:
		late = watchdogLag
	}
	from, to := c.Window()
	if m.after = distance(from, to, m.fault); m.after >= -early && m.after <= late {
		if c.dated() {
			m.add(ofTime, agrees)
		}
		return
	}
	if c.dated() && m.strong() {
		shift := m.after.Round(zoneStep)
		after := distance(from.Add(-shift), to.Add(-shift), m.fault)
		// Two hosts' zones are less often under an hour apart than a job is run again.
		zone := c.ZoneAssumed && shift.Abs() >= time.Hour && (shift.Abs() <= widestZones || c.DateAssumed)
		if (zone || c.DateAssumed && shift != 0 && shift%day == 0) && after >= -sameTime && after <= shiftedLag {
			m.after, m.shift = after, shift
			return
		}
	}
	m.add(ofTime, contradicts)
}

// enough reports whether a match that nothing contradicts may be given as the answer.
func (m *match) enough(c *clue) bool {
	switch {
	case m.identifiers() > 0:
		return true
	case m.doubted[ofHost], m.doubted[ofPID] && m.agreed[ofHost] == 0:
		return false
	case m.agreed[ofTime] > 0:
		return true
	}
	return !c.namesConnection() && (m.agreed[ofStatus] > 0 || !c.isError() && m.score() > 0)
}

// ranking is how the records answer a clue.
type ranking struct {
	// best is nil if nothing fits, or if several unrelated faults fit equally well. Those are then the rivals.
	best   *match
	rivals []match
	// others are the best match of each further record that is worth a mention.
	others []match
	// also are the other incidents that hold the best one's outage.
	also []string
}

func better(x, y *match) int {
	return cmp.Or(y.score()-x.score(), y.fault.severity.Rank()-x.fault.severity.Rank())
}

func (h *hosts) rank(c *clue, records []*record) (r ranking) {
	var fitting, rest []match
	for _, rec := range records {
		var nearest *match
		for i := range rec.faults {
			m := match{record: rec, fault: &rec.faults[i]}
			m.fit, m.through = h.fitFault(c, rec, m.fault)
			switch m.fitTime(c); {
			case !m.ruledOut() && m.enough(c):
				fitting = append(fitting, m)
			case m.worthMentioning() && (nearest == nil || better(&m, nearest) < 0):
				nearest = new(m)
			}
		}
		if nearest != nil {
			rest = append(rest, *nearest)
		}
	}
	slices.SortStableFunc(fitting, byFit)
	slices.SortStableFunc(rest, byFit)
	if len(fitting) > 0 {
		tied := slices.DeleteFunc(slices.Clone(fitting), func(m match) bool {
			return better(&m, &fitting[0]) != 0 || m.after.Abs() > fitting[0].after.Abs()+equallyNear
		})
		if r.rivals = outages(tied); len(r.rivals) == 1 {
			r.best, r.rivals = &r.rivals[0], nil
		}
	}
	r.sortOthers(slices.Concat(fitting, rest))
	return r
}

// sortOthers keeps one match of each further outage.
func (r *ranking) sortOthers(matches []match) {
	given := slices.Clone(r.rivals)
	if r.best != nil {
		given = []match{*r.best}
	}
	told := map[string]bool{}
	for _, m := range given {
		told[m.record.id] = true
	}
	var further []match
	for _, m := range matches {
		switch id := m.record.id; {
		case told[id]:
		case r.best != nil && sameOutage(r.best, &m):
			if told[id] = true; !m.fault.earlier && !m.record.asked {
				r.also = append(r.also, id)
			}
		case !slices.ContainsFunc(given[:min(len(given), mostCompared)], func(rival match) bool { return sameOutage(&rival, &m) }):
			told[id], further = true, append(further, m)
		}
	}
	slices.Sort(r.also)
	r.others = outages(further)
	slices.SortStableFunc(r.others, byFit)
}

func byFit(x, y match) int {
	return cmp.Or(better(&x, &y), cmp.Compare(x.after.Abs(), y.after.Abs()), y.record.time.Compare(x.record.time))
}

// worthMentioning reports whether a user could take the fault for the answer: it is of that time, or only its time is wrong.
func (m *match) worthMentioning() bool {
	butTime := m.contradicted
	butTime[ofTime] = false
	return m.fault.severity != conn.Info && !m.fault.assumed && (m.agreed[ofTime] > 0 || butTime == [traits]bool{} && m.identifiers() > 0)
}

// outages returns the most telling match of each outage. Both ends and several policies may each have an incident of one.
func outages(tied []match) (distinct []match) {
	slices.SortStableFunc(tied, func(x, y match) int {
		return cmp.Or(slices.Compare(x.drawbacks(), y.drawbacks()), x.record.time.Compare(y.record.time))
	})
	seen := map[string]bool{}
	for _, m := range tied {
		id := m.record.id
		known := id != "" && seen[id] || slices.ContainsFunc(distinct[max(len(distinct)-mostCompared, 0):], func(d match) bool { return sameOutage(&d, &m) })
		if seen[id] = true; !known {
			distinct = append(distinct, m)
		}
	}
	return distinct
}

// drawbacks has a 1 for each reason to prefer another account of the same outage, the weightiest first.
func (m *match) drawbacks() []int {
	r, f := m.record, m.fault
	fired := slices.ContainsFunc(r.fired, func(key flow.Key) bool {
		return key.Route == f.route() && key.QPN == f.ends[1].qpn || key.Route == f.route().Reverse() && key.QPN == f.ends[0].qpn
	})
	var drawbacks []int
	for _, has := range []bool{f.assumed, r.asked, f.earlier, !m.local.own, r.stored == nil, !m.sender, !fired} {
		if drawbacks = append(drawbacks, 0); has {
			drawbacks[len(drawbacks)-1] = 1
		}
	}
	return drawbacks
}

func sameOutage(x, y *match) bool {
	if !x.fault.overlaps(y.fault.from, y.fault.to) {
		return false
	}
	if x.record == y.record {
		return true
	}
	a, b := x.through.route(), y.through.route()
	if !a.Src.IP().IsUnspecified() && !b.Src.IP().IsUnspecified() {
		return a == b || a == b.Reverse()
	}
	return x.record.host == y.record.host && !differ(x.local.device, y.local.device)
}
