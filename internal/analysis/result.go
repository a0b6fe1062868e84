// Package analysis follows the connections of a capture and says what went
// wrong in them. docs/findings.md gives the evidence that each finding needs.
package analysis

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/packet"
)

// Schema is the version of the JSON form of a Result.
const Schema = 1

// Result is all that the analysis learned. Its sentences are safe for a
// terminal; owners, QPs and counters are as the file has them.
type Result struct {
	Schema int `json:"schema"`
	// Verdict is one line: the first finding with its advice, or that nothing is wrong.
	Verdict        string       `json:"verdict"`
	Frames         uint64       `json:"frames"`
	RoCEFrames     uint64       `json:"roce_frames"`
	CaptureDropped packet.Count `json:"capture_dropped"`
	// Start and End are the earliest and the latest time of a frame that is not context.
	Start time.Time `json:"start,omitzero"`
	End   time.Time `json:"end,omitzero"`
	// Findings are in order of severity, then of their first frame.
	Findings []Finding `json:"findings"`
	// OmittedFindings counts, by kind, those past the limit of the list.
	OmittedFindings map[Kind]uint64 `json:"omitted_findings,omitempty"`
	// Connections are in order of ID.
	Connections []*Connection `json:"connections"`
	// OmittedConnections counts those that were followed but are not listed.
	OmittedConnections uint64 `json:"omitted_connections,omitzero"`
	// Copies counts the frames that the capture holds more than once.
	Copies uint64 `json:"copies,omitzero"`
	// Notes say what limits the analysis of this capture.
	Notes    []string          `json:"notes,omitempty"`
	QPs      []packet.QP       `json:"qps,omitempty"`
	Counters []capfile.Counter `json:"-"`
	// Throughput, AckLatency and ReadLatency are over all connections.
	Throughput  Throughput `json:"-"`
	AckLatency  Latency    `json:"ack_latency,omitzero"`
	ReadLatency Latency    `json:"read_latency,omitzero"`

	omitted [3]uint64 // by Severity.rank
	cuts    cutHeaders
}

// Severity says what a finding meant for the work.
type Severity string

// The severities.
const (
	Error   Severity = "error"   // work failed
	Warning Severity = "warning" // it recovered
	Info    Severity = "info"
)

func (s Severity) rank() int {
	switch s {
	case Error:
		return 0
	case Warning:
		return 1
	default:
		return 2
	}
}

// Worse reports whether s is graver than other, which may be empty.
func (s Severity) Worse(other Severity) bool { return other == "" || s.rank() < other.rank() }

// Kind names a finding.
type Kind string

// The kinds.
const (
	KindLoss            Kind = "loss"
	KindStall           Kind = "stall"
	KindRNR             Kind = "rnr"
	KindRemoteAccess    Kind = "remote-access"
	KindInvalidRequest  Kind = "invalid-request"
	KindRemoteOperation Kind = "remote-operation"
	KindCMReject        Kind = "cm-reject"
	KindCMTimeout       Kind = "cm-timeout"
	KindCongestion      Kind = "congestion"
	KindBadICRC         Kind = "bad-icrc"
	KindDSCPMismatch    Kind = "dscp-mismatch"
	KindMTU             Kind = "mtu"
	KindCaptureGap      Kind = "capture-gap"
	KindNVMeError       Kind = "nvme-error"
)

// Finding is one thing that went wrong.
type Finding struct {
	Kind     Kind     `json:"kind"`
	Severity Severity `json:"severity"`
	// Summary and Advice are whole sentences.
	Summary string `json:"summary"`
	Advice  string `json:"advice"`
	// Frames are the numbers of the frames that show it, in order. A long list is cut.
	Frames []uint64 `json:"frames"`
	// Side is "remote" if the finding comes from the peer's capture, as Frames and Time then do.
	Side string `json:"side,omitzero"`
	// Hint is the end of Advice that holds whichever direction lost the frames.
	Hint string `json:"-"`
	// Src, Dst, QPN and PSN are the flow and the first PSN of the frame that failed.
	Src   string        `json:"src,omitzero"`
	Dst   string        `json:"dst,omitzero"`
	QPN   *uint32       `json:"qpn,omitempty"`
	PSN   *uint32       `json:"psn,omitempty"`
	Count uint64        `json:"count,omitzero"`
	Owner *packet.Owner `json:"owner,omitempty"`
	// Connection is the ID of the connection, or 0.
	Connection int       `json:"connection,omitzero"`
	Time       time.Time `json:"time,omitzero"`
}

// String returns the finding as one line that starts with its severity.
func (f Finding) String() string {
	return strings.TrimSpace(fmt.Sprintf("%s: %s %s", f.Severity, f.Summary, f.Advice))
}

// AddFindings adds findings in their order, and brings the verdict up to date.
func (r *Result) AddFindings(findings ...Finding) {
	r.Findings = append(r.Findings, findings...)
	for i := range r.Findings {
		if f := &r.Findings[i]; f.Frames == nil {
			f.Frames = []uint64{}
		}
	}
	first := func(f Finding) uint64 {
		if len(f.Frames) == 0 {
			return r.Frames + 1
		}
		return f.Frames[0]
	}
	slices.SortStableFunc(r.Findings, func(a, b Finding) int {
		return cmp.Or(a.Severity.rank()-b.Severity.rank(), cmp.Compare(first(a), first(b)))
	})
	r.Verdict = r.verdict()
}

// Count returns how many findings have the severity, listed or not.
func (r *Result) Count(s Severity) uint64 {
	n := r.omitted[s.rank()]
	for i := range r.Findings {
		if r.Findings[i].Severity == s {
			n++
		}
	}
	return n
}

func (r *Result) verdict() string {
	if len(r.Findings) > 0 && r.Findings[0].Severity != Info {
		return r.Findings[0].String()
	}
	if r.RoCEFrames == 0 {
		return fmt.Sprintf("ok: nothing to analyze: no RoCE among %s.", plural(r.Frames, "frame"))
	}
	verdict := fmt.Sprintf("ok: no sign of a fault in %s of %s.",
		plural(r.RoCEFrames, "RoCE frame"), plural(uint64(len(r.Connections))+r.OmittedConnections, "connection"))
	if slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.Kind == KindCaptureGap }) {
		verdict += " The capture itself lacks frames."
	}
	if n := r.cuts.answers + r.cuts.messages; n > 0 {
		verdict += fmt.Sprintf(" But a fault may hide in %s cut short: %s", plural(n, "frame"), r.cuts.remedy())
	}
	return verdict
}

func plural(n uint64, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
