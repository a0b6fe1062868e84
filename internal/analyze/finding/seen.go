package finding

import (
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/moment"
)

// Seen is how a fault looked from where it was captured.
type Seen struct {
	// Port is the one that saw it, or "".
	Port string
	// Outbound is set if the capturing host is known to have sent the requests, and Inbound if they arrived there.
	Outbound, Inbound bool
	// Unanswered is set if the answers that were due did not pass there, and Answered if they did and the requests came again.
	Unanswered, Answered bool
	// Pause is the side of the pauses that caused it, or "".
	Pause conn.Side
	// LocalQPN is that of a QP which failed in the journal, or 0.
	LocalQPN uint32
	// End is when it was over, or zero if it outlasted the capture.
	End time.Time
}

// Seen may be called once the list is worded.
func (f *Finding) Seen() (s Seen) {
	if s.End = moment.Later(f.end, f.Time); s.End.Sub(f.Time) >= forever {
		s.End = time.Time{}
	}
	if x := f.failure; x != nil {
		s.Port, s.Outbound, s.Inbound = x.port, x.outbound, x.inbound
		if x.shape != refused && x.shape != refusedForNow && x.shape != asked && x.shape != inJournal {
			s.Answered = x.answered || x.replayed
			s.Unanswered = !s.Answered
		}
	}
	switch why := f.why.(type) {
	case *pause:
		s.Port, s.Pause = why.source.Port, why.source.Side
	case portDown:
		s.Port = why.Port
	}
	switch e := f.Evidence.(type) {
	case linkDown:
		s.Port = e.Port
	case failedQP:
		s.Port, s.Outbound, s.LocalQPN = portOf(e.qp), true, e.qp.LQPN
	}
	return s
}
