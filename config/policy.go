package config

import (
	"fmt"
	"math"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/packet"
)

const (
	maxTriggers       = 64
	defaultRotateSize = 256 * mebibyte
)

func readPolicy(s section, c *Config, folder string) Policy {
	p := Policy{Source: "auto", Filter: &filter.Filter{}, Snap: packet.SnapHeaders, OnIncidentTimeout: 30 * time.Second}
	if !read(s, "name", &p.Name, nameFor("folder")) && !s.has("name") {
		s.fail("name", "is missing: each policy needs one, for its folder")
	}
	readPort(s, &p)
	readFilter(s, "filter", &p.Filter, folder)
	read(s, "snap", &p.Snap, parseSnap)
	if p.Mirror && p.Filter.NeedsQPs() {
		s.warn("filter", "lqpn, pid and comm name this host's QPs, and a mirror port carries other hosts' traffic")
	}
	if record, ok := s.group("record", recordKeys); ok {
		p.Record = readRecord(record, c.DiskBudget)
	}

	arm := "auto"
	if s.has("record") {
		arm = "always"
	}
	read(s, "arm", &arm, oneOf("auto", "always", "on-trigger"))
	p.OnTrigger, p.Budgeted = arm == "on-trigger", arm == "auto"
	triggers := s.groups("triggers", triggerKeys, maxTriggers, "counter: qp-errors")
	for _, entry := range triggers {
		p.Triggers = append(p.Triggers, readTrigger(entry, p, c.PollInterval, folder))
	}
	if p.OnTrigger && !slices.ContainsFunc(triggers, func(t section) bool { return t.has("counter") }) {
		s.fail("arm", "on-trigger needs a counter trigger, since no frame is seen until one fires: add \"- counter: qp-errors\" to triggers")
	}

	if recorder, ok := s.group("recorder", recorderKeys); ok || len(p.Triggers) > 0 || p.Record == nil {
		p.Recorder = readRecorder(recorder)
		if ok && c.DiskBudget > 0 && p.Recorder.Memory > c.DiskBudget {
			recorder.warn("memory", "an incident with the whole history would not fit in the disk_budget of %s", text.Size(c.DiskBudget))
		}
		if p.OnTrigger && p.Recorder.After == 0 {
			recorder.fail("after", "is 0, so with arm: on-trigger an incident would hold no frame: give it some seconds")
		}
	}
	if p.Source == sourceNone {
		checkWithoutFrames(s, &p, triggers)
	}
	readHook(s, &p)
	return p
}

// checkWithoutFrames also shrinks the recorder, which will hold nothing.
func checkWithoutFrames(s section, p *Policy, triggers []section) {
	if p.Record != nil {
		s.fail("record", "has nothing to write, since source none takes no frames: remove one of them")
	}
	for i, t := range p.Triggers {
		if t.Frame != nil {
			triggers[i].warn("frame", "never fires, since source none takes no frames")
		} else if t.Event != "" && t.Event != EventQPError && t.Event != EventLink {
			triggers[i].warn("event", "%s never fires, since source none takes no frames", t.Event)
		}
	}
	if p.Recorder != nil {
		p.Recorder.Memory, p.Recorder.Workers = mebibyte, 0
	}
}

func readPort(s section, p *Policy) {
	p.Devices = readDevices(s)
	read(s, "interface", &p.Interface, parseInterface)
	switch device, netdev := s.has("device"), s.has("interface"); {
	case device && netdev:
		s.fail("interface", "a policy has a device or an interface, not both: remove one")
	case !device && !netdev:
		s.fail("device", "is missing: add device: all, device: mlx5_0 or interface: eth2")
	}
	read(s, "source", &p.Source, oneOf(sources...))
	mirrorKnown := read(s, "mirror", &p.Mirror, parseSwitch) || !s.has("mirror")
	read(s, "force", &p.Force, parseSwitch)
	read(s, "buffer", &p.Buffer, sizeBetween(mebibyte, 2<<30))
	read(s, "max_rate", &p.MaxRate, parseRate)
	switch {
	case p.Disturbs() && slices.ContainsFunc(p.Devices, func(name string) bool { return IsPattern(name) && name != AutoDevice }):
		s.fail("device", "mirror and force can cut off a port that is in use, so name each port, and no pattern")
	case p.Mirror && (p.Source == "verbs" || p.Source == "sniffer-flag" || p.Source == sourceIBDump):
		s.fail("source", "%s captures a host's own RDMA traffic, not a mirror's: use auto, xdp or afxdp, or remove mirror", p.Source)
	case p.Mirror && p.Source == sourceNone:
		s.fail("source", "none takes no frames, and a mirror port has nothing else to show: use auto, or remove mirror")
	case mirrorKnown && !p.Mirror && p.Source == "afxdp":
		s.fail("source", "afxdp takes frames away from the host: add mirror: true if the port only receives copies, or use auto")
	}
}

