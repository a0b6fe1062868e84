package explain

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/analyze"
	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/analyze/finding"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/daemon/store"
	"github.com/rocecap/rocecap/internal/daemon/trigger"
	"github.com/rocecap/rocecap/packet"
)

const (
	// reach is how far from its ID an incident's faults are looked for. A deferred one can reach further, and is then the next in its policy.
	reach = 10 * time.Minute
	// mostUnsifted is how many of the latest incidents are read for an error that gives nothing to look for.
	mostUnsifted = 200
	maxDocument  = 256 << 20
)

// directory is the incidents of a daemon. It reads a file only when it is asked for.
type directory struct {
	// listed has the oldest first.
	listed  []store.Listed
	records map[*store.Listed]*record
	buffer  bytes.Buffer
	// unread is why the first file that could not be read was not.
	unread error
}

// openDirectory returns an empty directory beside an error.
func openDirectory(path string) (d *directory, err error) {
	if d = (&directory{records: map[*store.Listed]*record{}}); path == "" {
		return d, nil
	}
	switch d.listed, err = store.IncidentFiles(path); {
	case errors.Is(err, fs.ErrPermission):
		err = fmt.Errorf("cannot list the incidents: %w; run as root", err)
	case err != nil:
		err = fmt.Errorf("cannot list the incidents: %w; name the daemon's directory with --directory or -c, or a fleet with --url", err)
	}
	return d, err
}

// around returns the incidents that may tell of a time.
func (d *directory) around(from, to time.Time) (records []*record) {
	first, _ := slices.BinarySearchFunc(d.listed, from.Add(-reach), compareTime)
	last, _ := slices.BinarySearchFunc(d.listed, to.Add(reach), compareTime)
	for i := first; i < last; i++ {
		records = d.add(records, &d.listed[i], nil)
	}
	for _, way := range [][2]int{{first - 1, -1}, {last, 1}} {
		policies := map[string]bool{}
		for i := way[0]; i >= 0 && i < len(d.listed) && d.listed[i].Time.Sub(from).Abs() <= day; i += way[1] {
			if l := &d.listed[i]; !policies[l.Policy] {
				policies[l.Policy], records = true, d.add(records, l, nil)
			}
		}
	}
	return records
}

func compareTime(l store.Listed, t time.Time) int { return l.Time.Compare(t) }

// sift returns the wanted incidents whose JSON file has one of the needles. Without needles, it leaves out the older ones, and counts them.
func (d *directory) sift(wanted func(time.Time) bool, needles []string) (records []*record, omitted int) {
	for i := range slices.Backward(d.listed) {
		switch l := &d.listed[i]; {
		case !wanted(l.Time):
		case len(needles) == 0 && len(records) == mostUnsifted:
			omitted++
		default:
			records = d.add(records, l, needles)
		}
	}
	return records, omitted
}

func (d *directory) add(records []*record, l *store.Listed, needles []string) []*record {
	if r := d.records[l]; r != nil {
		return append(records, r)
	}
	data, err := d.read(l.JSONPath)
	if err != nil {
		if !errors.Is(err, fs.ErrNotExist) { // The daemon may just have deleted it.
			d.unread = cmp.Or(d.unread, err)
		}
		return records
	}
	has := func(needle string) bool { return bytes.Contains(data, []byte(needle)) }
	// A file that lacks the analysis is judged by its capture.
	if len(needles) > 0 && !slices.ContainsFunc(needles, has) && has(`"findings"`) {
		return records
	}
	d.records[l] = recordOf(l, data)
	return append(records, d.records[l])
}

// read returns bytes that are valid until the next call.
func (d *directory) read(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }() // only read from
	d.buffer.Reset()
	_, err = d.buffer.ReadFrom(io.LimitReader(file, maxDocument))
	return d.buffer.Bytes(), err
}

// document is what matching needs of an incident's JSON file.
type document struct {
	Host     string           `json:"host"`
	Ports    []string         `json:"ports"`
	Time     time.Time        `json:"time"`
	Verdict  string           `json:"verdict"`
	Severity conn.Severity    `json:"severity"`
	Cause    finding.Cause    `json:"cause"`
	Triggers []trigger.Firing `json:"triggers"`
	QPs      []packet.QP      `json:"qps"`
	Span     struct {
		From time.Time `json:"from"`
	} `json:"span"`
	Analysis *struct {
		Findings    []finding.Finding       `json:"findings"`
		Omitted     map[finding.Kind]uint64 `json:"omitted_findings"`
		Connections []connection            `json:"connections"`
	} `json:"analysis"`
}

func recordOf(l *store.Listed, data []byte) *record {
	var doc document
	if err := json.Unmarshal(data, &doc); err != nil {
		doc = document{Verdict: "The incident's JSON file is damaged, and its capture cannot be read."}
	}
	r := &record{id: l.ID, policy: l.Policy, host: doc.Host, time: cmp.Or(doc.Time, l.Time), verdict: doc.Verdict, cause: doc.Cause, stored: l}
	if doc.Analysis == nil || len(doc.Triggers) == 0 {
		if report, _ := analyzeIncident(l); report != nil {
			r.verdict, r.cause = report.Verdict, report.Cause()
			return r.fill(contentsOf(report))
		}
	}
	c := contents{qps: doc.QPs, ports: doc.Ports, from: doc.Span.From}
	for _, fired := range doc.Triggers {
		c.triggers = append(c.triggers, fired.Recorded())
	}
	if a := doc.Analysis; a != nil {
		c.findings, c.connections, c.omitted = a.Findings, a.Connections, len(a.Omitted) > 0
	} else if len(c.triggers) == 0 {
		return r.fillFromVerdict(cmp.Or(doc.Severity, conn.Warning))
	}
	return r.fill(c)
}

var errCaptureGone = errors.New("its capture is gone")

// analyzeIncident may return a report beside an error, as analyze.Run does.
func analyzeIncident(l *store.Listed) (*analyze.Report, error) {
	if l.Path == "" {
		return nil, errCaptureGone
	}
	return analyze.Run(analyze.Options{Paths: []string{l.Path}})
}

// storedReport returns the analysis that an incident's JSON file has, or nil, and its timelines.
func (d *directory) storedReport(l *store.Listed) (*analyze.Report, []capfile.Timeline) {
	var doc struct {
		Analysis  json.RawMessage    `json:"analysis"`
		Timelines []capfile.Timeline `json:"timelines"`
	}
	if data, err := d.read(l.JSONPath); err != nil || json.Unmarshal(data, &doc) != nil {
		return nil, nil
	}
	if !bytes.HasPrefix(doc.Analysis, []byte("{")) {
		return nil, doc.Timelines
	}
	report, _ := analyze.FromJSON(doc.Analysis, doc.Timelines, nil) // The caller says that there is none.
	return report, doc.Timelines
}
