package peer

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/plaintext"
)

const proviso = "That is loss on the way there, provided that the capture was still running."

// RemoteRanOn takes the word of somebody who knows that the remote capture outlasted the local one.
func (c *Comparison) RemoteRanOn() {
	for i := range c.Lost {
		c.Lost[i].AfterEnd = c.Lost[i].AfterEnd && c.Lost[i].Side == Remote
	}
	if !slices.ContainsFunc(c.Lost, func(l Lost) bool { return l.AfterEnd }) {
		c.Notes = slices.DeleteFunc(c.Notes, func(note string) bool { return strings.HasSuffix(note, proviso) })
	}
}

// account counts the fates by direction, and lists the lost frames.
func (s *study) account(c *Comparison, fates [2][]fate) {
	total, afterEnd := 0, 0
	for e := range s.ends {
		for i, fate := range fates[e] {
			f := &s.ends[e].frames[i]
			if f.matched() {
				continue
			}
			fl := &s.flows[f.flow]
			switch r := fl.route; fate {
			case notCompared:
				r.NotCompared++
			case captureMissed:
				r.CaptureMissed++
			case uncertain, suspect:
				r.Uncertain++
			case lost, lostAfterEnd:
				r.Lost++
				if fate == lostAfterEnd {
					afterEnd++
				}
				if total++; total <= MaxLost {
					c.Lost = append(c.Lost, Lost{r.Src, r.Dst, fl.qpn, f.psn, uint8(f.opcode), f.opcode.String(), f.number, s.ends[e].side, fate == lostAfterEnd, f.isResponse()})
				}
			}
		}
		if s.ends[e].dropsAnywhere {
			c.Notes = append(c.Notes, fmt.Sprintf("The %s capture lost frames without saying where, "+
				"so a frame that it lacks counts as lost only if a NAK asked for it.", s.ends[e].side))
		}
	}
	for _, r := range s.routes {
		if r.shared() && r.latest != [2]int32{none, none} {
			c.Directions = append(c.Directions, r.Direction)
		}
	}
	slices.SortStableFunc(c.Directions, func(a, b Direction) int { return cmp.Compare(b.Lost, a.Lost) })
	if afterEnd > 0 {
		c.Notes = append(c.Notes, fmt.Sprintf("The receiver's capture ends before %s that it never answered. %s", frames(afterEnd), proviso))
	}
	if total > MaxLost {
		c.Notes = append(c.Notes, fmt.Sprintf("Only the first %d of %d lost frames are listed.", MaxLost, total))
	}
}

func (s *study) verdict(c *Comparison) string {
	if c.Relation == SamePlace {
		return "The two captures are the same, or were taken at the same place: compare with one from the other end."
	}
	if c.Relation == Unrelated {
		for e := range s.ends {
			if len(s.ends[e].frames) == 0 {
				return fmt.Sprintf("The %s capture has no RoCE frames: either none reached that host, or it was not capturing them.", s.ends[e].side)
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
				frames(d.Matched+d.Lost+d.CaptureMissed+d.Uncertain), d.Src, d.Dst))
		} else {
			others += d.Lost
		}
	}
	switch {
	case len(lossy) == 0 && doubtful > 0:
		return fmt.Sprintf("No loss is proven: one capture lacks %s that either it or the network may have lost.", frames(doubtful))
	case len(lossy) == 0 && skipped > 0:
		return fmt.Sprintf("No frame was lost where the captures overlap (%s in both, %d not compared).", frames(c.Matched), skipped)
	case len(lossy) == 0:
		return fmt.Sprintf("No frame was lost in either direction (%s in both captures).", frames(c.Matched))
	}
	text := "The network lost " + strings.Join(lossy, " and ")
	if len(lossy) == 1 {
		text += c.detail()
	}
	if others > 0 {
		text += fmt.Sprintf(", and %d in other directions", others)
	}
	if doubtful > 0 {
		text += fmt.Sprintf("; %d more may be its loss or a capture's", doubtful)
	}
	return text + "."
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
	text := " (PSNs " + strings.Join(psns, ", ") + ")"
	if len(psns) == 1 {
		text = " (PSN " + psns[0] + ")"
	}
	worst := c.Directions[0]
	if slices.ContainsFunc(c.Directions, func(d Direction) bool {
		return d.Src == worst.Dst && d.Dst == worst.Src && d.Matched > 0 && d.Uncertain == 0
	}) {
		text += ", and none on the way back"
	}
	return text
}

func frames(n int) string {
	if n == 1 {
		return "1 frame"
	}
	return fmt.Sprintf("%d frames", n)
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
		fmt.Fprintf(&b, "  note: %s\n", plaintext.Line(note))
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
	text := fmt.Sprintf("The remote clock is about %s %s the local one", span(c.ClockOffset), way)
	if c.RoundTrip == 0 {
		text += ", counting the time under way"
	}
	if c.ClockChange.Abs() > max(time.Millisecond, 2*c.RoundTrip) {
		text += fmt.Sprintf(", and moves by %s during the capture", span(c.ClockChange))
	}
	return text + "."
}

func span(d time.Duration) string {
	if days := d.Abs().Hours() / 24; days >= 2 {
		return fmt.Sprintf("%.1f days", days)
	}
	return d.Abs().Round(time.Microsecond).String()
}
