package html

import (
	"fmt"
	"math"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/rocecap/rocecap/internal/text"
)

// none stands in a cell that has no value.
const none = "–"

const (
	maxText = 1000 // bytes of a sentence or comment
	maxCell = 200  // bytes of a table cell
	maxName = 48   // bytes of a name that many rows may repeat
)

type integer interface {
	~int | ~int64 | ~uint8 | ~uint16 | ~uint32 | ~uint64
}

// clip makes invisible characters visible, and cuts s to about limit bytes.
func clip(s string, limit int) string {
	if len(s) > limit {
		end := limit
		for end > limit-utf8.UTFMax && !utf8.RuneStart(s[end]) {
			end--
		}
		s = s[:end] + "…"
	}
	return text.Line(s)
}

// count writes n with its digits in groups of three.
func count[T integer](n T) string {
	s := fmt.Sprintf("%d", n)
	for i := len(s) - 3; i > 0 && s[i-1] != '-'; i -= 3 {
		s = s[:i] + "," + s[i:]
	}
	return s
}

// plural is text.Count with the digits in groups.
func plural[T integer](n T, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return count(n) + " " + noun
}

func size[T integer](n T) string { return text.Size(int64(n)) }

func qpn(n uint32) string { return fmt.Sprintf("%#x", n) }

// unit is a multiple of a base quantity. All ticks of a chart's axis share one.
type unit struct {
	size float64
	name string
}

var (
	timeUnits  = []unit{{1, "ns"}, {1e3, "µs"}, {1e6, "ms"}, {1e9, "s"}}
	rateUnits  = []unit{{1, "b/s"}, {1e3, "kb/s"}, {1e6, "Mb/s"}, {1e9, "Gb/s"}}
	countUnits = []unit{{1, ""}, {1e3, "k"}, {1e6, "M"}, {1e9, "G"}, {1e12, "T"}, {1e15, "P"}}
)

// unitFor picks the largest unit that v has at least one of.
func unitFor(v float64, among []unit) unit {
	best := among[0]
	for _, u := range among {
		if math.Abs(v) >= u.size*0.9995 {
			best = u
		}
	}
	return best
}

func duration[T ~int64 | ~float64](ns T) string {
	return text.Brief(time.Duration(math.Round(float64(ns))))
}

// unlessZero leaves a cell empty for 0, so that what matters stands out.
func unlessZero[T integer](n T) string {
	if n == 0 {
		return ""
	}
	return count(n)
}

// number writes a frame number or PSN as Wireshark's filters take it.
func number[T integer](n T) string { return fmt.Sprintf("%d", n) }

// tally lists the counts that are not 0, as in "3 SEND, 1 READ".
func tally(names []string, counts ...uint64) string {
	var parts []string
	for i, n := range counts {
		if n > 0 {
			parts = append(parts, count(n)+" "+names[i])
		}
	}
	return strings.Join(parts, ", ")
}
