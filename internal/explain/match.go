package explain

import (
	"cmp"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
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
	if !c.isError() || c.recalled {
		early = usualLag // Somebody's memory is no clock.
	}
	if c.isError() && c.status == nil && m.identifiers() > 0 {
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
	return !c.namesConnection() && (m.agreed[ofStatus] > 0 || !c.isError() && (m.score() > 0 || !c.Time.IsZero()))
}

// isStranger reports whether a match is another host's, with nothing to tie it to this one. In a large fleet something is always failing.
func (h *hosts) isStranger(m *match) bool {
	return h.atHost && m.record.part != nil && m.identifiers() == 0 && m.agreed[ofHost] == 0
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
			case !m.ruledOut() && m.enough(c) && !h.isStranger(&m):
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
	var tied []match
	for _, m := range fitting {
		if better(&m, &fitting[0]) == 0 && m.after.Abs() <= fitting[0].after.Abs()+equallyNear {
			tied = append(tied, m)
		}
	}
	if r.rivals = outages(tied); len(r.rivals) == 1 {
		r.best, r.rivals = &r.rivals[0], nil
	}
	r.sortOthers(tied, slices.Concat(fitting, rest))
	return r
}

// sortOthers keeps one match of each outage that is not among the tied ones.
func (r *ranking) sortOthers(tied, matches []match) {
	var given outageSet
	for i := range tied {
		given.add(&tied[i])
	}
	var further []match
	for _, m := range matches {
		switch id := m.record.id; {
		case r.best != nil && id != r.best.record.id && sameOutage(r.best, &m):
			if !m.fault.earlier && !m.record.asked && !m.ruledOut() {
				r.also = append(r.also, id)
			}
		case !given.has(&m):
			further = append(further, m)
		}
	}
	slices.Sort(r.also)
	r.also, r.others = slices.Compact(r.also), outages(further)
	slices.SortStableFunc(r.others, byFit)
}

func byFit(x, y match) int {
	return cmp.Or(better(&x, &y), cmp.Compare(x.after.Abs(), y.after.Abs()), y.record.time.Compare(x.record.time))
}

// worthMentioning reports whether a user could take the fault for the answer: it is of that time, or only its time is wrong.
func (m *match) worthMentioning() bool {
	butTime := m.contradicted
	butTime[ofTime] = false
	return m.fault.severity != conn.Info && !m.fault.assumed && (m.agreed[ofTime] > 0 || butTime == [traits]bool{} && (m.identifiers() > 0 || m.contradicted[ofTime] && m.after.Abs() <= watchdogLag))
}
