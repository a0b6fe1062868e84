// Package evidence is what one host's incident shows, as data that is small enough for a summary in the fleet.
// Its JSON form is a stored format, which docs/fleet.md describes.
package evidence

import (
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/analyze/finding"
	"github.com/rocecap/rocecap/internal/flow"
)

// The lists' limits keep a summary under 16 KiB.
const (
	MaxFaults  = 32
	MaxHealthy = 40
)

// Evidence has all its times by the host's own clock.
type Evidence struct {
	// From and To are the time that the capture covers.
	From time.Time `json:"from"`
	To   time.Time `json:"to"`
	// Faults are the errors and the warnings that the incident is about. Each route has one before any has a second.
	Faults []Fault `json:"faults,omitempty"`
	// Healthy are the pairs of addresses with a connection that had no fault. Those that went on longest are kept.
	Healthy        []Pair `json:"healthy,omitempty"`
	FaultsOmitted  int    `json:"faults_omitted,omitzero"`
	HealthyOmitted int    `json:"healthy_omitted,omitzero"`
	// Complete is set if every route with a fault is listed. Requests that came again and again after LastLoss, when
	// the capture last missed frames, would then be among Faults, unless the policy is Filtered and left them out.
	Complete bool      `json:"complete,omitzero"`
	LastLoss time.Time `json:"last_loss,omitzero"`
	Filtered bool      `json:"filtered,omitzero"`
}

// End says which end of a fault the host is.
type End string

// The ends. A mirror port is neither.
const (
	Sender   End = "src"
	Receiver End = "dst"
)

// Saw is what became of the requests, as far as the host could see.
type Saw string

// What a host saw. At the Receiver, both mean that the requests arrived.
const (
	Unanswered Saw = "unanswered"
	Answered   Saw = "answered" // and they were sent again all the same
	LinkDown   Saw = "link-down"
)

// Fault is one finding, or several alike of one connection.
type Fault struct {
	// Src sent the requests. Both are zero for a fault of a port, such as a link that went down.
	Src flow.Addr `json:"src,omitzero"`
	Dst flow.Addr `json:"dst,omitzero"`
	// SrcQPN and DstQPN are 0 if they are unknown.
	SrcQPN   uint32        `json:"src_qpn,omitzero"`
	DstQPN   uint32        `json:"dst_qpn,omitzero"`
	Kind     finding.Kind  `json:"kind"`
	Cause    finding.Cause `json:"cause,omitzero"`
	Severity conn.Severity `json:"severity"`
	From     time.Time     `json:"from"`
	// To is zero if it outlasted the capture.
	To time.Time `json:"to,omitzero"`
	// Worked is a time since which the sender has had an answer on this connection, or zero.
	Worked time.Time `json:"worked,omitzero"`
	Port   string    `json:"port,omitzero"`
	End    End       `json:"end,omitzero"`
	Saw    Saw       `json:"saw,omitzero"`
	// Pause says whether the host sent or received the pauses behind it.
	Pause conn.Side `json:"pause,omitzero"`
	// Owner and PID are those of the host's own QP.
	Owner string `json:"owner,omitzero"`
	PID   int    `json:"pid,omitzero"`
	// NoFrames marks a QP that failed in the journal, and of which the capture has no traffic.
	NoFrames bool `json:"no_frames,omitzero"`
}

// Route returns the way that the requests took.
func (f *Fault) Route() flow.Route { return flow.Route{Src: f.Src, Dst: f.Dst} }

// Pair is two addresses between which requests were answered for a time, without a long pause.
type Pair struct {
	A     flow.Addr `json:"a"`
	B     flow.Addr `json:"b"`
	Since time.Time `json:"since"`
	Until time.Time `json:"until"`
}

// InTraffic reports whether a fault in the captured traffic is that of the host's QP with this number and owner.
func (e *Evidence) InTraffic(qpn uint32, owner string) bool {
	return slices.ContainsFunc(e.Faults, func(f Fault) bool {
		return !f.NoFrames && f.Owner == owner && (f.End != Receiver && f.SrcQPN == qpn || f.End != Sender && f.DstQPN == qpn)
	})
}

// Shared returns what may leave the host by default: a QP without frames loses its owner and its peer. e may be nil.
func (e *Evidence) Shared() *Evidence {
	if e == nil {
		return nil
	}
	shared := *e
	shared.Faults = slices.Clone(e.Faults)
	for i := range shared.Faults {
		if f := &shared.Faults[i]; f.NoFrames {
			f.Src, f.Dst, f.DstQPN, f.Owner, f.PID = flow.Addr{}, flow.Addr{}, 0, "", 0
		}
	}
	return &shared
}
