package doctor

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/rocecap/rocecap/internal/plaintext"
)

// WriteJSON writes the report for programs.
func (r Report) WriteJSON(w io.Writer) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(r)
}

// WriteText writes the report for people: a paragraph a target, a line a source.
func (r Report) WriteText(w io.Writer) error {
	var text strings.Builder
	line := func(format string, args ...any) {
		text.WriteString(plaintext.Line(fmt.Sprintf(format, args...)) + "\n")
	}
	line("rocecap %s on Linux %s", r.Version, r.Kernel)
	for _, note := range r.Notes {
		line("%s", note)
	}
	for _, t := range r.Targets {
		line("")
		line("%s", t.heading())
		row := func(name string, status Status, detail string) {
			// The heading has named the port.
			detail = strings.TrimPrefix(detail, fmt.Sprintf("%s:%d: ", t.Device, t.Port))
			line("  %-13s %-8s %s", name, status, detail)
		}
		for _, c := range t.Sources {
			row(string(c.Source), c.Status, c.Detail)
		}
		for _, warning := range t.Warnings {
			row("warning", "", warning)
		}
		switch {
		case t.Capturable:
			line("  auto takes %s: %s", t.Auto, t.Reason)
		case len(t.Sources) == 0:
			line("  %s", t.Problem)
		default:
			line("  auto fails: no source that can see this traffic can be opened")
		}
	}
	if !r.Probed && slices.ContainsFunc(r.Targets, func(t Target) bool { return t.Capturable }) {
		line("")
		line(`"ready" means that nothing known is in the way. To be sure, add --probe, which opens each source for a moment.`)
	}
	_, err := io.WriteString(w, text.String())
	return err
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
