package daemon

import (
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/daemon/incident"
	"github.com/rocecap/rocecap/packet"
)

// settling is a part of an incident that has all its frames, and waits to hear what was lost among the last of them. A NIC or an
// AF_XDP socket tells of a loss only after the frames that followed it.
type settling struct {
	part   *part
	ending incident.Ending
	// until is how far the frames had got when the incident ended.
	until int64
	ended time.Time
	// asked is zero until the source has been asked for its loss.
	asked time.Time
}

func (r *rail) settle(p *part, ending incident.Ending) {
	// Another interface's next frame would carry its earlier drops out of the incident.
	r.loss.carriesFrom = max(r.loss.carriesFrom, r.loss.lastFrame)
	r.settling = append(r.settling, &settling{part: p, ending: ending, until: max(r.tap.horizon, r.loss.lastFrame), ended: time.Now()})
	select {
	case r.tap.lossWanted <- struct{}{}:
	default:
	}
}

// askForLoss has the source report all its loss so far. It runs in the control loop, as reading a NIC's counters may block.
func (t *tap) askForLoss() {
	began := time.Now()
	if live := t.supervisor.Live(); live != nil {
		live.ReportOutages()
	}
	t.collectCounts()
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, r := range t.rails() {
		for _, s := range r.settling {
			if s.asked.IsZero() && !s.ended.After(began) {
				s.asked = time.Now()
			}
		}
	}
}

func (s *settling) addGap(gap packet.Gap) {
	if gap.From <= s.until {
		s.ending.Gaps = append(s.ending.Gaps, gap)
	}
}

func (s *settling) isDue(reached int64, now time.Time) bool {
	return !s.asked.IsZero() && reached >= s.asked.UnixNano()+settleTime || now.Sub(s.ended) > longestLag
}

// endSettling lets the incidents that are due be published. They fall due in order.
func (r *rail) endSettling(due func(*settling) bool) {
	for ; len(r.settling) > 0 && due(r.settling[0]); r.settling = slices.Delete(r.settling, 0, 1) {
		s := r.settling[0]
		if r.loss.waitsBefore(s.until) {
			r.recordAllLoss()
		}
		if r.outage.Reason != "" && r.outage.From <= s.until { // The source had gone, unnoticed.
			s.ending.Blind = r.outage.Reason
			r.recordOutage(time.Now())
		}
		s.ending.KnowsMissed = r.loss.knowsMissedSince(s.part.incident.from)
		s.part.past = r.recorder.Past(s.part.incident.from.UnixNano(), max(r.tap.horizon, s.until))
		s.part.ending <- s.ending
	}
}
