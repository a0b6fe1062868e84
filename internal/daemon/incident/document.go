package incident

import (
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/analyze"
	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/analyze/finding"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/daemon/trigger"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/packet"
)

const schema = 1

// document is ID.json, a stored format that docs/triggers.md describes.
type document struct {
	Schema     int                `json:"schema"`
	ID         string             `json:"id"`
	Policy     string             `json:"policy"`
	Host       string             `json:"host"`
	Ports      []string           `json:"ports"`
	Time       time.Time          `json:"time"`
	Verdict    string             `json:"verdict"`
	Severity   conn.Severity      `json:"severity"`
	Cause      finding.Cause      `json:"cause,omitzero"`
	Trigger    trigger.Firing     `json:"trigger"`
	Triggers   []trigger.Firing   `json:"triggers"`
	Suppressed uint64             `json:"suppressed"`
	Span       span               `json:"span"`
	Frames     uint64             `json:"frames"`
	Dropped    uint64             `json:"dropped"`
	Missed     packet.Count       `json:"missed"`
	Warnings   []string           `json:"warnings,omitempty"`
	Counters   []counter          `json:"counters"`
	QPs        []packet.QP        `json:"qps"`
	Analysis   *analyze.Report    `json:"analysis"`
	Timelines  []capfile.Timeline `json:"timelines"`

	// recorded is the incident as its capture file has it.
	recorded capfile.Incident
	// filtered is set if the policy has a filter.
	filtered bool
	// lastLoss is that of the capture file.
	lastLoss int64
}

type span struct {
	From    time.Time `json:"from"`
	To      time.Time `json:"to"`
	Seconds float64   `json:"seconds"`
}

type counter struct {
	Port   string `json:"port"`
	Name   string `json:"name"`
	Before uint64 `json:"before"`
	After  uint64 `json:"after"`
}

func newDocument(job *Job, id string) *document {
	host, _ := os.Hostname() // an incident without it is still worth having
	d := &document{Schema: schema, ID: id, Policy: job.Policy, Host: host, Time: job.First.Time.UTC(), Trigger: job.First, filtered: job.Header.Filter != ""}
	d.Trigger.Time, d.Trigger.Count = d.Time, max(d.Trigger.Count, 1)
	return d
}

func (d *document) warn(format string, args ...any) {
	d.Warnings = append(d.Warnings, fmt.Sprintf(format, args...))
}

func (d *document) setSpan(from, to int64) {
	if from == 0 || to < from { // nothing was held
		from, to = d.Time.UnixNano(), d.Time.UnixNano()
	}
	d.Span = span{time.Unix(0, from).UTC(), time.Unix(0, to).UTC(), time.Duration(to - from).Seconds()}
}

func (d *document) setEnding(e *Ending) {
	d.Ports, d.Triggers, d.Suppressed = []string{e.Port}, slices.Clone(e.Triggers), e.Suppressed
	d.recorded = capfile.Incident{ID: d.ID, Blind: e.Blind, Forgotten: e.Forgotten}
	if len(d.Triggers) == 0 {
		d.Triggers = []trigger.Firing{d.Trigger}
	}
	for i := range d.Triggers {
		d.Triggers[i].Time = d.Triggers[i].Time.UTC()
		d.recorded.Triggers = append(d.recorded.Triggers, d.Triggers[i].Recorded())
	}
	if e.FlowsLost > 0 {
		d.warn("the recorder had no room for the last frames of %s while this incident was deferred: raise recorder.memory", text.Count(e.FlowsLost, "flow"))
	}
	if e.QPsForgotten {
		d.warn("too many QPs came and went to remember them all, so owners may be missing")
	}
	if e.Forgotten != "" {
		d.warn("the recorder ran out of room at this time, and may have missed a fault: so far it has forgotten %s. Raise recorder.memory, lower recorder.workers if it is set, or narrow the filter", e.Forgotten)
	}
	d.QPs, d.Counters = append([]packet.QP{}, e.QPs...), []counter{}
	if d.Timelines = []capfile.Timeline{}; e.Timeline.Seconds > 0 {
		d.Timelines = append(d.Timelines, e.Timeline)
	}
	for _, c := range e.Counters {
		if n := len(c.Samples); n > 0 {
			d.Counters = append(d.Counters, counter{c.Port, c.Name, c.Samples[0].Value, c.Samples[n-1].Value})
		}
	}
}

// setAnalysis takes the verdict from the report, which may be nil.
func (d *document) setAnalysis(report *analyze.Report) {
	if d.Analysis = report; report == nil {
		report = &analyze.Report{List: finding.List{Incident: &d.recorded}}
	}
	d.Verdict, d.Severity = report.IncidentVerdict(report.Result)
	d.Cause = report.Cause()
}
