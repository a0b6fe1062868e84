package analyze

import (
	"fmt"
	"slices"

	"github.com/rocecap/rocecap/internal/analyze"
	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/analyze/finding"
	"github.com/rocecap/rocecap/internal/analyze/peer"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/testing/rcsim"
	"github.com/rocecap/rocecap/roce"
)

// judge holds a report against the truth.
type judge struct {
	*sight
	scenario
	// evident is set if the files have the evidence for the scenario's cause.
	evident bool
}

// requester is an end of a connection.
type requester struct {
	c    int
	side rcsim.Side
}

// objection returns the first thing that the report must not say, or must not leave out.
func (j *judge) objection(r *analyze.Report) error {
	for _, f := range r.Findings {
		ends := j.meant(&f)
		if f.Cause != "" && f.Kind != finding.PFC && !slices.ContainsFunc(ends, func(e requester) bool { return j.isCause(f.Cause, e) }) {
			return fmt.Errorf("wrong cause %s of %s: %s", f.Cause, f.Kind, f.Summary)
		}
		if f.Severity != conn.Info && !slices.ContainsFunc(ends, func(e requester) bool { return j.happened(&f, e) }) {
			return fmt.Errorf("false %s %s: %s", f.Kind, f.Severity, f.Summary)
		}
	}
	if len(alarms(r)) > 0 {
		return nil
	}
	if i := slices.IndexFunc(j.Failures, j.showsDeath); i >= 0 {
		return fmt.Errorf("ok for the dead: %+v", j.Failures[i])
	}
	for _, retry := range j.Retries {
		if e := j.sender(retry.Flow); j.whole(e.side, e.c) && j.lost(e.c) && j.holds(e.c, func(f fact) bool { return f.Again }) {
			return fmt.Errorf("ok despite loss: %v", retry)
		}
	}
	return nil
}

// names reports whether the report gives the scenario's cause.
func (j *judge) names(r *analyze.Report) bool {
	// These two kinds of finding say it themselves.
	kind := map[finding.Cause]finding.Kind{slowness: finding.Latency, finding.LinkDown: finding.Link}[j.cause]
	return slices.ContainsFunc(r.Findings, func(f finding.Finding) bool {
		return f.Cause == j.cause || f.Kind == kind && f.Severity != conn.Info
	})
}

func (j *judge) sender(of rcsim.Flow) requester {
	c := slices.IndexFunc(j.Connections, func(flows [2]rcsim.Flow) bool { return slices.Contains(flows[:], of) })
	return requester{c, rcsim.Side(slices.Index(j.Connections[c][:], of))}
}

// meant returns the ends that a finding may be about. It need not name a QP, nor even hosts.
func (j *judge) meant(f *finding.Finding) (ends []requester) {
	for c, flows := range j.Connections {
		for _, side := range sides {
			own := flows[side]
			// With the wrong GID, B sends to another address than A's.
			to := f.Dst == own.Dst || f.Dst == flow.Addr{} || side == rcsim.B && j.config.Fault.Kind == rcsim.OtherGID
			if to && (f.Src == own.Src || f.Src == flow.Addr{}) && (f.QPN == nil || *f.QPN == own.QPN) {
				ends = append(ends, requester{c, side})
			}
		}
	}
	return ends
}

// lost reports whether any of a connection's frames never reached a QP.
func (j *judge) lost(c int) bool {
	return j.Discarded[c] > 0 || len(lostOn(j.Result, j.Connections[c][rcsim.A])) > 0
}

func (j *judge) resent(e requester) bool {
	return len(retriesOf(j.Result, j.Connections[e.c][e.side])) > 0
}

// misnumbered reports whether a connection's ends disagree about PSNs. Messages may then vanish though no QP fails.
func (j *judge) misnumbered(c int) bool {
	return j.hit(c) && (j.cause == finding.PSNMismatch || j.cause == finding.PathMTU)
}

// happened reports whether an alarm about an end is true, or at least what the files make it look like.
func (j *judge) happened(f *finding.Finding, e requester) bool {
	fault := j.config.Fault.Kind
	switch f.Kind {
	case finding.PFC:
		return j.config.Pause.Lasts > 0
	case finding.Link:
		return fault == rcsim.LinkDown
	case finding.Latency:
		return fault == rcsim.Slowed || j.held()
	case finding.BadICRC:
		return fault == rcsim.Corrupted && j.hit(e.c)
	case finding.QPError:
		return j.died(e.c)
	case finding.InvalidRequest:
		end, _ := j.death(e.c, e.side)
		return end.Why == rcsim.Refused || j.misnumbered(e.c)
	case finding.RNR:
		refused := slices.ContainsFunc(j.NotReady, func(p rcsim.Place) bool { return p.Flow == j.Connections[e.c][e.side] })
		return refused && (f.Severity == conn.Warning || j.died(e.c))
	case finding.Retry:
		// The responder cannot tell a late answer from a lost one, and nor can a capture that lacks some.
		early := j.held() || j.cause == finding.ShortTimeout || !j.lost(e.c) || !j.whole(e.side, e.c)
		return j.misnumbered(e.c) || j.resent(e) && early && f.Severity == conn.Warning
	case finding.Loss:
		// Under selective repeat, a frame that comes just after its NAK looks the same as the retry, though none was sent.
		asked := j.config.SelectiveRepeat && j.holds(e.c, func(f fact) bool { return f.Syndrome == roce.NAKSequence })
		return j.lost(e.c) || (j.resent(e) || asked) && j.passesForLoss(f, e)
	case finding.MTU:
		return j.died(e.c) && !j.evident && !j.carriedAsMuch(e)
	case finding.Stall:
		return j.died(e.c) || j.misnumbered(e.c) || j.endsInOutage(e.c) || f.Severity == conn.Warning && j.endsUnanswered(f, e)
	}
	return false
}

