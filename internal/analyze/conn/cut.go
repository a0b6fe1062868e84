package conn

import (
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/roce"
)

// Cuts counts the frames that were captured without the part that would tell of a failure.
type Cuts struct {
	Answers, Messages uint64
	// Longest is the snap length that would have kept them whole.
	Longest uint32
	// Undecoded lack even a whole BTH.
	Undecoded capfile.CutFrames
}

// cutAnswers holds the last acknowledgement of each route that was captured without its AETH.
// Routes past the limit share one entry, which errs on the side of doubt.
type cutAnswers struct {
	byRoute map[flow.Route]flow.Moment
	others  flow.Moment
}

func (a *Analyzer) addCutAnswer(r *capfile.Record, route flow.Route) {
	const mostRoutes = 1 << 16
	a.result.Cuts.Answers++
	a.result.Cuts.Longest = max(a.result.Cuts.Longest, r.Length)
	if _, known := a.cut.byRoute[route]; known || len(a.cut.byRoute) < mostRoutes {
		a.cut.byRoute[route] = a.tracker.Now()
	} else {
		a.cut.others = a.tracker.Now()
	}
}

// addManagement counts a datagram that is cut, and is a CM message or too short to tell.
func (c *Cuts) addManagement(r *capfile.Record, p *roce.Packet) {
	const throughClass = 2
	if kept, length := p.Payload(); len(kept) < length && p.QPN == 1 && (p.IsCM() || len(kept) < throughClass) {
		c.Messages++
		c.Longest = max(c.Longest, r.Length)
	}
}
