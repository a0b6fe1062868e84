package daemon

import (
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/daemon/incident"
	"github.com/rocecap/rocecap/packet"
)

// settling is an incident that has all its frames, and waits to hear what was lost among the last of them. A NIC or an
// AF_XDP socket tells of a loss only after the frames that followed it.
type settling struct {
	open   *openIncident
	ending incident.Ending
	// until is how far the frames had got when the incident ended.
	until int64
	ended time.Time
	// asked is zero until the source has been asked for its loss.
	asked time.Time
}

func (p *policy) settle(open *openIncident, ending incident.Ending) {
	// Another interface's next frame would carry its earlier drops out of the incident.
	p.loss.carriesFrom = max(p.loss.carriesFrom, p.loss.lastFrame)
	p.settling = append(p.settling, &settling{open: open, ending: ending, until: max(p.tap.horizon, p.loss.lastFrame), ended: time.Now()})
	select {
	case p.tap.lossWanted <- struct{}{}:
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
	for _, p := range t.policies() {
		for _, s := range p.settling {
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
func (p *policy) endSettling(due func(*settling) bool) {
	for ; len(p.settling) > 0 && due(p.settling[0]); p.settling = slices.Delete(p.settling, 0, 1) {
		s := p.settling[0]
		if p.loss.waitsBefore(s.until) {
			p.recordAllLoss()
		}
		if p.outage.Reason != "" && p.outage.From <= s.until { // The source had gone, unnoticed.
			s.ending.Blind = p.outage.Reason
			p.recordOutage(time.Now())
		}
		s.ending.KnowsMissed = p.loss.knowsMissedSince(s.open.from)
		s.open.ending <- s.ending
	}
}
