// Package incident turns a recorder's snapshot into a pcapng file and a JSON
// file with the verdict, and tells the user's program of them.
package incident

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/netip"
	"sync"
	"time"

	"github.com/rocecap/rocecap/internal/analyze"
	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/daemon/incident/evidence"
	"github.com/rocecap/rocecap/internal/daemon/store"
	"github.com/rocecap/rocecap/internal/daemon/trigger"
	"github.com/rocecap/rocecap/internal/recorder"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/packet"
)

// Job is one port's part of an incident that has begun.
type Job struct {
	Policy string
	// ID is that of the other host's incident which this one answers, or "".
	ID       string
	Store    *store.Store
	Header   capfile.Header
	Snapshot *recorder.Snapshot
	// Context holds the remembered CM messages, in time order.
	Context []packet.Frame
	First   trigger.Firing
	// End is called once, after the snapshot has ended.
	End func() Ending
	Log *slog.Logger
}

// Ending is what is known only when an incident is over.
type Ending struct {
	Port     string
	Triggers []trigger.Firing
	Counters []capfile.Counter
	Timeline capfile.Timeline
	QPs      []packet.QP
	// Gaps are those in the incident's time that the source told of only after the snapshot had ended.
	Gaps []packet.Gap
	// LinksDown are the port's outages in the incident's time.
	LinksDown []capfile.LinkDown
	// FlowsLost counts the flows whose frames went while the incident was deferred.
	FlowsLost uint64
	// QPsForgotten is set if QPs lacks some that the host had no room to remember.
	QPsForgotten bool
	// Forgotten is all that the recorder has had no room to follow, if some of that fell within the incident. Otherwise it is "".
	Forgotten string
	// Suppressed counts the firings since the last incident that are in none.
	Suppressed uint64
	// KnowsMissed is set if the source counted the frames that it missed, throughout the incident's time.
	KnowsMissed bool
	// Blind is why the policy is not capturing, or "".
	Blind string
}

// Incident is a published incident.
type Incident struct {
	ID, Policy, Path, JSONPath string
	Verdict, Severity          string
	// Cause is that of the verdict, or "".
	Cause string
	Ports []string
	// Trigger says what fired first.
	Trigger string
	Time    time.Time
	// Addresses are those of both ends of the traffic in question, likeliest first.
	Addresses []netip.Addr
	// Evidence is nil if the capture could not be analyzed.
	Evidence *evidence.Evidence
}

// analyzing lets one analysis run at a time, so that many policies need no more memory than one.
var analyzing sync.Mutex

// Capture is a whole file that has yet to be judged. It must go to Publish.
type Capture struct {
	store   *store.Store
	pending *store.Pending
	size    int64
	doc     *document
	log     *slog.Logger
}

// Write streams the snapshot to disk until it ends. Whatever fails, it reads the snapshot to its end, closes it and
// calls End. When room runs out it keeps the frames that fitted.
func Write(job Job) (*Capture, error) {
	file, err := create(&job)
	if err != nil {
		_ = readAll(job.Snapshot, func(*packet.Batch) {}) // the first error is the one to tell
		job.Snapshot.Close()
		job.End()
		return nil, fmt.Errorf("no incident was written (%s): %w", job.First, err)
	}
	doc := newDocument(&job, file.pending.ID())
	if err := readAll(job.Snapshot, file.write); err != nil {
		doc.warn("the recorder could not be read to the end: %v", err)
	}
	doc.setSpan(job.Snapshot.Span())
	job.Snapshot.Close()
	ending := job.End()
	file.write(&packet.Batch{Gaps: ending.Gaps})
	doc.setEnding(&ending)
	if err := file.close(&ending, doc); err != nil {
		doc.warn("the capture is incomplete: %v", err)
	}
	return &Capture{store: job.Store, pending: file.pending, size: file.size, doc: doc, log: job.Log}, nil
}

func (c *Capture) publish() (*Incident, error) {
	doc := c.doc
	_ = c.pending.Restore() // for the analysis: publishing tries again, and tells of a failure
	in, encoded, err := judge(c.pending.Path(), doc)
	if err == nil {
		in.Path, in.JSONPath, err = c.pending.PublishIncident(encoded)
	} else {
		c.pending.Discard()
	}
	if err != nil {
		return nil, fmt.Errorf("publish incident %s (%s): %w", doc.ID, doc.Verdict, err)
	}
	for _, warning := range doc.Warnings {
		c.log.Warn(warning, "incident", doc.ID)
	}
	return in, nil
}

// judge gives the document its verdict. It returns the incident without its paths, and the JSON text.
func judge(capture string, doc *document) (*Incident, []byte, error) {
	analyzing.Lock()
	defer analyzing.Unlock()
	report, err := analyze.Run(analyze.Options{Paths: []string{capture}, Incident: &doc.recorded})
	if err != nil {
		doc.warn("the analysis failed: %v", err)
	}
	doc.setAnalysis(report)
	defer func() { doc.Analysis = nil }() // frees the report before the next analysis starts
	var encoded bytes.Buffer
	err = text.WriteJSON(&encoded, doc)
	captured := evidence.Capture{From: doc.Span.From, To: doc.Span.To, LastLoss: time.Unix(0, doc.lastLoss), Filtered: doc.filtered}
	return &Incident{
		ID: doc.ID, Policy: doc.Policy, Ports: doc.Ports, Addresses: doc.addresses(), Evidence: evidence.Of(report, captured),
		Verdict: doc.Verdict, Severity: string(doc.Severity), Cause: string(doc.Cause), Trigger: doc.Trigger.String(), Time: doc.Time,
	}, encoded.Bytes(), err
}

// AnalyzeUnfinished is for store.Options. It returns the analysis of a capture that a crash
// left behind, or nil if that cannot be read, and the summary of its first error.
func AnalyzeUnfinished(capture string) (analysis json.RawMessage, fault string) {
	report, _ := analyze.Run(analyze.Options{Paths: []string{capture}}) // what it could read is worth having
	if report == nil {
		return nil, ""
	}
	analysis, _ = json.Marshal(report) // the incident is worth listing without it
	for _, f := range report.Findings {
		if f.Severity == conn.Error {
			return analysis, f.Summary
		}
	}
	return analysis, ""
}
