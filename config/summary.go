package config

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/text"
)

var eventMeanings = map[string]string{
	EventStall:    "retries without progress",
	EventQPError:  "a failed QP, or a fatal NAK",
	EventCMReject: "a refused connection",
	EventFatalNAK: "a NAK that ends a connection",
	EventLink:     "a port in use loses its link",
	EventLatency:  "a peer that stays far slower than usual",
}

// Host is what is known of the host that a configuration will run on. It may be nothing.
type Host struct {
	// Ports has those of each policy, by its name.
	Ports     map[string][]string
	Histories []History
}

func (h Host) portsOf(p *Policy) []string {
	if ports := h.Ports[p.Name]; len(ports) > 0 {
		return ports
	}
	return p.Targets()
}

// Summary tells people what a loaded configuration will do, and the memory that it needs.
// Without a History, it makes no promise about a recorder. The wording may change.
func (c *Config) Summary(host Host) string {
	var out text.Page
	free := text.Size(c.MinFree.Bytes)
	if c.MinFree.Percent > 0 {
		free = fmt.Sprintf("%g%%", c.MinFree.Percent)
	}
	out.Linef("files:   %s, at most %s, leaving %s free", c.Directory, text.Size(c.DiskBudget), free)
	out.Linef("socket:  %s", c.Socket)
	if c.Metrics != "" {
		out.Linef("metrics: %s", c.Metrics)
	}
	if f := c.Fleet; f != nil {
		what := "headers only"
		if f.UploadPayload {
			what = "WITH PAYLOAD"
		}
		out.Linef("fleet:   %s, at %s", f.Name, f.Servers())
		out.Linef("uploads: %s, at most %s each and %s in all, kept %s", what, text.Size(f.MaxUpload), text.Size(f.MaxStorage), text.Duration(f.Keep))
		out.Linef("peers:   asks up to %d an incident, and obeys up to %d in %s", f.MaxPeers, f.ObeyLimit, text.Duration(f.ObeyWindow))
	}
	for _, p := range c.Policies {
		out.Linef("")
		out.Linef("%s: %s", p.Name, p.port(c.standsBy(&p, host)))
		if ports, looked := host.Ports[p.Name]; looked && p.SpansPorts() {
			out.Linef("  ports:    %s", cmp.Or(strings.Join(ports, ", "), "none on this host, so the memory below is that of one"))
		}
		p.describe(&out, c.PollInterval, host.Histories)
	}
	out.Linef("")
	c.memory(host).describe(&out)
	return out.String()
}

// standsBy reports whether a sniffer for the policy would keep to the budget, which it does only if all its policies allow.
func (c *Config) standsBy(p *Policy, host Host) bool {
	return p.Budgeted && !p.Mirror && (p.Source == "auto" || p.Source == "verbs") && !slices.ContainsFunc(c.Policies, func(other Policy) bool {
		return !other.Budgeted && !other.OnTrigger && other.Source == p.Source &&
			slices.ContainsFunc(host.portsOf(&other), func(port string) bool { return slices.Contains(host.portsOf(p), port) })
	})
}

func (p Policy) port(standsBy bool) string {
	text := "interface " + p.Interface
	switch target := p.Target(); {
	case target == AutoDevice || target == AllDevices:
		text = "every RDMA port"
	case p.Interface == "":
		text = "device " + strings.Join(p.Devices, ", ")
	}
	text += ", source " + p.Source
	if p.Mirror {
		text += ", as a mirror"
	}
	if p.Force {
		text += ", forced"
	}
	if p.OnTrigger {
		text += ", only after a counter fires"
	}
	if standsBy {
		text += "; a sniffer stands by while its port is busy"
	}
	if p.MaxRate > 0 {
		text += fmt.Sprintf(", paused above %g Gb/s", p.MaxRate/1e9)
	}
	return text
}

func (p Policy) describe(out *text.Page, poll time.Duration, histories []History) {
	if p.Source == sourceNone {
		out.Linef("  frames:   none; an incident has the QP journal and the timeline")
	} else {
		out.Linef("  frames:   %.200s; snap %v", cmp.Or(p.Filter.String(), "all RoCE"), p.Snap)
	}
	if r := p.Record; r != nil {
		s := fmt.Sprintf("record:   a file every %s or %s", text.Size(r.RotateSize), text.Duration(r.RotateEvery))
		if r.Compress {
			s += ", with zstd"
		}
		if r.Keep > 0 {
			s += ", kept " + text.Duration(r.Keep)
		}
		out.Linef("  %s", s)
	}
	if p.Recorder != nil {
		if i := slices.IndexFunc(histories, func(h History) bool { return h.Policy == p.Name }); i >= 0 {
			histories[i].describe(out, &p)
		} else if p.Source != sourceNone {
			out.Linef("  recorder: %s", text.Size(p.Recorder.Memory))
		}
		if n := p.Recorder.Workers; n > 1 {
			out.Linef("  workers:  %d, so the traffic with one peer has 1/%d of that history", n, n)
		} else if n == 1 {
			out.Linef("  workers:  1")
		}
		if len(p.Triggers) == 0 {
			out.Linef("  trigger:  only 'rocecap snapshot'")
		}
	}
	for _, t := range p.Triggers {
		s := fmt.Sprintf("event %s (%s)", t.Event, eventMeanings[t.Event])
		switch {
		case t.Frame != nil:
			s = fmt.Sprintf("frame %.200s", t.Frame)
		case t.Counter != "":
			s = fmt.Sprintf("counter %s rises by %d within %s", t.Counter, t.Increase, text.Duration(max(t.Within, poll)))
		}
		out.Linef("  trigger:  %s; cooldown %s", s, text.Duration(t.Cooldown))
	}
	if len(p.OnIncident) > 0 {
		var words []string
		for _, word := range p.OnIncident {
			words = append(words, strconv.Quote(word))
		}
		out.Linef("  then run: %s, for at most %s", strings.Join(words, " "), text.Duration(p.OnIncidentTimeout))
	}
}
