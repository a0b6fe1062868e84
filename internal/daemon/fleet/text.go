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
func WriteIncidents(w io.Writer, incidents []Incident, now *HostNames) error {
	var out text.Page
	for _, in := range incidents {
		first, names := &in.Parts[0], now.Then(in.Parts...)
		shown := func(sentence string) string { return names.Beside(text.Local(sentence, first.Time)) }
		var ends []string
		for _, p := range in.Parts {
			if p.Capture != nil {
				ends = append(ends, p.label())
			}
		}
		out.Linef("%s  %s  %s", in.ID, first.Host, shown(first.Trigger))
		out.Linef("  %s", shown(first.Verdict))
		out.Linef("  captures: %s", cmp.Or(strings.Join(ends, ", "), "none"))
		for _, missing := range in.Missing() {
			out.Linef("  missing: %s", shown(missing))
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
		var report strings.Builder
		if err := f.Analysis.WriteText(&report, false); err != nil {
			return err
		}
		if _, err := fmt.Fprintln(w, f.Names.BesideSentences(report.String())); err != nil {
			return err
		}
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
		out.Linef("  %s and %s: %s", labels[c.Local], labels[c.Remote], f.Names.Beside(text.Local(c.Verdict, f.Files[0].Time)))
	}
	for _, missing := range f.Missing {
		out.Linef("  missing: %s", f.Names.Beside(missing))
	}
	if f.Analysis != nil && len(f.Comparisons) == 0 {
		out.Linef("  The verdict is from one end only.")
	}
	return out.Print(w)
}
