package analysis

import (
	"github.com/rocecap/rocecap/internal/capread"
	"github.com/rocecap/rocecap/roce"
)

// Analyzer takes the frames of one capture, in order.
type Analyzer struct {
	result Result
}

// New returns an Analyzer.
func New(Options) *Analyzer { return &Analyzer{} }

// Add takes the next frame. p is nil if it is not RoCE.
func (a *Analyzer) Add(_ *capread.Record, p *roce.Packet) {
	a.result.Frames++
	if p != nil {
		a.result.RoCEFrames++
	}
}

// Finish returns the result. The Analyzer is of no use afterwards.
func (a *Analyzer) Finish(*capread.Info) *Result {
	a.result.AddFindings()
	return &a.result
}
