package analyze

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/analyze/finding"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/roce"
)

// How many are listed unless all are asked for.
const (
	shownTriggers    = 5
	shownFindings    = 20
	shownConnections = 10
	// A group of up to shownMembers findings lists them.
	shownMembers = 3
)

// WriteText prints the verdict, and then the evidence.
func (r *Report) WriteText(w io.Writer, all bool) error {
	out := new(strings.Builder)
	if lead := r.Lead(); lead == nil {
		fmt.Fprintln(out, r.Verdict)
	} else {
		fmt.Fprintln(out, r.local(r.Verdict, lead.Time))
		problem := r.ProblemOf(lead)
		for _, line := range []string{lead.KeyText(), problem.WeighingText()} {
			if line != "" {
				fmt.Fprintln(out, r.local(line, lead.Time))
			}
		}
	}
	if r.Selection != nil && r.Frames > 0 {
		fmt.Fprintf(out, "Selected: %s.\n", r.Selection)
	}
	r.writeIncident(out, all)
	if r.Peer != nil {
		fmt.Fprintln(out)
		if err := r.Peer.WriteText(out); err != nil {
			return err
		}
	}
	r.writeFindings(out, all)
	r.writeCapture(out)
	r.writeConnections(out, all)
	for _, s := range r.sections {
		fmt.Fprintln(out)
		if err := s.WriteText(out); err != nil {
			return err
		}
	}
	_, err := io.WriteString(w, text.Local(out.String(), cmp.Or(r.Start, time.Now())))
	return err
}

// local puts a sentence about that time into the user's zone. In a capture of several days, its times get their dates.
func (r *Report) local(sentence string, near time.Time) string {
	if r.End.Sub(r.Start) > 12*time.Hour && !near.IsZero() {
		return text.LocalWithDates(sentence, near)
	}
	return text.Local(sentence, cmp.Or(near, r.Start))
}

func (r *Report) writeIncident(out io.Writer, all bool) {
	if r.Incident == nil {
		return
	}
	shown := r.Incident.Triggers
	if !all {
		shown = shown[:min(len(shown), shownTriggers)]
	}
	fmt.Fprintf(out, "\nIncident %s, triggered by:\n", text.Line(r.Incident.ID))
	for _, t := range shown {
		fmt.Fprintf(out, "  %s  %s\n", text.Date(t.Time), text.Line(t.Text))
	}
	writeRest(out, uint64(len(r.Incident.Triggers)-len(shown)), all)
}

func (r *Report) writeFindings(out io.Writer, all bool) {
	errs, warnings, infos := r.Count(conn.Error), r.Count(conn.Warning), r.Count(conn.Info)
	total := errs + warnings + infos
	if total == 0 || total == 1 && r.Lead() != nil {
		return // The verdict has said it all.
	}
	fmt.Fprintf(out, "\nFindings: %s, %s, %d info\n", text.Count(errs, "error"), text.Count(warnings, "warning"), infos)
	shown := r.Problems()
	if !all {
		shown = shown[:min(len(shown), shownFindings)]
	}
	advised, folded := map[string]bool{}, false
	for i, p := range shown {
		if p.Earlier && (i == 0 || !shown[i-1].Earlier) {
			fmt.Fprintln(out, "  Over before the trigger:")
		} else if i > 0 && shown[i-1].Earlier && !p.Earlier {
			fmt.Fprintln(out, "  Also:")
		}
		summary := p.Summary
		if p.ID == 0 {
			summary = strings.TrimSpace(summary + " " + p.Members[0].KeyText())
		} else if strings.Contains(r.Verdict, summary) {
			summary = fmt.Sprintf("the %d findings that the verdict tells of.", p.Count)
		}
		if p.Cause != "" && string(p.Cause) != string(p.Kind) {
			summary = fmt.Sprintf("[cause: %s] %s", p.Cause, summary)
		}
		fmt.Fprintf(out, "  %s: [%s] %s\n", p.Severity, p.Kind, r.local(summary, p.Time))
		if !advised[p.Advice] && !strings.Contains(r.Verdict, p.Advice) {
			advised[p.Advice] = true
			fmt.Fprintf(out, "    %s\n", p.Advice)
		}
		if total -= p.Count; p.ID != 0 && (all || p.Count <= shownMembers) {
			r.writeMembers(out, &p)
		} else if p.ID != 0 {
			folded = true
		}
	}
	writeRest(out, total, all)
	if folded && total == 0 {
		fmt.Fprintln(out, "  To list each finding, add --all.")
	}
}

func (r *Report) writeMembers(out io.Writer, g *finding.Group) {
	for _, f := range g.Members {
		fmt.Fprintf(out, "    - %s\n", r.local(strings.TrimSpace(f.TimedSummary()+" "+f.KeyText()), f.Time))
	}
	if g.Omitted > 0 {
		fmt.Fprintf(out, "    - and %d more, which were counted but not kept\n", g.Omitted)
	}
}

func writeRest(out io.Writer, rest uint64, all bool) {
	switch {
	case rest > 0 && all:
		fmt.Fprintf(out, "  and %d more, which were counted but not kept\n", rest)
	case rest > 0:
		fmt.Fprintf(out, "  and %d more: add --all\n", rest)
	}
}

