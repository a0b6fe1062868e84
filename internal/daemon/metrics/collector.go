package metrics

import (
	"maps"
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/rocecap/rocecap/internal/daemon/control"
	"github.com/rocecap/rocecap/internal/text"
)

// collector turns one status into one scrape. It keeps nothing, so a policy's
// series go when the policy does. Labels come from the configuration, the host's
// ports and fixed lists, never from the wire.
type collector struct{ status func() control.Status }

// Describe sends nothing, since which series exist depends on the status.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	s := c.status()
	all := series{out: out}
	all.with("version", s.Version).gauge("build_info", "Always 1; the label gives the version.", 1)
	all.gauge("disk_used_bytes", "Size of the files under the directory.", float64(s.Disk.Bytes))
	all.gauge("disk_budget_bytes", "The configured disk_budget.", float64(s.Disk.Budget))
	all.gauge("disk_free_bytes", "Free space on the directory's file system.", float64(s.Disk.Free))
	all.gauge("memory_bytes", "The size of all recorders and capture buffers.", float64(s.Memory))
	all.counter("reloads_total", "Reloads that took effect.", s.Reloads)
	all.counter("reload_failures_total", "Reloads that were refused.", s.ReloadFailures)
	all.gauge("last_reload_successful", "0 if the latest reload was refused, else 1.", oneIf(s.LastReloadError == ""))
	all.gauge("log_blocked", "1 while stderr takes no line of the log, else 0.", oneIf(s.Log.Error != ""))
	all.counter("log_lines_lost_total", "Lines of the log that stderr did not take.", s.Log.Lost)
	all.gauge("journal_listing_only", "1 while QPs are only listed, as the kernel's calls cannot be followed, else 0.", oneIf(s.Journal.Reason != ""))
	all.counter("journal_events_total", "Changes to QPs that the kernel reported.", s.Journal.Events)
	if s.Journal.Lost.Known {
		all.counter("journal_events_lost_total", "Reports of the kernel that the journal did not get; absent when unknown.", s.Journal.Lost.N)
	}
	all.counter("journal_unwritten_total", "Changes to QPs that are missing from the journal on disk.", s.Journal.Unwritten)
	if s.Fleet != nil {
		collectFleet(all, s.Fleet)
	}
	for i := range s.Policies {
		collectPolicy(all.with("policy", s.Policies[i].Name), &s.Policies[i])
	}
}

func collectFleet(s series, f *control.FleetStatus) {
	s.gauge("fleet_connected", "1 while the daemon is connected to NATS, else 0.", oneIf(f.Connected))
	s.gauge("fleet_uploads_pending", "Incidents whose summary or capture has not reached NATS yet.", float64(f.Pending))
	s.counter("fleet_uploads_total", "Captures uploaded.", f.Uploads)
	s.counter("fleet_upload_failures_total", "Tries at an upload that failed, and will be repeated.", f.UploadFailures)
	s.counter("fleet_uploads_abandoned_total", "Incidents whose capture will never be uploaded.", f.Abandoned)
	s.counter("fleet_requests_sent_total", "Requests to other hosts for their end of an incident.", f.Sent)
	s.counter("fleet_requests_obeyed_total", "Requests from other hosts that got a snapshot.", f.Obeyed)
	s.counter("fleet_requests_refused_total", "Requests from other hosts that got none.", f.Refused)
}

