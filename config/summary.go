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

// usualBuffer is what a source takes when no policy on its port sets buffer.
const usualBuffer = 48 * mebibyte

var eventMeanings = map[string]string{
	EventStall:    "retries without progress",
	EventQPError:  "a failed QP, or a fatal NAK",
	EventCMReject: "a refused connection",
	EventFatalNAK: "a NAK that ends a connection",
	EventLink:     "a port in use loses its link",
}

// Summary tells people what a loaded configuration will do, and the memory that it needs.
// Without a History, it makes no promise about a recorder. The wording may change.
func (c *Config) Summary(histories ...History) string {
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
	var history, buffers int64
	ports := map[[2]string]int64{}
	for _, p := range c.Policies {
		out.Linef("")
		out.Linef("%s: %s", p.Name, p.port())
		p.describe(&out, c.PollInterval, histories)
		if p.Recorder != nil {
			history += p.Recorder.Memory
		}
		port := [2]string{p.Target(), p.Source}
		ports[port] = max(ports[port], p.Buffer)
	}
	for _, size := range ports {
		buffers += cmp.Or(size, usualBuffer)
	}
	out.Linef("")
	out.Linef("memory:  %s of history and %s of capture buffers, besides the program's own", text.Size(history), text.Size(buffers))
	if queues := c.queueMemory(); queues > 0 {
		out.Linef("         up to %s more for frames that wait for a slow disk", text.Size(queues))
	}
	if history > 0 {
		out.Linef("         analysing an incident takes more for a moment: some 20 MiB with 1,000 connections, and 180 MiB with 24,000 to 100,000")
	}
	return out.String()
}

func (p Policy) port() string {
	text := "interface " + p.Interface
	switch {
	case p.Device == AutoDevice:
		text = "the host's only RDMA port"
	case p.Device != "":
		text = "device " + p.Device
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
	if p.MaxRate > 0 {
		text += fmt.Sprintf(", paused above %g Gb/s", p.MaxRate/1e9)
	}
	return text
}

func (p Policy) describe(out *text.Page, poll time.Duration, histories []History) {
	out.Linef("  frames:   %.200s; snap %v", cmp.Or(p.Filter.String(), "all RoCE"), p.Snap)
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
		} else {
			out.Linef("  recorder: %s", text.Size(p.Recorder.Memory))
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
