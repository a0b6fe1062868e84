package finding

import (
	"fmt"

	"github.com/rocecap/rocecap/internal/analyze/conn"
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
	return what, "The receiver drops such frames: look for a bad cable, optic or switch, or a device that rewrites packets."
}
