package fleet

import (
	"cmp"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/text"
)

// WriteHosts writes a table with a row for each policy.
func WriteHosts(w io.Writer, hosts []Listed, now time.Time) error {
	rows := [][]string{{"HOST", "STATE", "SEEN", "PENDING", "POLICY", "GIDS"}}
	for _, h := range hosts {
		host := []string{h.Host, h.State, max(0, now.Sub(h.Seen)).Round(time.Second).String() + " ago", strconv.Itoa(h.Pending)}
		if len(h.Policies) == 0 {
			rows = append(rows, append(host, "-", "-"))
		}
		for _, p := range h.Policies {
			name := p.Name
			if h.State == HostUp && p.State != "capturing" {
				name += " (" + p.State + ")"
			}
			rows = append(rows, append(host, name, gidList(p.GIDs)))
			host = make([]string, len(host))
		}
	}
	var out text.Page
	out.Table("", rows)
	return out.Print(w)
}

// gidList puts link-local addresses last, as they are seldom the ones in use.
func gidList(gids []netip.Addr) string {
	const most = 3
	var routed, local []string
	for _, gid := range gids {
		if gid.IsLinkLocalUnicast() {
			local = append(local, gid.String())
		} else {
			routed = append(routed, gid.String())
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
	var out text.Page
	for _, in := range incidents {
		first := &in.Parts[0]
		var ends []string
		for _, p := range in.Parts {
			if p.Capture != nil {
				ends = append(ends, p.label())
			}
		}
		out.Linef("%s  %s  %s", in.ID, first.Host, first.Trigger)
		out.Linef("  %s", first.Verdict)
		out.Linef("  captures: %s", cmp.Or(strings.Join(ends, ", "), "none"))
		for _, missing := range in.Missing() {
			out.Linef("  missing: %s", missing)
		}
	}
	return out.Print(w)
}

// Answers returns a sentence for each address that was asked.
func (p *Part) Answers() (lines []string) {
	for _, a := range p.Asked {
		lines = append(lines, text.Line(a.label()+" "+a.Outcome.Explain()))
	}
	return lines
}

// WriteText writes the verdict and its evidence, and then where the files are.
func (f *Fetched) WriteText(w io.Writer) error {
	if f.Analysis != nil {
		if err := f.Analysis.WriteText(w, false); err != nil {
			return err
		}
		fmt.Fprintln(w)
	}
	var out text.Page
	out.Linef("Incident %s", f.ID)
	labels := map[string]string{}
	for _, file := range f.Files {
		labels[file.Path] = file.label()
		notes := []string{text.Size(file.Capture.Bytes), "headers"}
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
		out.Linef("  %s: %s (%s)", file.label(), file.Path, strings.Join(notes, ", "))
	}
	for _, c := range f.Comparisons[min(1, len(f.Comparisons)):] {
		out.Linef("  %s and %s: %s", labels[c.Local], labels[c.Remote], c.Verdict)
	}
	for _, missing := range f.Missing {
		out.Linef("  missing: %s", missing)
	}
	if f.Analysis != nil && len(f.Comparisons) == 0 {
		out.Linef("  The verdict is from one end only.")
	}
	return out.Print(w)
}