// passesForLoss reports whether resending with nothing lost may be called a loss, since the files cannot show otherwise.
func (j *judge) passesForLoss(f *finding.Finding, e requester) bool {
	switch {
	case f.Cause == finding.Paused, f.Cause == finding.Reordering:
		return true // The frame came too late to count, and the finding says why.
	case j.cause == finding.Reordering:
		// Only the receiver's file shows that a frame was merely overtaken. Whether that is named is counted apart.
		return true
	case j.cause == finding.ShortTimeout || j.held():
		// Only the requester's file, with all the answers, shows that each copy got one.
		return !j.whole(e.side, e.c)
	case len(j.NotReady) > 0:
		// Without its RNR NAK, a retry looks like any other.
		return slices.ContainsFunc(j.Views[j.source(f)].Lacks, func(f fact) bool { return f.Connection == e.c && f.Syndrome.IsRNR() })
	}
	return j.misnumbered(e.c) && !j.evident
}

// source returns the side whose file a finding comes from.
func (j *judge) source(f *finding.Finding) rcsim.Side {
	if f.Side == string(peer.Remote) {
		return j.sides[1]
	}
	return j.sides[0]
}

// endsInOutage reports whether the captures stop while a fault that will pass still keeps a connection from its answers.
// They cannot show that it will.
func (j *judge) endsInOutage(c int) bool {
	over := j.Began + max(j.config.Fault.Lasts, j.config.Pause.Lasts) + j.config.Timeout.Duration()
	return (j.hit(c) && j.lost(c) || j.held()) && j.config.CaptureUntil > 0 && j.config.CaptureUntil < over
}

// endsUnanswered reports whether a file ends on a request with no answer, as it would had the QP failed: the answer was
// held up, or the capture missed it, or stopped before the timer ran out.
func (j *judge) endsUnanswered(f *finding.Finding, e requester) bool {
	answers := func(f fact) bool { return f.Connection == e.c && f.IsAnswer() && f.From != e.side }
	seen := j.frames(j.source(f), e.c, answers)
	missed := slices.ContainsFunc(j.Views[j.source(f)].Lacks, func(f fact) bool {
		return answers(f) && f.At <= j.End && (len(seen) == 0 || f.At > seen[len(seen)-1].At)
	})
	return j.held() || missed || j.lost(e.c) && j.config.CaptureUntil > 0
}

// carriedAsMuch reports whether the requester's file shows that size was not the trouble: a frame as large as any that
// was in vain had got through before.
func (j *judge) carriedAsMuch(e requester) bool {
	end, _ := j.death(e.c, e.side)
	before, after := 0, 0
	for _, f := range j.frames(e.side, e.c, func(f fact) bool { return f.From == e.side && f.IsRequest() }) {
		if f.PSN < end.PSN {
			before = max(before, f.Payload)
		} else {
			after = max(after, f.Payload)
		}
	}
	return j.whole(e.side, e.c) && before >= after
}

// isCause reports whether a cause is true of an end's trouble.
func (j *judge) isCause(cause finding.Cause, e requester) bool {
	own, died := j.death(e.c, e.side)
	switch cause {
	case finding.OnePath:
		// It claims no more than "that path, or that QP at the peer", which is true of any fault that spares a sibling.
		spared := slices.ContainsFunc(j.siblings(e.c), func(c int) bool { return !j.hit(c) })
		_, peerFailed := j.death(e.c, e.side.Other())
		return (j.hit(e.c) || peerFailed && j.config.Fault.Kind == 0) && spared && (j.cause == finding.OnePath || !j.evident || !j.hit(e.c))
	case j.cause:
		return j.hit(e.c) || j.config.Fault.Kind == 0
	case finding.ShortTimeout:
		// Held frames make the round trip longer than the timer, and every copy is then answered.
		// And a retry looks like the timer's if the capture missed the answer that called for it.
		return j.held() && !j.evident || j.cause == finding.Reordering && !j.anyWhole(e.c)
	case finding.PeerGone:
		// One end's failure is the cause of what the other sends only afterwards, or of what a pause held up until then.
		peer, gone := j.death(e.c, e.side.Other())
		return gone && died && (peer.At <= own.Since+j.config.Timeout.Duration()/2 || j.held() && !j.evident)
	}
	return false
}
