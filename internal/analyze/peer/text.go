package peer

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/text"
)

// describe puts the result into words.
func (c *Comparison) describe() { c.Verdict, c.Notes = c.verdict(), c.notes() }

func (c *Comparison) notes() (notes []string) {
	for e, side := range sides {
		if c.dropsAnywhere[e] {
			notes = append(notes, fmt.Sprintf("The %s capture lost frames without saying where, "+
				"so a frame that it lacks counts as lost only if a NAK asked for it.", side))
		} else if n := c.unharmed[e]; n > 0 {
			notes = append(notes, fmt.Sprintf("The %s capture does not say whether it lost frames, and lacks %s whose loss no retry shows. "+
				"The pcapng files of rocecap capture state their loss.", side, text.Count(n, "frame")))
		}
		if c.cut[e].Count() > 0 && c.Relation != Unrelated {
			notes = append(notes, fmt.Sprintf("In the %s capture, %s.", side, c.cut[e]))
		}
	}
	if n := c.afterEnd[local] + c.afterEnd[remote]; n > 0 {
		notes = append(notes, fmt.Sprintf("The receiver's capture ends before %s that it never answered. "+
			"That is loss on the way there, provided that the capture was still running.", text.Count(n, "frame")))
	}
	total := 0
	for _, d := range c.Directions {
		total += d.Lost
	}
	if total > len(c.Lost) {
		notes = append(notes, fmt.Sprintf("Only the first %d of %d lost frames are listed.", len(c.Lost), total))
	}
	return append(notes, c.warnings...)
}

func (c *Comparison) verdict() string {
	if c.Relation == SamePlace {
		return "The two captures are the same, or were taken at the same place: compare with one from the other end."
	}
	if c.Relation == Unrelated {
		for e, side := range sides {
			if c.cut[e].Count() > 0 {
				return fmt.Sprintf("Nothing could be compared. In the %s capture, %s.", side, c.cut[e])
			}
		}
		for e, side := range sides {
			if c.empty[e] {
				return fmt.Sprintf("The %s capture has no RoCE frames: either none reached that host, or it was not capturing them.", side)
			}
		}
		return "The two captures have no frame in common: they are of different traffic or different times, or nothing got through."
	}
	var lossy []string
	doubtful, others, skipped := 0, 0, 0
	for _, d := range c.Directions {
		doubtful += d.Uncertain
		skipped += d.NotCompared
		if d.Lost > 0 && len(lossy) < 2 {
			lossy = append(lossy, fmt.Sprintf("%d of %s from %s to %s", d.Lost,
				text.Count(d.Matched+d.Lost+d.CaptureMissed+d.Uncertain, "frame"), d.Src, d.Dst))
		} else {
			others += d.Lost
		}
	}
	switch {
	case len(lossy) == 0 && doubtful > 0:
		return fmt.Sprintf("No loss is proven: one capture lacks %s that either it or the network may have lost.", text.Count(doubtful, "frame"))
	case len(lossy) == 0 && skipped > 0:
		return fmt.Sprintf("No frame was lost where the captures overlap (%s in both, %d not compared).", text.Count(c.Matched, "frame"), skipped)
	case len(lossy) == 0 && c.cut[local].Count()+c.cut[remote].Count() > 0:
		return fmt.Sprintf("No frame was lost among those that could be decoded (%s in both captures).", text.Count(c.Matched, "frame"))
	case len(lossy) == 0:
		return fmt.Sprintf("No frame was lost in either direction (%s in both captures).", text.Count(c.Matched, "frame"))
	}
	words := "The network lost " + strings.Join(lossy, " and ")
	if len(lossy) == 1 {
		words += c.detail()
	}
	if others > 0 {
		words += fmt.Sprintf(", and %d in other directions", others)
	}
	if doubtful > 0 {
		words += fmt.Sprintf("; %d more may be its loss or a capture's", doubtful)
	}
	return words + "."
}

// detail names the PSNs of the only direction with loss, and clears the way back if it can.
func (c *Comparison) detail() string {
	const named = 5
	var psns []string
	for _, l := range c.Lost {
		if psn := fmt.Sprint(l.PSN); !slices.Contains(psns, psn) {
			if len(psns) == named {
				psns = append(psns, "...")
				break
			}
			psns = append(psns, psn)
		}
	}
	words := " (PSNs " + strings.Join(psns, ", ") + ")"
	if len(psns) == 1 {
		words = " (PSN " + psns[0] + ")"
	}
	worst := c.Directions[0]
	if slices.ContainsFunc(c.Directions, func(d Direction) bool {
		return d.Src == worst.Dst && d.Dst == worst.Src && d.Matched > 0 && d.Uncertain == 0
	}) {
		words += ", and none on the way back"
	}
	return words
}

// WriteText writes the verdict and its grounds for a terminal.
func (c *Comparison) WriteText(w io.Writer) error {
	const shown = 20
	var b strings.Builder
	fmt.Fprintf(&b, "Both ends: %s\n", c.Verdict)
	for _, d := range c.Directions[:min(shown, len(c.Directions))] {
		fmt.Fprintf(&b, "  %s -> %s: %d in both, %d lost", d.Src, d.Dst, d.Matched, d.Lost)
		for _, part := range []struct {
			n    int
			what string
		}{{d.CaptureMissed, "missed by a capture"}, {d.Uncertain, "uncertain"}, {d.NotCompared, "not compared"}} {
			if part.n > 0 {
				fmt.Fprintf(&b, ", %d %s", part.n, part.what)
			}
		}
		if d.Upstream != "" {
			fmt.Fprintf(&b, " (sender's side: %s capture)", d.Upstream)
		}
		b.WriteByte('\n')
	}
	for _, l := range c.Lost[:min(shown, len(c.Lost))] {
		fmt.Fprintf(&b, "  lost: %s -> %s QP %#x PSN %d %s (%s frame %d)\n", l.Src, l.Dst, l.QPN, l.PSN, l.Op, l.Side, l.Frame)
	}
	if len(c.Lost) > shown || len(c.Directions) > shown {
		b.WriteString("  --json lists more.\n")
	}
	if c.Relation == TwoEnds {
		fmt.Fprintf(&b, "  %s\n", c.Clocks())
	}
	for _, note := range c.Notes {
		fmt.Fprintf(&b, "  note: %s\n", text.Line(note))
	}
	_, err := io.WriteString(w, b.String())
	return err
}

// Clocks says in a sentence how the two clocks stand.
func (c *Comparison) Clocks() string {
	way := "ahead of"
	if c.ClockOffset < 0 {
		way = "behind"
	}
	words := fmt.Sprintf("The remote clock is about %s %s the local one", span(c.ClockOffset), way)
	if c.RoundTrip == 0 {
		words += ", counting the time under way"
	}
	if c.ClockChange.Abs() > max(time.Millisecond, 2*c.RoundTrip) {
		words += fmt.Sprintf(", and moves by %s during the capture", span(c.ClockChange))
	}
	return words + "."
}

func span(d time.Duration) string {
	if days := d.Abs().Hours() / 24; days >= 2 {
		return fmt.Sprintf("%.1f days", days)
	}
	return d.Abs().Round(time.Microsecond).String()
}
