// Package incident turns a recorder's snapshot into a pcapng file and a JSON
// file with the verdict, and tells the user's program of them.
package incident

import (
	"cmp"
	"fmt"
	"log/slog"
	"net/netip"
	"sync"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/diagnosis"
	"github.com/rocecap/rocecap/internal/recorder"
	"github.com/rocecap/rocecap/internal/store"
	"github.com/rocecap/rocecap/internal/trigger"
	"github.com/rocecap/rocecap/packet"
)

// Job is an incident that has begun.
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
	Triggers []trigger.Firing
	Counters []capfile.Counter
	QPs      []packet.QP
	// Suppressed counts the firings since the last incident that are in none.
	Suppressed uint64
	// Blind is why the policy is not capturing, or "".
	Blind string
}

// Incident is a published incident.
type Incident struct {
	ID, Policy, Path, JSONPath string
	Verdict, Severity          string
	// Trigger says what fired first.
	Trigger string
	Time    time.Time
	// Addresses are those of both ends of the traffic in question, likeliest first.
	Addresses []netip.Addr
}

// analyzing lets one analysis run at a time, so that many policies need no more memory than one.
var analyzing sync.Mutex

// Write streams the snapshot to disk until it ends, analyzes it and publishes it. Whatever fails, it reads the
// snapshot to its end, closes it and calls End. When room runs out it publishes the frames that fitted.
func Write(job Job) (*Incident, error) {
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
	if err := file.close(&ending, doc); err != nil {
		doc.warn("the capture is incomplete: %v", err)
	}
	doc.setEnding(&ending)

	path, jsonPath, err := publish(file, doc)
	if err != nil {
		return nil, fmt.Errorf("publish incident %s (%s): %w", doc.ID, doc.Verdict, err)
	}
	for _, warning := range doc.Warnings {
		cmp.Or(job.Log, slog.Default()).Warn(warning, "incident", doc.ID)
	}
	return &Incident{
		ID: doc.ID, Policy: job.Policy, Path: path, JSONPath: jsonPath,
		Verdict: doc.Verdict, Severity: string(doc.Severity), Trigger: doc.Trigger.String(), Time: doc.Time,
		Addresses: doc.involved,
	}, nil
}

func publish(file *captureFile, doc *document) (path, jsonPath string, err error) {
	text, err := analyze(file, doc)
	if err != nil {
		file.pending.Discard()
		return "", "", err
	}
	return file.pending.PublishIncident(text)
}

// analyze returns the JSON text.
func analyze(file *captureFile, doc *document) ([]byte, error) {
	analyzing.Lock()
	defer analyzing.Unlock()
	report, err := diagnosis.Run(diagnosis.Options{Paths: []string{file.pending.Path()}})
	if err != nil {
		doc.warn("the analysis failed: %v", err)
	}
	doc.setAnalysis(report)
	doc.involved = doc.addresses()
	defer func() { doc.Analysis = nil }() // its memory goes with the lock
	return doc.encode()
}
