package config

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/rocecap/rocecap/internal/plaintext"
	"github.com/rocecap/rocecap/internal/units"
)

// usualBuffer is what a source takes when no policy on its port sets buffer.
const usualBuffer = 48 * mebibyte

// Summary tells people what a loaded configuration will do, and the memory that it needs.
// The wording may change.
func (c *Config) Summary() string {
	var out strings.Builder
	line := func(format string, args ...any) { out.WriteString(plaintext.Line(fmt.Sprintf(format, args...)) + "\n") }
	free := units.Size(c.MinFree.Bytes)
	if c.MinFree.Percent > 0 {
		free = fmt.Sprintf("%g%%", c.MinFree.Percent)
	}
	line("files:   %s, at most %s, leaving %s free", c.Directory, units.Size(c.DiskBudget), free)
	line("socket:  %s", c.Socket)
	if c.Metrics != "" {
		line("metrics: %s", c.Metrics)
	}
	if c.Fleet != nil {
		line("fleet:   %s, at %s", c.Fleet.Name, c.Fleet.Servers())
		for _, detail := range c.Fleet.details() {
			line("%s", detail)
		}
	}
	var history, buffers int64
	ports := map[[2]string]int64{}
	for _, p := range c.Policies {
		line("")
		line("%s: %s", p.Name, p.port())
		for _, detail := range p.details(c) {
			line("  %s", detail)
		}
		if p.Recorder != nil {
			history += p.Recorder.Memory
		}
		port := [2]string{p.Target(), p.Source}
		ports[port] = max(ports[port], p.Buffer)
	}
	for _, size := range ports {
		if size == 0 {
			size = usualBuffer
		}
		buffers += size
	}
	line("")
	line("memory:  %s of history and %s of capture buffers, besides the program's own", units.Size(history), units.Size(buffers))
	if history > 0 {
		line("         analysing an incident takes more for a moment: some 400 MiB with tens of thousands of connections")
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

func (p Policy) details(c *Config) []string {
	frames := p.Filter.String()
	if frames == "" {
		frames = "all RoCE"
	}
	lines := []string{fmt.Sprintf("frames:   %.200s; snap %v", frames, p.Snap)}
	if r := p.Record; r != nil {
		text := fmt.Sprintf("record:   a file every %s or %s", units.Size(r.RotateSize), units.Duration(r.RotateEvery))
		if r.Compress {
			text += ", with zstd"
		}
		if r.Keep > 0 {
			text += ", kept " + units.Duration(r.Keep)
		}
		lines = append(lines, text)
	}
	if r := p.Recorder; r != nil {
		lines = append(lines, fmt.Sprintf("recorder: %s; an incident has up to %s before and %s after", units.Size(r.Memory), units.Duration(r.Before), units.Duration(r.After)))
		if len(p.Triggers) == 0 {
			lines = append(lines, "trigger:  only 'rocecap snapshot'")
		}
	}
	for _, t := range p.Triggers {
		text := "event " + t.Event
		switch {
		case t.Frame != nil:
			text = fmt.Sprintf("frame %.200s", t.Frame)
		case t.Counter != "":
			text = fmt.Sprintf("counter %s rises by %d within %s", t.Counter, t.Increase, units.Duration(max(t.Within, c.PollInterval)))
		}
		lines = append(lines, fmt.Sprintf("trigger:  %s; cooldown %s", text, units.Duration(t.Cooldown)))
	}
	if len(p.OnIncident) > 0 {
		var words []string
		for _, word := range p.OnIncident {
			words = append(words, strconv.Quote(word))
		}
		lines = append(lines, fmt.Sprintf("then run: %s, for at most %s", strings.Join(words, " "), units.Duration(p.OnIncidentTimeout)))
	}
	return lines
}
