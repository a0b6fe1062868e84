package diagnosis

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/analysis"
	"github.com/rocecap/rocecap/internal/plaintext"
	"github.com/rocecap/rocecap/internal/units"
)

// How many are listed unless all are asked for.
const (
	shownFindings    = 20
	shownConnections = 10
)

// WriteText prints the verdict, and then the evidence.
func (r *Report) WriteText(w io.Writer, all bool) error {
	out := bufio.NewWriter(w)
	fmt.Fprintln(out, r.Verdict)
	if r.Peer != nil {
		fmt.Fprintln(out)
		if err := r.Peer.WriteText(out); err != nil {
			return err
		}
	}
	r.writeFindings(out, all)
	r.writeCapture(out)
	r.writeConnections(out, all)
	if r.NVMe != nil {
		fmt.Fprintln(out)
		if err := r.NVMe.WriteText(out); err != nil {
			return err
		}
	}
	if r.MPI != nil {
		fmt.Fprintln(out)
		if err := r.MPI.WriteText(out); err != nil {
			return err
		}
	}
	return out.Flush()
}

func (r *Report) writeFindings(out io.Writer, all bool) {
	errs, warnings, infos := r.Count(analysis.Error), r.Count(analysis.Warning), r.Count(analysis.Info)
	total := errs + warnings + infos
	if total == 0 || total == 1 && infos == 0 {
		return // The verdict has said it all.
	}
	fmt.Fprintf(out, "\nFindings: %s, %s, %d info\n", counted(errs, "error"), counted(warnings, "warning"), infos)
	shown := r.Findings
	if !all {
		shown = shown[:min(len(shown), shownFindings)]
	}
	advised := map[string]bool{}
	for _, f := range shown {
		fmt.Fprintf(out, "  %s: [%s] %s\n", f.Severity, f.Kind, f.Summary)
		if !advised[f.Advice] && !strings.Contains(r.Verdict, f.Advice) {
			advised[f.Advice] = true
			fmt.Fprintf(out, "    %s\n", f.Advice)
		}
	}
	writeRest(out, total-uint64(len(shown)), all)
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
	fmt.Fprintf(out, "\nCapture: %s, %d RoCE", counted(r.Frames, "frame"), r.RoCEFrames)
	if !r.Start.IsZero() {
		fmt.Fprintf(out, ", over %s from %s", brief(r.End.Sub(r.Start)), r.Start.UTC().Format("2006-01-02 15:04:05 MST"))
	}
	fmt.Fprintf(out, "; lost by the capture itself: %s\n", r.CaptureDropped)
	for _, note := range r.Notes {
		fmt.Fprintf(out, "  %s\n", note)
	}
	for _, c := range r.Counters {
		if n := len(c.Samples); n > 1 && c.Samples[n-1].Value > c.Samples[0].Value {
			fmt.Fprintf(out, "  %s rose by %d\n", plaintext.Line(c.Port+" "+c.Name), c.Samples[n-1].Value-c.Samples[0].Value)
		}
	}
}

// writeConnections lists the troubled ones first, and then the busiest.
func (r *Report) writeConnections(out io.Writer, all bool) {
	if len(r.Connections) == 0 {
		return
	}
	trouble := map[analysis.Severity]int{analysis.Error: 2, analysis.Warning: 1}
	bytes := func(c *analysis.Connection) uint64 { return c.Directions[0].WireBytes + c.Directions[1].WireBytes }
	shown := slices.SortedStableFunc(slices.Values(r.Connections), func(a, b *analysis.Connection) int {
		return cmp.Or(cmp.Compare(trouble[b.Severity], trouble[a.Severity]), cmp.Compare(bytes(b), bytes(a)))
	})
	if !all {
		shown = shown[:min(len(shown), shownConnections)]
	}
	total := uint64(len(r.Connections)) + r.OmittedConnections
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
			writeDirection(out, arrow, &c.Directions[from])
		}
	}
	writeRest(out, total-uint64(len(shown)), all)
}

// phrases is a list that leaves out what did not happen.
type phrases []string

func (p *phrases) count(n uint64, noun string) {
	if n > 0 {
		*p = append(*p, counted(n, noun))
	}
}

func writeDirection(out io.Writer, arrow string, d *analysis.Direction) {
	if d.Frames == 0 {
		fmt.Fprintf(out, "    %s no frames\n", arrow)
		return
	}
	p := phrases{counted(d.Frames, "frame")}
	if d.Bytes > 0 {
		p = append(p, units.Size(int64(d.Bytes))+" at "+bitRate(d.BitsPerSecond))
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
	fmt.Fprintf(out, "    %s %s; %s\n", arrow, strings.Join(p, ", "), marking(d))
	for _, l := range []struct {
		name string
		analysis.Latency
	}{{"ACK latency", d.AckLatency}, {"READ latency", d.ReadLatency}, {"retry interval", d.RetryInterval}} {
		if l.Count > 0 {
			fmt.Fprintf(out, "       %s: median %s, p90 %s, p99 %s, max %s\n", l.name, brief(l.P50), brief(l.P90), brief(l.P99), brief(l.Max))
		}
	}
}

func marking(d *analysis.Direction) string {
	classes := make([]string, len(d.DSCP))
	for i, class := range d.DSCP {
		classes[i] = strconv.Itoa(class)
	}
	text := "DSCP " + cmp.Or(strings.Join(classes, "/"), "none")
	switch {
	case d.ECN.CE > 0:
		return text + ", ECN on, " + counted(d.ECN.CE, "CE mark")
	case d.ECN.ECT0+d.ECN.ECT1 > 0:
		return text + ", ECN on"
	default:
		return text + ", ECN off"
	}
}

func counted(n uint64, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return strconv.FormatUint(n, 10) + " " + noun + "s"
}

// brief keeps three digits.
func brief(d time.Duration) string {
	unit := time.Nanosecond
	for d/unit >= 1000 {
		unit *= 10
	}
	return d.Round(unit).String()
}

func bitRate(bits float64) string {
	prefixes := []string{"", "k", "M", "G", "T"}
	for bits >= 999.5 && len(prefixes) > 1 {
		bits, prefixes = bits/1000, prefixes[1:]
	}
	return fmt.Sprintf("%.3g %sb/s", bits, prefixes[0])
}
