package finding

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/text"
)

// BadICRC is frames whose checksum is wrong.
const BadICRC Kind = "bad-icrc"

// corruption is among so many frames of a flow, or of none for a CM message.
type corruption struct{ frames uint64 }

func corruptionRule(o *conn.Observation) *Finding {
	f, d := o.Flow, o.Counts
	if d.BadICRC == 0 {
		return nil
	}
	notes := f.Notes()
	found := &Finding{Kind: BadICRC, Severity: conn.Warning, Count: d.BadICRC, Frames: notes.Corrupt, PSN: notes.CorruptPSN,
		at: f.Last(), Evidence: corruption{d.Frames}}
	peer, paired := f.Peer()
	if d.BadICRC == d.Frames {
		found.at = f.First()
	}
	if accepted := f.Advanced() || paired && peer.Advanced(); accepted && d.BadICRC == d.Frames && d.Frames > 1 && d.Retransmissions == 0 {
		found.Severity = conn.Info
	}
	return found
}

func corruptCMRule(o *conn.Observation) *Finding {
	return &Finding{Kind: BadICRC, Severity: conn.Warning, Count: 1, PSN: new(o.Frame.PSN), Frames: []uint64{o.Frame.Frame},
		at: o.Frame.Moment, Evidence: corruption{}}
}

func (c corruption) Describe(f *Finding) (what, advice string) {
	what = fmt.Sprintf("bad ICRC in %d of %s", f.Count, text.Count(c.frames, "frame"))
	if c.frames == 0 {
		what = "a CM message has a bad ICRC"
	}
	if f.Severity == conn.Info {
		return what, "Yet the conversation went on, so the frames were changed after the fact, as by anonymizing the capture."
	}
	return what, "The receiver drops such frames: " + corruptionRemedy(f)
}

// shareCorruptionAdvice gives a flow's bad ICRCs the advice of the failure that they caused, which knows more.
func (l *List) shareCorruptionAdvice() {
	advice := map[flow.Route]string{}
	for i := range l.Findings {
		if f := &l.Findings[i]; f.Cause == ICRC && f.Severity == conn.Error {
			advice[f.Key().Route], advice[f.Key().Reverse()] = f.Advice, f.Advice
		}
	}
	for i := range l.Findings {
		if f := &l.Findings[i]; f.Kind == BadICRC && f.Severity == conn.Warning {
			f.Advice = cmp.Or(advice[f.Key().Route], f.Advice)
		}
	}
}

func corruptionRemedy(f *Finding) string {
	if f.onInfiniBand() {
		return "look for a bad cable, optic or switch with ibqueryerrors."
	}
	return "look for a bad cable, optic or switch, or a device that rewrites packets."
}

// corruptCopies explains a failure by the ICRC of its transmissions, or of the answers to them.
type corruptCopies struct {
	// corrupt is 0 if no ICRC was captured, and only the comparison shows a change.
	corrupt, tries uint64
	answers, there bool
}

func (w *weighing) corruption() (explanation, standing) {
	for i, x := range w.views() {
		// One copy may have been lost in another way.
		enough := max(x.unanswered, 2) - 1
		switch {
		case x.seenBy.traffic.rewritten:
		case x.corrupt >= enough:
			return corruptCopies{x.corrupt, max(x.tries, x.corrupt), false, i > 0}, open
		case x.corruptAnswers >= min(enough, max(x.unanswered/2, 2)):
			return corruptCopies{x.corruptAnswers, x.tries, true, i > 0}, open
		}
	}
	if b := w.BothEnds; b.RequestsRenumbered || b.AnswersRenumbered {
		return corruptCopies{tries: w.failure.tries, answers: !b.RequestsRenumbered}, open
	}
	intact := func(x *failure) bool {
		return x.inbound && x.corrupt == 0 && !w.failure.answersLost && x.seenBy.checksAll()
	}
	// A frame that never arrives may have been dropped for its damage, so loss rules nothing out.
	return nil, unless(slices.ContainsFunc(w.views(), intact))
}

func (corruptCopies) cause() Cause { return ICRC }

func (c corruptCopies) explain(f *Finding) (why, evidence, advice string) {
	why, evidence = "the frames arrived corrupt", fmt.Sprintf("%d of %s had a bad ICRC", c.corrupt, text.Count(c.tries, "transmission"))
	from, to := f.Src, f.Dst
	if c.answers {
		why, evidence, from, to = "the answers arrived corrupt", text.Count(c.corrupt, "answer")+" had a bad ICRC", to, from
	}
	if c.corrupt == 0 {
		evidence = "their IPv4 identification, which the ICRC covers, is not the same in the two captures"
	} else if c.there {
		evidence += " in the other end's capture"
	}
	advice = fmt.Sprintf("The receiver drops such frames: between %s and %s, %s", from, to, corruptionRemedy(f))
	if (c.corrupt == 0 || c.corrupt >= flow.StallTries) && !f.onInfiniBand() {
		advice = fmt.Sprintf("Damage that hits every copy is seldom a cable's: look between %s and %s for NAT, "+
			"or another device that rewrites the IP or UDP header or the payload.", from, to)
	}
	return why, evidence, advice
}
