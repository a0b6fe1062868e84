package top

import (
	"maps"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/cli/top/monitor"
)

const (
	// The analysis rests for leastRest, or for restFactor times as long as it ran.
	leastRest  = 2 * time.Second
	restFactor = 9
	// maxDiagnosed bounds the failed connections of one analysis.
	maxDiagnosed = 256
)

// diagnosed is the message that an analysis has ended.
type diagnosed struct {
	results map[monitor.Key]*monitor.Diagnosis
	took    time.Duration
}

// diagnoses decides when to analyze: for the open connection again and again, and for a failed one at once, before
// its frames are overwritten.
type diagnoses struct {
	// start begins an analysis, which ends in a diagnosed message.
	start   func([]monitor.Connection)
	results map[monitor.Key]*monitor.Diagnosis
	// failures has the one that each result knew of.
	failures map[monitor.Key]monitor.Failure
	running  bool
	nextAt   time.Time
}

// update starts an analysis if one is due. open may be nil.
func (d *diagnoses) update(s *monitor.Sample, open *monitor.Connection) {
	unknown := open != nil && d.results[open.Key()] == nil
	if d.start == nil || d.running || time.Now().Before(d.nextAt) && !unknown {
		return
	}
	var wanted []monitor.Connection
	// Each snapshot of a sniffer that stands by splits its pause in two, so those are not repeated.
	if unknown || open != nil && !slices.ContainsFunc(s.Ports, func(p monitor.Port) bool { return p.Name == open.Port && p.Capture != nil && p.Capture.StandingBy }) {
		wanted = append(wanted, *open)
	}
	failures := map[monitor.Key]monitor.Failure{}
	for c := range s.All() {
		if c.Failure == nil {
			continue
		}
		key := c.Key()
		if failures[key] = d.failures[key]; failures[key] != *c.Failure && len(wanted) < maxDiagnosed {
			failures[key], wanted = *c.Failure, append(wanted, *c)
		}
	}
	d.failures = failures
	maps.DeleteFunc(d.results, func(key monitor.Key, _ *monitor.Diagnosis) bool {
		_, failed := failures[key]
		return !failed && (open == nil || key != open.Key())
	})
	if d.running = len(wanted) > 0; d.running {
		d.start(wanted)
	}
}

func (d *diagnoses) finish(msg diagnosed) {
	d.running, d.nextAt = false, time.Now().Add(max(leastRest, restFactor*msg.took))
	for key, result := range msg.results {
		// What explained a failure stays when its frames have been overwritten.
		if _, failed := d.failures[key]; !failed || hasError(result) || !hasError(d.results[key]) {
			d.results[key] = result
		}
	}
}

func hasError(d *monitor.Diagnosis) bool {
	return d != nil && slices.ContainsFunc(d.Findings, func(f monitor.Finding) bool { return f.Severity == conn.Error })
}