func readRecord(s section, budget int64) *Record {
	r := &Record{RotateSize: defaultRotateSize, RotateEvery: 5 * time.Minute}
	if budget > 0 {
		r.RotateSize = min(r.RotateSize, budget/8)
	}
	if read(s, "rotate_size", &r.RotateSize, sizeBetween(4<<10, math.MaxInt64/packet.MaxFilters)) && budget > 0 && r.RotateSize > budget {
		s.fail("rotate_size", "one file of %s does not fit in the disk_budget of %s: lower this, or raise that", text.Size(r.RotateSize), text.Size(budget))
	}
	read(s, "rotate_every", &r.RotateEvery, durationBetween(100*time.Millisecond, forever))
	read(s, "keep", &r.Keep, durationBetween(time.Second, forever))
	read(s, "compress", &r.Compress, parseCompression)
	return r
}

func readRecorder(s section) *Recorder {
	r := &Recorder{Memory: DefaultRecorderMemory, Before: time.Minute, After: 2 * time.Second}
	read(s, "memory", &r.Memory, sizeBetween(mebibyte, 1<<40))
	read(s, "before", &r.Before, durationBetween(0, day))
	read(s, "after", &r.After, durationBetween(0, time.Hour))
	if read(s, "workers", &r.Workers, parseWorkers) && int64(r.Workers)*mebibyte > r.Memory {
		s.fail("workers", "%d would have less than 1MiB of the memory each: lower this, or raise that", r.Workers)
	}
	return r
}

func parseWorkers(s string) (int, error) {
	const most = 16
	if foldKey(s) == "auto" {
		return 0, nil
	}
	n, err := text.ParseCount(s)
	if err != nil || n < 1 || n > most {
		return 0, fmt.Errorf("%s is not a number of workers: use auto, or 1 to %d", text.Quote(s), most)
	}
	return int(n), nil
}

func readTrigger(s section, p Policy, poll time.Duration, folder string) Trigger {
	t := Trigger{Cooldown: time.Minute}
	read(s, "counter", &t.Counter, parseCounter)
	read(s, "event", &t.Event, oneOf(events...))
	if readFilter(s, "frame", &t.Frame, folder) && t.Frame.String() == "" {
		s.fail("frame", "is empty, and would fire on every frame: give a filter like \"nak or rnr\"")
	}
	read(s, "cooldown", &t.Cooldown, durationBetween(0, forever))
	kinds := slices.DeleteFunc([]string{"counter", "frame", "event"}, func(key string) bool { return !s.has(key) })
	switch {
	case len(kinds) == 0:
		s.fail("", "needs one of counter, frame and event (increase, within and cooldown take no dash of their own)")
	case len(kinds) > 1:
		s.fail(kinds[1], "a trigger has only one of %s: start each with its own dash", strings.Join(kinds, " and "))
	case s.has("counter"):
		t.Increase = 1
		read(s, "increase", &t.Increase, text.ParseCount)
		if read(s, "within", &t.Within, durationBetween(time.Millisecond, time.Hour)) && t.Within < poll {
			s.warn("within", "is shorter than the poll_interval of %s, at which counters are read", text.Duration(poll))
		}
	default:
		for _, key := range []string{"increase", "within"} {
			if s.has(key) {
				s.fail(key, "applies only to a counter trigger: remove it")
			}
		}
		if p.OnTrigger && t.Event != EventLink {
			s.warn(kinds[0], "with arm: on-trigger, frames are seen only after a counter has fired")
		}
	}
	if p.Mirror && t.Event == EventQPError {
		s.warn("event", "qp-error watches this host's QPs, and a mirror port carries other hosts' traffic")
	}
	return t
}

func readHook(s section, p *Policy) {
	if read(s, "on_incident_timeout", &p.OnIncidentTimeout, durationBetween(10*time.Millisecond, day)) && !s.has("on_incident") {
		s.warn("on_incident_timeout", "has no effect without on_incident")
	}
	n := s.shaped("on_incident", list, "no shell is run, so write [/path/to/program, argument]")
	if n == nil {
		return
	}
	for i, item := range n.children {
		key := fmt.Sprintf("%s[%d]", s.pathOf("on_incident"), i)
		switch {
		case item.shape != scalar:
			s.report.fail(item.line, key, "is %v, but must be text: put it in quotes", item.shape)
		case strings.ContainsRune(item.text, 0):
			s.report.fail(item.line, key, "has a zero byte, which no program can be given: remove it")
		case i == 0 && !path.IsAbs(item.text):
			s.report.fail(item.line, key, "%s is not an absolute path: PATH is not searched, so start it with /", text.Quote(item.text))
		case i == 0 && strings.Contains(item.text, " "):
			s.warn("on_incident", "all of %s is taken as the program's path: put commas between arguments", text.Quote(item.text))
		}
		p.OnIncident = append(p.OnIncident, item.text)
	}
	if len(p.OnIncident) > 0 && p.Recorder == nil {
		s.warn("on_incident", "never runs, since the policy has neither triggers nor a recorder")
	}
}
