package doctor

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/rocecap/rocecap/internal/text"
)

// WriteText writes the report for people: a paragraph a target, a line a source.
func WriteText(w io.Writer, r Report) error {
	var out text.Page
	out.Linef("rocecap %s on Linux %s", r.Version, r.Kernel)
	for _, note := range r.Notes {
		out.Linef("%s", note)
	}
	if r.QPs != nil {
		out.Linef("QPs come from the %s: %s", r.QPs.From, r.QPs.Detail)
	}
	for _, t := range r.Targets {
		out.Linef("")
		out.Linef("%s", t.heading())
		row := func(name string, status Status, detail string) {
			// The heading has named the port.
			detail = strings.TrimPrefix(detail, fmt.Sprintf("%s:%d: ", t.Device, t.Port))
			out.Linef("  %-13s %-8s %s", name, status, detail)
		}
		for _, c := range t.Sources {
			row(string(c.Source), c.Status, c.Detail)
		}
		if t.Frames != nil {
			row("frames", Status(t.Frames.Get), t.Frames.Detail)
		}
		for _, line := range t.Counters.Lines() {
			row("counters", "", line)
		}
		for _, warning := range t.Warnings {
			row("warning", "", warning)
		}
		switch {
		case t.Capturable:
			out.Linef("  auto takes %s: %s", t.Auto, t.Reason)
		case len(t.Sources) == 0:
			out.Linef("  %s", t.Problem)
		default:
			out.Linef("  auto fails: no source that can see this traffic can be opened")
		}
	}
	if !r.Probed && slices.ContainsFunc(r.Targets, func(t Target) bool { return t.Capturable }) {
		out.Linef("")
		out.Linef(`"ready" means that nothing known is in the way. To be sure, add --probe, which opens each source for a moment.`)
	}
	return out.Print(w)
}

func (t Target) heading() string {
	var facts []string
	add := func(label, value string) {
		if value != "" && value != t.Name {
			facts = append(facts, label+value)
		}
	}
	if t.Device != "" {
		add("", fmt.Sprintf("%s:%d", t.Device, t.Port))
	}
	add("netdev ", t.Netdev)
	add("driver ", t.Driver)
	add("firmware ", t.Firmware)
	add("", t.Link)
	add("", t.State)
	if len(facts) == 0 {
		return t.Name
	}
	return t.Name + " (" + strings.Join(facts, ", ") + ")"
}
