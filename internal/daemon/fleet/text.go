package fleet

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/rocecap/rocecap/internal/plaintext"
	"github.com/rocecap/rocecap/internal/units"
)

// WriteJSON writes a result for a program.
func WriteJSON[T []Listed | []Incident | *Part | *Fetched](w io.Writer, value T) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// WriteHosts writes a table with a row for each policy.
func WriteHosts(w io.Writer, hosts []Listed, now time.Time) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "HOST\tSTATE\tSEEN\tPENDING\tPOLICY\tGIDS")
	for _, h := range hosts {
		start := fmt.Sprintf("%s\t%s\t%v ago\t%d", plaintext.Line(h.Host), h.State, max(0, now.Sub(h.Seen)).Round(time.Second), h.Pending)
		if len(h.Policies) == 0 {
			fmt.Fprintf(table, "%s\t-\t-\n", start)
		}
		for _, p := range h.Policies {
			name := p.Name
			if h.State == HostUp && p.State != "capturing" {
				name += " (" + p.State + ")"
			}
			fmt.Fprintf(table, "%s\t%s\t%s\n", start, plaintext.Line(name), briefly(p.GIDs))
			start = "\t\t\t"
		}
	}
	return table.Flush()
}

// briefly puts link-local addresses last, as they are seldom the ones in use.
func briefly(gids []netip.Addr) string {
	const most = 3
	var routed, local []string
	for _, gid := range gids {
		if text := plaintext.Line(gid.String()); gid.IsLinkLocalUnicast() {
			local = append(local, text)
		} else {
			routed = append(routed, text)
		}
	}
	all := slices.Concat(routed, local)
	if len(all) > most {
		all = append(all[:most], fmt.Sprintf("and %d more", len(all)-most))
	}
	return cmp.Or(strings.Join(all, " "), "-")
}

// WriteIncidents gives each incident its ID, its first host's verdict, and its ends.
func WriteIncidents(w io.Writer, incidents []Incident) error {
	var out strings.Builder
	for _, in := range incidents {
		first := &in.Parts[0]
		var ends []string
		for _, p := range in.Parts {
			if p.Capture != nil {
				ends = append(ends, p.label())
			}
		}
		fmt.Fprintf(&out, "%s  %s  %s\n  %s\n  captures: %s\n", in.ID, first.Host, plaintext.Line(first.Trigger),
			plaintext.Line(first.Verdict), cmp.Or(strings.Join(ends, ", "), "none"))
		for _, missing := range in.Missing() {
			fmt.Fprintf(&out, "  missing: %s\n", missing)
		}
	}
	_, err := io.WriteString(w, out.String())
	return err
}

// Answers returns a sentence for each address that was asked.
func (p *Part) Answers() (lines []string) {
	for _, a := range p.Asked {
		lines = append(lines, plaintext.Line(a.label()+" "+a.Outcome.Explain()))
	}
	return lines
}

// WriteText writes the verdict and its grounds, and then where the files are.
func (f *Fetched) WriteText(w io.Writer) error {
	if f.Analysis != nil {
		if err := f.Analysis.WriteText(w, false); err != nil {
			return err
		}
		fmt.Fprintln(w)
	}
	var out strings.Builder
	fmt.Fprintf(&out, "Incident %s\n", f.ID)
	labels := map[string]string{}
	for _, file := range f.Files {
		labels[file.Path] = file.label()
		notes := []string{units.Size(file.Capture.Bytes), "headers"}
		if file.Capture.Payload {
			notes[1] = "payload"
		}
		if file.Capture.Thinned {
			notes = append(notes, "thinned to max_upload")
		}
		if len(f.Comparisons) > 0 && f.Comparisons[0].Local == file.Path {
			notes = append(notes, `"local" above`)
		} else if len(f.Comparisons) > 0 && f.Comparisons[0].Remote == file.Path {
			notes = append(notes, `"remote" above`)
		}
		fmt.Fprintf(&out, "  %s: %s (%s)\n", file.label(), plaintext.Line(file.Path), strings.Join(notes, ", "))
	}
	for _, c := range f.Comparisons[min(1, len(f.Comparisons)):] {
		fmt.Fprintf(&out, "  %s and %s: %s\n", labels[c.Local], labels[c.Remote], c.Verdict)
	}
	for _, missing := range f.Missing {
		fmt.Fprintf(&out, "  missing: %s\n", missing)
	}
	if f.Analysis != nil && len(f.Comparisons) == 0 {
		out.WriteString("  The verdict is from one end only.\n")
	}
	_, err := io.WriteString(w, out.String())
	return err
}
