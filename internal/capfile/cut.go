package capfile

import (
	"fmt"
	"strconv"

	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/roce"
)

// CutFrames counts the frames that were cut before the end of the BTH, so that they cannot be decoded.
type CutFrames struct {
	// RoCE frames show that they are RoCE. Unknown ones were cut too early even for that.
	RoCE, Unknown uint64
	// roceEnd and unknownEnd are where the BTH ends at most, in each kind.
	roceEnd, unknownEnd int
}

// Add takes a record that could not be parsed.
func (c *CutFrames) Add(r *Record) {
	switch cut, found := roce.FindCut(r.Link, r.Data, int(r.Length)); {
	case found && cut.Certain:
		c.Merge(CutFrames{RoCE: 1, roceEnd: cut.BTHEnd})
	case found:
		c.Merge(CutFrames{Unknown: 1, unknownEnd: cut.BTHEnd})
	}
}

// Merge adds other frames.
func (c *CutFrames) Merge(other CutFrames) {
	*c = CutFrames{c.RoCE + other.RoCE, c.Unknown + other.Unknown, max(c.roceEnd, other.roceEnd), max(c.unknownEnd, other.unknownEnd)}
}

// AddCut records frames that the file leaves out, as a comment on the first interface's statistics.
func (w *Writer) AddCut(c CutFrames) {
	if c.Count() > 0 {
		w.addClosing(annotation{kindCut, []attribute{{"roce", strconv.FormatUint(c.RoCE, 10)}, {"unknown", strconv.FormatUint(c.Unknown, 10)},
			{"roce_end", strconv.Itoa(c.roceEnd)}, {"unknown_end", strconv.Itoa(c.unknownEnd)}}})
	}
}

func (a annotation) cutFrames() CutFrames {
	return CutFrames{a.Count("roce").N, a.Count("unknown").N, int(uint16(a.Count("roce_end").N)), int(uint16(a.Count("unknown_end").N))}
}

// Count returns how many there are of both kinds.
func (c CutFrames) Count() uint64 { return c.RoCE + c.Unknown }

// Problem says what the snap length did, as in "the snap length cut 3 RoCE frames ...".
func (c CutFrames) Problem() string {
	unknown := text.Count(c.Unknown, "frame") + " too short to tell RoCE from other traffic"
	if c.RoCE == 0 {
		return "the snap length cut " + unknown
	}
	words := fmt.Sprintf("the snap length cut %s before the end of the BTH, which takes %d bytes", text.Count(c.RoCE, "RoCE frame"), c.roceEnd)
	if c.Unknown > 0 {
		words += ", and " + unknown
	}
	return words
}

// Snap returns the snap length that keeps every header, and CM messages whole.
func (c CutFrames) Snap() int {
	const dethMADAndICRC = 8 + 256 + 4
	return max(c.roceEnd, c.unknownEnd) + dethMADAndICRC
}

// String gives the problem and its remedy.
func (c CutFrames) String() string {
	return fmt.Sprintf("%s: capture with a snap length of at least %d", c.Problem(), c.Snap())
}
