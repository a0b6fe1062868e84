// Package finding judges what conn has measured. A rule turns evidence into a Finding, which is data
// until wording.go puts it into sentences. docs/findings.md gives the evidence that each kind needs.
//
// A new kind is one file, with its rule and the type of its evidence, and a line in rules.
package finding

import (
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/moment"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// Kind says what happened.
type Kind string

// Finding is one thing that went wrong.
type Finding struct {
	Kind     Kind          `json:"kind"`
	Severity conn.Severity `json:"severity"`
	// Cause is empty unless the evidence shows one.
	Cause Cause `json:"cause,omitzero"`
	// Grounds is the evidence for the cause, as a clause that Summary has too.
	Grounds string `json:"evidence,omitzero"`
	// RuledOut and Open are the causes that the evidence excludes, and those that it does not. They are set for a failure with no Cause.
	RuledOut []Cause `json:"ruled_out,omitempty"`
	Open     []Cause `json:"open,omitempty"`
	// Summary and Advice are whole sentences, safe for a terminal. They are made last, from the rest.
	Summary string `json:"summary"`
	Advice  string `json:"advice"`
	// Frames are the numbers of the frames that show it, in order. A long list is cut.
	Frames []uint64 `json:"frames"`
	// Side is "remote" if the finding comes from the peer's capture, as Frames and Time then do.
	Side string `json:"side,omitzero"`
	// Src, Dst, QPN and PSN are the flow and the first PSN of the frame that failed.
	Src   flow.Addr     `json:"src,omitzero"`
	Dst   flow.Addr     `json:"dst,omitzero"`
	QPN   *uint32       `json:"qpn,omitempty"`
	PSN   *uint32       `json:"psn,omitempty"`
	Count uint64        `json:"count,omitzero"`
	Owner *packet.Owner `json:"owner,omitempty"`
	// Connection is the ID of the connection, or 0.
	Connection int       `json:"connection,omitzero"`
	Time       time.Time `json:"time,omitzero"`
	// Until is when it ended, if it lasted and did end.
	Until time.Time `json:"end,omitzero"`
	// SlowRoutes are those of a latency finding.
	SlowRoutes []capfile.Slowdown `json:"slowdowns,omitempty"`
	// Group is the ID of the group that tells of it with its like, or 0.
	Group int `json:"group,omitzero"`
	// Earlier marks a fault in an incident that was over before anything fired.
	Earlier bool `json:"earlier,omitzero"`
	// RKey is that of a refused request. It grants access to memory, so it is in no sentence: those are shared.
	RKey uint32 `json:"r_key,omitzero"`

	Evidence Evidence `json:"-"`
	// About is the end that sent the frame that failed. It is zero for a finding about no connection.
	About conn.Sender `json:"-"`
	// BothEnds is what the other end's capture adds.
	BothEnds BothEnds `json:"-"`

	// at is when it began, and lasted for how many nanoseconds. They give Time and end.
	at       flow.Moment
	lasted   int64
	end      time.Time
	relation relation
	// why is nil until a rule, or the weighing of all the evidence, finds the cause.
	why explanation
	// failure is nil unless it is about a request or a QP that came to grief, whose cause can be looked for.
	failure *failure
	// aside is set if it only repeats the cause of a failure, or has nothing to do with any.
	aside bool
	// share is what it adds to its group.
	share share
	// opposite is set if it is about the other end than the one that its rule was shown.
	opposite bool
	// doubt is why the capture could not have shown the answer whose absence the finding rests on.
	doubt doubt
}

// Evidence is the facts behind a finding.
type Evidence interface {
	// Describe says what happened, without the connection and the frames, and what to do about it.
	Describe(f *Finding) (what, advice string)
}

// reviewed is evidence that has to be weighed against what the capture says of itself, which only its end tells.
type reviewed interface {
	// review may change the finding, and reports whether anything is left of it.
	review(f *Finding, c *capture) bool
}

// Last returns the latest time that the finding tells of, whether or not it was over then.
func (f *Finding) Last() time.Time { return moment.Later(f.Time, f.end) }

// Key returns the flow that the finding is about. Its QPN is 0 if that is unknown.
func (f *Finding) Key() flow.Key {
	k := flow.Key{Route: flow.Route{Src: f.Src, Dst: f.Dst}}
	if f.QPN != nil {
		k.QPN = *f.QPN
	}
	return k
}

// onInfiniBand reports whether the finding is about native InfiniBand, where there is no UDP, VLAN, PFC or RoCE version.
func (f *Finding) onInfiniBand() bool {
	if _, isLID := f.Src.LID(); isLID {
		return true
	}
	if f.failure != nil && f.failure.version != 0 {
		return f.failure.version == roce.IB
	}
	c, _ := f.About.Connection()
	return c != nil && c.InfiniBand
}

// firstFrame orders the findings of one severity. Those without a frame come last.
func (f *Finding) firstFrame() uint64 {
	if len(f.Frames) == 0 {
		return 1<<64 - 1
	}
	return f.Frames[0]
}

// identify fills in the fields that name the flow, as far as they are known by now.
func (f *Finding) identify() {
	c, from := f.About.Connection()
	if c == nil {
		return
	}
	src, dst := &c.Ends[from], &c.Ends[1-from]
	if f.Src, f.Dst, f.QPN, f.Owner, f.Connection = src.Address, dst.Address, dst.QPN, src.Owner, c.ID; f.Owner == nil {
		f.Owner = dst.Owner
	}
}
