package conn

import (
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/roce"
)

// Unjudged counts the frames whose opcodes the model of a connection cannot follow.
type Unjudged struct {
	MRC     uint64 `json:"mrc,omitzero"`
	Unknown uint64 `json:"unknown,omitzero"`
	// Frames are the first of them, and Opcode is that of the first unknown one.
	Frames flow.Frames `json:"-"`
	Opcode roce.Opcode `json:"-"`
}

// IsZero reports whether every frame was judged.
func (u Unjudged) IsZero() bool { return u.Count() == 0 }

// Count returns how many there are.
func (u Unjudged) Count() uint64 { return u.MRC + u.Unknown }

// countOpaque counts a frame whose opcode is not known.
func (r *Result) countOpaque(fr *flow.Frame) {
	u := &r.Unjudged
	switch {
	case fr.Opcode.IsDC():
		r.DCFrames++
		return
	case fr.Opcode.IsMRC():
		u.MRC++
	default:
		if u.Unknown++; u.Unknown == 1 {
			u.Opcode = fr.Opcode
		}
	}
	u.Frames.Add(fr.Frame)
}

// Disagreement returns the mismatch that would explain a failure of the flow, or the zero Mismatch.
func (f Flow) Disagreement() flow.Mismatch { return f.a.tracker.Disagreement(f.Flow) }

// Sampled returns N if the capture so far seems to hold only one frame in N, and otherwise 0.
func (f Flow) Sampled() uint64 { return f.a.tracker.Sampled() }
