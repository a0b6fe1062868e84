package control

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/plaintext"
	"github.com/rocecap/rocecap/internal/units"
)

// WriteJSON writes a status or a list of incidents for a program.
func WriteJSON[T Status | []Incident](w io.Writer, value T) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

// WriteStatus writes the status for a person: the daemon, then a paragraph a policy.
func WriteStatus(w io.Writer, s Status, now time.Time) error {
	var t text
	t.line("rocecap %s, up %v, with %s", s.Version, now.Sub(s.Started).Round(time.Second), s.Config)
	t.field("disk", "%s of %s in %s, %s free", units.Size(s.Disk.Bytes), units.Size(s.Disk.Budget), s.Directory, units.Size(s.Disk.Free))
	if s.Reloads+s.ReloadFailures > 0 {
		t.field("reloads", "%d done, %d refused", s.Reloads, s.ReloadFailures)
	}
	for mistake := range strings.Lines(s.LastReloadError) {
		t.field("refused", "%s", strings.TrimSuffix(mistake, "\n"))
	}
	if s.Fleet != nil {
		t.fleet(s.Fleet)
	}
	for i := range s.Policies {
		t.policy(&s.Policies[i])
	}
	return t.writeTo(w)
}

// WriteIncidents writes each incident's path, and its verdict indented below.
func WriteIncidents(w io.Writer, incidents []Incident) error {
	var t text
	for _, incident := range incidents {
		t.line("%s", incident.Path)
		t.line("  %s", incident.verdict())
	}
	return t.writeTo(w)
}

func (i *Incident) verdict() string {
	if i.Severity == "" || strings.HasPrefix(i.Verdict, i.Severity+": ") {
		return i.Verdict
	}
	return i.Severity + ": " + i.Verdict
}

// text gathers lines that are safe for a terminal.
type text struct{ strings.Builder }

func (t *text) line(format string, values ...any) {
	t.WriteString(plaintext.Line(fmt.Sprintf(format, values...)) + "\n")
}

func (t *text) field(name, format string, values ...any) {
	t.line("  %-10s %s", name, fmt.Sprintf(format, values...))
}

func (t *text) writeTo(w io.Writer) error {
	_, err := io.WriteString(w, t.String())
	return err
}

func (t *text) fleet(f *FleetStatus) {
	state := "not connected"
	if f.Connected {
		state = "connected"
	}
	t.field("fleet", "%s as %s, %s to %s", f.Name, f.Host, state, f.Servers)
	if f.Error != "" {
		t.field("problem", "%s", f.Error)
	}
	t.field("uploads", "%d, waiting %d, failed tries %d, given up %d", f.Uploads, f.Pending, f.UploadFailures, f.Abandoned)
	t.field("requests", "sent %d, obeyed %d, refused %d", f.Sent, f.Obeyed, f.Refused)
}

func (t *text) policy(p *PolicyStatus) {
	t.line("")
	if p.Source == "" {
		t.line("%s: %s, on %s", p.Name, p.State, p.Target)
	} else {
		t.line("%s: %s, on %s, source %s", p.Name, p.State, p.Target, p.Source)
	}
	if p.Error != "" {
		t.field("problem", "%s", p.Error)
	}
	t.field("frames", "seen %d, RoCE %d, matched %d, written %d, queued %d", p.Seen, p.RoCE, p.Matched, p.Written, p.Queued)
	t.field("lost", "dropped %d, missed %v, gaps %d", p.Dropped, p.Missed, p.Gaps)
	t.field("history", "%.1f s, flows %d, evicted %d", p.HistorySeconds, p.Flows, p.FlowsEvicted)
	t.field("files", "%d", p.Files)
	t.field("incidents", "%d, failed %d, triggers suppressed %d, hooks failed %d", p.Incidents, p.IncidentsFailed, p.Suppressed, p.HooksFailed)
	if last := p.LastIncident; last != nil {
		t.field("last", "%s %s", last.Time.UTC().Format(time.RFC3339), last.verdict())
		t.field("", "%s", last.Path)
	}
}
