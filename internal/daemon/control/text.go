package control

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/text"
)

// WriteStatus writes the status for a person: the daemon, then a paragraph a policy.
func WriteStatus(w io.Writer, s Status, now time.Time) error {
	var t statusPage
	t.Linef("rocecap %s, up %v, with %s", s.Version, now.Sub(s.Started).Round(time.Second), s.Config)
	t.field("disk", "%s of %s in %s, %s free", text.Size(s.Disk.Bytes), text.Size(s.Disk.Budget), s.Directory, text.Size(s.Disk.Free))
	t.field("memory", "%s for history and buffers", text.Size(s.Memory))
	if s.Reloads+s.ReloadFailures > 0 {
		t.field("reloads", "%d done, %d refused", s.Reloads, s.ReloadFailures)
	}
	for mistake := range strings.Lines(s.LastReloadError) {
		t.field("refused", "%s", strings.TrimSuffix(mistake, "\n"))
	}
	if s.Log.Error != "" {
		t.field("problem", "%s", s.Log.Error)
	}
	if s.Log.Lost > 0 {
		t.field("log", "%s lost", text.Count(s.Log.Lost, "line"))
	}
	t.journal(s.Journal)
	if s.Fleet != nil {
		t.fleet(s.Fleet)
	}
	for i := range s.Policies {
		t.policy(&s.Policies[i])
	}
	return t.Print(w)
}

// WriteIncidents writes each incident's path, and its verdict indented below.
func WriteIncidents(w io.Writer, incidents []Incident) error {
	var t text.Page
	for _, incident := range incidents {
		t.Linef("%s", incident.Path)
		t.Linef("  %s", incident.verdict())
	}
	return t.Print(w)
}

func (i *Incident) verdict() string {
	verdict := text.Local(i.Verdict, i.Time)
	if i.Severity == "" || strings.HasPrefix(verdict, i.Severity+": ") {
		return verdict
	}
	return i.Severity + ": " + verdict
}

type statusPage struct{ text.Page }

func (t *statusPage) field(name, format string, values ...any) {
	t.Linef("  %-10s %s", name, fmt.Sprintf(format, values...))
}

func (t *statusPage) fleet(f *FleetStatus) {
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

func (t *statusPage) port(p *PortStatus) {
	source := p.Source
	if p.Copies != "" {
		source += " (" + p.Copies + ")"
	}
	t.field("port", "%s: %s, source %s, memory %s, matched %d, dropped %d, missed %v, gaps %d, history %.1f s",
		p.Port, p.State, source, text.Size(p.Memory), p.Matched, p.Dropped, p.Missed, p.Gaps, p.HistorySeconds)
	t.remarks(p)
}

func (t *statusPage) remarks(p *PortStatus) {
	if p.Fallback != "" {
		t.field("no frames", "%s", p.Fallback)
	}
	if p.LinkDown {
		t.field("link", "down")
	}
}

func (t *statusPage) policy(p *PolicyStatus) {
	t.Linef("")
	if p.Source == "" {
		t.Linef("%s: %s, on %s", p.Name, p.State, p.Target)
	} else {
		t.Linef("%s: %s, on %s, source %s", p.Name, p.State, p.Target, p.Source)
	}
	if p.Error != "" {
		t.field("problem", "%s", p.Error)
	}
	if len(p.Ports) == 1 && p.Ports[0].Port == p.Target && p.Ports[0].Copies == "" {
		t.remarks(&p.Ports[0])
	} else {
		for i := range p.Ports {
			t.port(&p.Ports[i])
		}
	}
	for _, line := range p.Counters.Lines() {
		t.field("counters", "%s", line)
	}
	t.field("frames", "seen %d, RoCE %d, matched %d, written %d, queued %d", p.Seen, p.RoCE, p.Matched, p.Written, p.Queued)
	t.field("lost", "dropped %d, missed %v, gaps %d", p.Dropped, p.Missed, p.Gaps)
	t.field("history", "%.1f s, flows %d, evicted %d", p.HistorySeconds, p.Flows, p.FlowsEvicted)
	if p.Workers > len(p.Ports) {
		t.field("workers", "%d", p.Workers)
	}
	if p.Forgotten != (Forgotten{}) {
		t.field("forgotten", "%s: raise recorder.memory, lower recorder.workers if it is set, or narrow the filter", p.Forgotten)
	}
	t.field("files", "%d", p.Files)
	t.field("incidents", "%d, failed %d, triggers suppressed %d, hooks failed %d", p.Incidents, p.IncidentsFailed, p.Suppressed, p.HooksFailed)
	if p.HooksRunning > 0 {
		t.field("hooks", "running %d, queued %d", p.HooksRunning, p.HooksQueued)
	}
	if p.Deferred > 0 {
		t.field("deferred", "%s, for the next incident", text.Count(p.Deferred, "trigger"))
	}
	if last := p.LastIncident; last != nil {
		t.field("last", "%s %s", text.Cell(last.Time, 0), last.verdict())
		t.field("", "%s", last.Path)
	}
}
