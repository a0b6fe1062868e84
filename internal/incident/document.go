package incident

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/analysis"
	"github.com/rocecap/rocecap/internal/diagnosis"
	"github.com/rocecap/rocecap/internal/trigger"
	"github.com/rocecap/rocecap/packet"
)

const schema = 1

// document is ID.json, a stored format that docs/triggers.md describes.
type document struct {
	Schema     int               `json:"schema"`
	ID         string            `json:"id"`
	Policy     string            `json:"policy"`
	Host       string            `json:"host"`
	Time       time.Time         `json:"time"`
	Verdict    string            `json:"verdict"`
	Severity   analysis.Severity `json:"severity"`
	Trigger    trigger.Firing    `json:"trigger"`
	Triggers   []trigger.Firing  `json:"triggers"`
	Suppressed uint64            `json:"suppressed"`
	Span       span              `json:"span"`
	Frames     uint64            `json:"frames"`
	Dropped    uint64            `json:"dropped"`
	Warnings   []string          `json:"warnings,omitempty"`
	Counters   []counter         `json:"counters"`
	QPs        []packet.QP       `json:"qps"`
	Analysis   *diagnosis.Report `json:"analysis"`

	involved []netip.Addr
	blind    string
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
	d := &document{Schema: schema, ID: id, Policy: job.Policy, Host: host, Time: job.First.Time.UTC(), Trigger: job.First}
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
	d.Triggers, d.Suppressed, d.blind = slices.Clone(e.Triggers), e.Suppressed, e.Blind
	if len(d.Triggers) == 0 {
		d.Triggers = []trigger.Firing{d.Trigger}
	}
	for i := range d.Triggers {
		d.Triggers[i].Time = d.Triggers[i].Time.UTC()
	}
	d.QPs, d.Counters = append([]packet.QP{}, e.QPs...), []counter{}
	for _, c := range e.Counters {
		if n := len(c.Samples); n > 0 {
			d.Counters = append(d.Counters, counter{c.Port, c.Name, c.Samples[0].Value, c.Samples[n-1].Value})
		}
	}
}

// setAnalysis takes the verdict from the report if that found a fault, and otherwise says what fired. The report may be nil.
func (d *document) setAnalysis(report *diagnosis.Report) {
	d.Analysis = report
	if report != nil && len(report.Findings) > 0 && report.Findings[0].Severity != analysis.Info {
		chosen := nearestOfTheWorst(report.Findings, d.Time)
		d.Verdict, d.Severity = chosen.String(), chosen.Severity
		return
	}
	// A snapshot says the least, so any other trigger speaks in its place.
	cause := d.Triggers[max(slices.IndexFunc(d.Triggers, func(f trigger.Firing) bool { return !f.Asked() }), 0)]
	d.Severity = analysis.Warning
	if cause.Asked() {
		d.Severity = analysis.Info
	}
	seen := "The capture could not be analyzed."
	switch {
	case report != nil && report.RoCEFrames == 0 && d.blind != "":
		seen = "The capture holds no RoCE frames, as the policy was not capturing: " + d.blind + "."
	case report != nil && report.RoCEFrames == 0:
		seen = "The capture holds no RoCE frames."
	case report != nil:
		seen = "The capture shows " + strings.TrimPrefix(report.Verdict, "ok: ")
	}
	d.Verdict = fmt.Sprintf("%s: %s. %s", d.Severity, cause, seen)
}

// nearestOfTheWorst keeps an earlier failure that the recorder still holds from speaking for this one.
// The findings come worst first.
func nearestOfTheWorst(findings []analysis.Finding, fired time.Time) analysis.Finding {
	chosen := findings[0]
	for _, f := range findings {
		if f.Severity == chosen.Severity && f.Time.Sub(fired).Abs() < chosen.Time.Sub(fired).Abs() {
			chosen = f
		}
	}
	return chosen
}

func (d *document) encode() ([]byte, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	err := encoder.Encode(d)
	return text.Bytes(), err
}