func (r *Report) writeCapture(out io.Writer) {
	fmt.Fprintf(out, "\nCapture: %s, %d %s", text.Count(r.Frames, "frame"), r.RoCEFrames, r.Protocol())
	if !r.Start.IsZero() {
		fmt.Fprintf(out, ", over %s from %s", text.Brief(r.End.Sub(r.Start)), text.Date(r.Start))
	}
	fmt.Fprintf(out, "; drops that the capture counted: %s\n", r.CaptureDropped)
	if others := r.OthersText(); others != "" {
		fmt.Fprintf(out, "  %s\n", others)
	}
	if r.MPI == nil && r.Others.Has(roce.OtherMPIHandshake) {
		fmt.Fprintln(out, "  To list the MPI job's messages, add --mpi.")
	}
	for _, note := range r.Notes {
		fmt.Fprintf(out, "  %s\n", note)
	}
	for _, c := range r.Counters {
		if n := len(c.Samples); n > 1 && c.Samples[n-1].Value > c.Samples[0].Value {
			fmt.Fprintf(out, "  %s rose by %d\n", text.Line(c.Port+" "+c.Name), c.Samples[n-1].Value-c.Samples[0].Value)
		}
	}
}

// OthersText says what the frames that were not analyzed are. It is empty if there are none, or if the verdict has said so.
func (r *Report) OthersText() string {
	if r.Others.Count() == 0 || strings.Contains(r.Verdict, r.Others.Explain()) {
		return ""
	}
	return strings.TrimSpace(fmt.Sprintf("Other traffic: %s (%s). %s", text.Count(r.Others.Count(), "frame"), r.Others, r.Others.Hint()))
}

// writeConnections lists the troubled ones first, and then the busiest.
func (r *Report) writeConnections(out io.Writer, all bool) {
	if len(r.Connections) == 0 {
		return
	}
	trouble := map[conn.Severity]int{conn.Error: 2, conn.Warning: 1}
	bytes := func(c *conn.Connection) uint64 { return c.Directions[0].WireBytes + c.Directions[1].WireBytes }
	shown := slices.SortedStableFunc(slices.Values(r.Connections), func(a, b *conn.Connection) int {
		return cmp.Or(cmp.Compare(trouble[b.Severity], trouble[a.Severity]), cmp.Compare(bytes(b), bytes(a)))
	})
	if r.PutLeadFirst(shown); !all {
		shown = shown[:min(len(shown), shownConnections)]
	}
	total := r.ConnectionCount()
	fmt.Fprintf(out, "\nConnections: %d\n", total)
	for _, c := range shown {
		fmt.Fprintf(out, "  %s %s", c.Transport, c)
		if c.Port != 0 {
			fmt.Fprintf(out, ", port %d", c.Port)
		}
		if c.MTU != 0 {
			fmt.Fprintf(out, ", MTU %d", c.MTU)
		}
		fmt.Fprintln(out)
		for from, arrow := range []string{"->", "<-"} {
			writeDirection(out, arrow, &c.Directions[from], c.InfiniBand)
		}
	}
	writeRest(out, total-uint64(len(shown)), all)
}

// phrases is a list that leaves out what did not happen.
type phrases []string

func (p *phrases) count(n uint64, noun string) {
	if n > 0 {
		*p = append(*p, text.Count(n, noun))
	}
}

func writeDirection(out io.Writer, arrow string, d *conn.Direction, infiniBand bool) {
	if d.Frames == 0 {
		fmt.Fprintf(out, "    %s no frames\n", arrow)
		return
	}
	p := phrases{text.Count(d.Frames, "frame")}
	if d.Bytes > 0 {
		p = append(p, text.Size(int64(d.Bytes))+" at "+text.BitRate(d.BitsPerSecond))
	}
	p.count(d.Operations.Send, "SEND")
	p.count(d.Operations.Write, "WRITE")
	p.count(d.Operations.Read, "READ")
	p.count(d.Operations.Atomic, "atomic")
	p.count(d.ACKs, "ACK")
	p.count(d.NAKs, "NAK")
	p.count(d.RNRs, "RNR NAK")
	p.count(d.CNPs, "CNP")
	p.count(d.Retransmissions, "retransmission")
	p.count(d.Reordered, "late frame")
	p.count(d.BadICRC, "bad ICRC")
	fmt.Fprintf(out, "    %s %s; %s\n", arrow, strings.Join(p, ", "), marking(d, infiniBand))
	for _, l := range []struct {
		name string
		flow.Latency
	}{{"ACK latency", d.AckLatency}, {"READ latency", d.ReadLatency}, {"retry interval", d.RetryInterval}} {
		if l.Count > 0 {
			fmt.Fprintf(out, "       %s: median %s, p90 %s, p99 %s, max %s\n", l.name, text.Brief(l.P50), text.Brief(l.P90), text.Brief(l.P99), text.Brief(l.Max))
		}
	}
}

func marking(d *conn.Direction, infiniBand bool) string {
	if infiniBand {
		return d.Lane.String()
	}
	classes := make([]string, len(d.DSCP.List()))
	for i, class := range d.DSCP.List() {
		classes[i] = strconv.Itoa(class)
	}
	dscp := "DSCP " + cmp.Or(strings.Join(classes, "/"), "none")
	switch {
	case d.ECN.CE > 0:
		return dscp + ", ECN on, " + text.Count(d.ECN.CE, "CE mark")
	case d.ECN.ECT0+d.ECN.ECT1 > 0:
		return dscp + ", ECN on"
	default:
		return dscp + ", ECN off"
	}
}
