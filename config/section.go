package config

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rocecap/rocecap/internal/text"
)

// The keys of each kind of section.
var (
	topKeys    = []string{"version", "directory", "disk_budget", "min_free", "socket", "metrics", "poll_interval", "policies", "fleet"}
	policyKeys = []string{
		"name", "device", "interface", "source", "mirror", "force", "buffer", "arm", "max_rate",
		"filter", "snap", "record", "recorder", "triggers", "on_incident", "on_incident_timeout",
	}
	recordKeys   = []string{"rotate_size", "rotate_every", "keep", "compress"}
	recorderKeys = []string{"memory", "before", "after", "workers"}
	triggerKeys  = []string{"counter", "frame", "event", "increase", "within", "cooldown"}
	fleetKeys    = []string{
		"url", "credentials", "tls", "name", "host", "upload_payload", "max_upload", "max_storage", "keep", "replicas",
		"max_peers", "obey_limit", "obey_window",
	}
	tlsKeys = []string{"ca", "cert", "key"}
)

// keyPlaces tells a user where a misplaced key belongs.
var keyPlaces = []struct {
	name string
	keys []string
}{
	{"at the top of the file", topKeys},
	{"in a policy", policyKeys},
	{"under record", recordKeys},
	{"under recorder", recorderKeys},
	{"in a trigger", triggerKeys},
	{"under fleet", fleetKeys},
	{"under fleet's tls", tlsKeys},
}

// section is a group of keys, all of them known. A misspelt key is present with
// a nil value, so that its absence is not reported as a second mistake.
type section struct {
	report *report
	path   string
	line   int
	values map[string]*node
}

func foldKey(key string) string { return strings.ToLower(strings.TrimSpace(key)) }

func (r *report) section(path string, n *node, known []string) section {
	s := section{report: r, path: path, line: n.line, values: map[string]*node{}}
	for _, child := range n.children {
		key := foldKey(child.key)
		switch first := s.values[key]; {
		case !slices.Contains(known, key):
			s.unknown(child, known)
		case first != nil && first.line == 0:
			r.fail(child.line, s.pathOf(key), "given twice, as %s and %s: keep one", text.Quote(first.key), text.Quote(child.key))
		case first != nil:
			r.fail(child.line, s.pathOf(key), "given twice, first on line %d: keep one", first.line)
		default:
			s.values[key] = child
		}
	}
	return s
}

func (s section) unknown(n *node, known []string) {
	key := foldKey(n.key)
	advice := "the keys here are " + strings.Join(known, ", ")
	outer, inner, dotted := strings.Cut(key, ".")
	if near, ok := text.Nearest(key, known); ok && placeOf(key) == "" {
		advice = fmt.Sprintf("did you mean %q?", near)
		if !s.has(near) {
			s.values[near] = nil
		}
	} else if place := placeOf(key); place != "" {
		advice = "it belongs " + place + ": check the indentation"
	} else if dotted && slices.Contains(known, outer) {
		advice = fmt.Sprintf("a dot does not nest keys: put %s under %s", text.Quote(inner), outer)
	}
	s.report.fail(n.line, s.pathOf(fmt.Sprintf("%.64s", n.key)), "unknown key; %s", advice)
}

func placeOf(key string) string {
	for _, p := range keyPlaces {
		if slices.Contains(p.keys, key) {
			return p.name
		}
	}
	return ""
}

func (s section) has(key string) bool {
	_, ok := s.values[key]
	return ok
}

func (s section) pathOf(key string) string {
	if s.path == "" || key == "" {
		return s.path + key
	}
	return s.path + "." + key
}

func (s section) lineOf(key string) int {
	if n := s.values[key]; n != nil {
		return n.line
	}
	return s.line
}

// fail reports a mistake in a key or, with "", in the section as a whole.
func (s section) fail(key, format string, args ...any) {
	s.report.fail(s.lineOf(key), s.pathOf(key), format, args...)
}

func (s section) warn(key, format string, args ...any) {
	s.report.warnings = append(s.report.warnings, remark{s.lineOf(key), s.pathOf(key) + ": " + fmt.Sprintf(format, args...)})
}

// shaped returns a key's value. It returns nil if the key is absent, and also, with a mistake reported, if the value
// has another shape.
func (s section) shaped(key string, want shape, example string) *node {
	n := s.values[key]
	switch {
	case n == nil || n.shape == want:
		return n
	case n.shape == null:
		s.fail(key, "has no value: %s, or remove the key", example)
	default:
		s.fail(key, "is %v, but must be %v: %s", n.shape, want, example)
	}
	return nil
}

func (s section) group(key string, known []string) (section, bool) {
	n := s.shaped(key, mapping, "indent keys like "+known[0]+" under it, or write {} for the defaults")
	if n == nil {
		return section{}, false
	}
	return s.report.section(s.pathOf(key), n, known), true
}

// groups returns the sections in a list of at most limit.
func (s section) groups(key string, known []string, limit int, first string) (sections []section) {
	example := fmt.Sprintf("start each entry with a dash, as in %q", "- "+first)
	n := s.shaped(key, list, example)
	if n == nil {
		return nil
	}
	if len(n.children) > limit {
		s.fail(key, "has %d entries, and the limit is %d", len(n.children), limit)
	}
	for i, item := range n.children[:min(limit, len(n.children))] {
		path := fmt.Sprintf("%s[%d]", s.pathOf(key), i)
		if item.shape == mapping {
			sections = append(sections, s.report.section(path, item, known))
		} else {
			s.report.fail(item.line, path, "is %v, but must be %v, as in %q", item.shape, mapping, "- "+first)
		}
	}
	return sections
}

// read parses a key's value into *to, and reports whether it did. Otherwise *to keeps its default.
func read[T any](s section, key string, to *T, parse func(string) (T, error)) bool {
	n := s.shaped(key, scalar, "give one, in quotes if it has brackets or is the word null")
	if n == nil {
		return false
	}
	value, err := parse(strings.TrimSpace(n.text))
	if err != nil {
		s.fail(key, "%v", err)
		return false
	}
	*to = value
	return true
}
