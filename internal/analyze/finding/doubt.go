package finding

import (
	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/roce"
)

// capture is what a capture says of itself.
type capture struct {
	filters captureFilters
	loss    *conn.CaptureLoss
	cuts    conn.Cuts
	// holes is set if PSNs of reliable flows are missing that nobody asked for again.
	holes bool
	// whole is nil until the capture has ended.
	whole *witness
}

// doubt is why a capture could not have shown an answer.
type doubt struct {
	reason doubtReason
	// hidden is the answer that the filter leaves out, and snap the length that would have kept it whole.
	hidden roce.Opcode
	snap   uint32
}

type doubtReason uint8

const (
	noDoubt doubtReason = iota
	answersCut
	answersFiltered
	answerDropped
	answerInPause
	answerInHole
	answerSeenThere
	answerTaken
	answerElsewhere
)

// awaited is an answer that never came.
type awaited struct {
	answer roce.Builder
	// heard is set if the capture holds other answers to the flow.
	heard bool
	// cut is set if answers came then, but too little of them was captured.
	cut bool
	// due is when it would have come, or nil if one missed answer would not explain the finding.
	due *conn.Span
	on  conn.Port
}

// awaitedBy returns the answer that an episode's request should have had.
func awaitedBy(f conn.Flow, e *flow.Episode) awaited {
	b := f.Sample(true)
	b.Opcode, b.AETH.Syndrome = roce.OpAck, roce.SyndromeACK
	if e.Request.IsRead() {
		b.Opcode = roce.OpReadResponseOnly
	} else if e.Request.Opcode.Family() == roce.FamilyAtomic {
		b.Opcode = roce.OpAtomicAck
	}
	b.Opcode |= e.Request.Opcode.Transport()
	return awaited{answer: b, heard: f.Heard(), on: f.Port()}
}

// doubted reports whether the capture could have missed the answer. If so, the finding becomes a warning that says why.
func (a *awaited) doubted(f *Finding, c *capture) bool {
	connection, from := f.About.Connection()
	switch {
	case a.cut:
		f.doubt = doubt{reason: answersCut, snap: c.cuts.Longest}
	case c.filters.hide(&a.answer, connection.Ends[from].QPN, a.heard):
		f.doubt = doubt{reason: answersFiltered, hidden: a.answer.Opcode}
	case a.due != nil && c.loss.During(*a.due, a.on):
		f.doubt = doubt{reason: answerDropped}
	case a.due != nil && c.loss.PausedAfter(a.due.From, a.on):
		f.doubt = doubt{reason: answerInPause}
	default:
		return false
	}
	f.Severity = conn.Warning
	return true
}

func (d doubt) advice() string {
	switch d.reason {
	case answersCut:
		return "Answers came, but were cut too short to tell ACKs from NAKs, so the outcome is unknown: " + snapAdvice(d.snap)
	case answersFiltered:
		answers := "ACKs"
		if d.hidden.Operation() == roce.OpReadResponseOnly {
			answers = "READ responses"
		}
		return "The capture's filter leaves out " + answers + " to this QP, so the outcome is unknown: use a filter that keeps them."
	case answerInPause:
		return "The sniffer stood by just when the answer was due, so the outcome is unknown: see whether the QP failed afterwards."
	case answerInHole:
		return "The capture lacks other frames without saying when, so the outcome is unknown: see whether the QP failed afterwards."
	case answerSeenThere:
		return "The other end's capture has answers that this one lacks, and shows no failure."
	case answerElsewhere:
		return "Neither end is this host. A switch floods a frame for an address that it has yet to learn, and the answer then goes straight back."
	case answerTaken:
		return "The journal has the QP working on past its time-out with no retry, so it had the answer, which the capture lacks."
	default:
		return "The capture lost frames just when the answer was due, so the outcome is unknown: capture with a larger buffer or a narrower filter."
	}
}
