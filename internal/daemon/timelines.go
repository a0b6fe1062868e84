package daemon

import "github.com/rocecap/rocecap/internal/capfile"

// Timelines works as in control.Timelines.
func (d *Daemon) Timelines() (timelines []capfile.Timeline) {
	<-d.running
	d.mu.Lock()
	taps := d.taps
	d.mu.Unlock()
	for _, t := range taps {
		if timeline := t.timeline.Snapshot(); timeline.Seconds > 0 {
			timelines = append(timelines, timeline)
		}
	}
	return timelines
}
