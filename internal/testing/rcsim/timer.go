package rcsim

import "time"

// timer is a requester's transport timer.
type timer struct {
	// deadline is when it runs out, and alarm when it is next looked at, or 0.
	deadline, alarm time.Duration
	// timeouts counts how often it has run out since the requester began to wait for the oldest PSN.
	timeouts int
	since    time.Duration
	period   time.Duration
}

func (r *requester) startWaiting() {
	r.timeouts, r.since, r.period = 0, r.now, r.Timeout.Duration()
	if r.FirstTimeout > 0 {
		r.period = min(r.period, r.jitter(r.FirstTimeout))
	}
}

func (r *requester) restartTimer() {
	r.deadline = r.now + r.period
	if r.alarm == 0 || r.deadline < r.alarm {
		r.setAlarm()
	}
}

func (r *requester) setAlarm() {
	r.alarm = r.deadline
	r.after(r.alarm-r.now, r.checkTimer)
}

func (r *requester) checkTimer() {
	if r.now != r.alarm {
		return // An earlier alarm took its place.
	}
	switch r.alarm = 0; {
	case r.failed[r.side] || r.oldest == r.unsent:
	case r.now < r.deadline:
		r.setAlarm()
	case r.exhausted():
		r.fail(r.side, RetriesExceeded)
		r.truth.Stalls = append(r.truth.Stalls, r.place(r.side, r.oldest))
	default:
		r.timeouts++
		r.period = min(2*r.period, r.Timeout.Duration())
		r.goBack(TimedOut)
	}
}

func (r *requester) exhausted() bool {
	if r.FirstTimeout > 0 {
		return r.now-r.since >= time.Duration(r.Retries)*r.Timeout.Duration()
	}
	return r.timeouts == r.Retries
}