func collectPolicy(s series, p *control.PolicyStatus) {
	s.with("target", p.Target).with("source", p.Source).gauge("policy_info", "Always 1; the labels give the device and the source.", 1)
	for _, state := range control.States {
		s.with("state", state).gauge("policy_state", "1 for the state that the policy is in, 0 for the others.", oneIf(p.State == state))
	}
	s.gauge("policy_healthy", "0 while the policy is waiting or cannot write, else 1.", oneIf(p.Problem() == ""))
	s.gauge("link_down", "1 while one of the policy's ports has no link, else 0.", oneIf(p.LinkDown))

	s.counter("frames_seen_total", "Frames that the source looked at.", p.Seen)
	s.counter("frames_roce_total", "Frames seen that were RoCE.", p.RoCE)
	s.counter("frames_matched_total", "Frames that matched the filter.", p.Matched)
	s.counter("frames_written_total", "Matched frames that were kept.", p.Written)
	s.counter("frames_dropped_total", "Matched frames that the capture lost.", p.Dropped)
	if p.Missed.Known {
		s.counter("frames_missed_total", "Frames lost before the filter saw them; absent when unknown.", p.Missed.N)
	}
	s.gauge("frames_queued", "Matched frames on their way to disk.", float64(p.Queued))
	s.counter("gaps_total", "Stretches of time in which frames may be missing.", p.Gaps)
	s.counter("files_total", "Routine files published.", p.Files)

	s.gauge("history_seconds", "The past that the recorder holds without holes.", p.HistorySeconds)
	s.gauge("flows", "Flows whose last frames the recorder holds.", float64(p.Flows))
	s.gauge("workers", "Workers that share the recorder's frames, on all ports together.", float64(p.Workers))
	s.counter("flows_evicted_total", "Flows forgotten to make room for others.", p.FlowsEvicted)
	for what, n := range map[string]uint64{"connections": p.Forgotten.Connections, "retries": p.Forgotten.Retries, "handshakes": p.Forgotten.Handshakes} {
		s.with("what", what).counter("forgotten_total", "What the recorder had no room to follow, so that a fault may have been missed.", n)
	}

	s.counter("incidents_total", "Incidents published.", p.Incidents)
	s.counter("incident_failures_total", "Incidents that could not be written.", p.IncidentsFailed)
	s.gauge("triggers_deferred", "Firings that wait for a deferred incident.", float64(p.Deferred))
	s.counter("triggers_suppressed_total", "Firings that made no incident.", p.Suppressed)
	s.counter("hook_failures_total", "Runs of on_incident that failed, timed out or found the queue full.", p.HooksFailed)
	s.gauge("hooks_queued", "Runs of on_incident that wait for earlier ones to end.", float64(p.HooksQueued))
	if p.LastIncident != nil {
		s.gauge("last_incident_timestamp_seconds", "Unix time of the latest incident; absent before the first.", float64(p.LastIncident.Time.UnixMilli())/1e3)
	}
	// During a reload, a policy can be on one port twice.
	for _, port := range slices.CompactFunc(slices.Clone(p.Ports), func(a, b control.PortStatus) bool { return a.Port == b.Port }) {
		collectPort(s.with("port", port.Port), &port)
	}
}

func collectPort(s series, p *control.PortStatus) {
	s.with("source", p.Source).with("copies", p.Copies).gauge("port_info", "Always 1; the labels give the source, and what a sniffer copies.", 1)
	for _, state := range append(slices.Clone(control.States), control.Gone) {
		s.with("state", state).gauge("port_state", "1 for the state that the policy is in on the port, 0 for the others.", oneIf(p.State == state))
	}
	s.gauge("port_fallback", "1 while nothing can capture on the port, so that it has source none, else 0.", oneIf(p.Fallback != ""))
	s.gauge("port_link_down", "1 while the port has no link, else 0.", oneIf(p.LinkDown))
	s.gauge("port_memory_bytes", "The size of the policy's recorder and the capture buffer on the port.", float64(p.Memory))
	s.gauge("port_history_seconds", "The past that the port's recorder holds without holes.", p.HistorySeconds)
	s.counter("port_frames_matched_total", "Frames on the port that matched the filter.", p.Matched)
	s.counter("port_frames_dropped_total", "Matched frames that the capture lost on the port.", p.Dropped)
	if p.Missed.Known {
		s.counter("port_frames_missed_total", "Frames lost on the port before the filter saw them; absent when unknown.", p.Missed.N)
	}
	s.counter("port_gaps_total", "Stretches of time in which the port's frames may be missing.", p.Gaps)
}

// series sends values that share some labels.
type series struct {
	out    chan<- prometheus.Metric
	labels prometheus.Labels
}

func (s series) with(name, value string) series {
	labels := prometheus.Labels{name: text.Line(value)} // invalid UTF-8 would fail the scrape
	maps.Copy(labels, s.labels)
	return series{s.out, labels}
}

func (s series) gauge(name, help string, value float64) {
	s.send(name, help, prometheus.GaugeValue, value)
}

func (s series) counter(name, help string, value uint64) {
	s.send(name, help, prometheus.CounterValue, float64(value))
}

func (s series) send(name, help string, kind prometheus.ValueType, value float64) {
	s.out <- prometheus.MustNewConstMetric(prometheus.NewDesc("rocecap_"+name, help, nil, s.labels), kind, value)
}

func oneIf(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
