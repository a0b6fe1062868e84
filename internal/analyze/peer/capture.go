package peer

import (
	"cmp"
	"slices"
	"sort"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// none stands in for the index of a frame or flow that does not exist.
const none = -1

// frame is what is kept of a RoCE frame: only what the network leaves alone.
type frame struct {
	time    int64
	number  uint64
	flow    int32
	partner int32 // the same frame in the other capture, or none
	psn     uint32
	headers uint32 // a digest of the extension headers
	ipID    uint16
	length  uint16 // of the payload on the wire
	opcode  roce.Opcode
	// syndrome is SyndromeACK where the frame has no AETH.
	syndrome  roce.Syndrome
	direction packet.Direction
	ttl       uint8
}

func (f *frame) matched() bool { return f.partner != none }

func (f *frame) isAnswer() bool { return flow.RoleOf(f.opcode) == flow.Answer }

// isRequest reports whether the frame is a request that gets an answer.
func (f *frame) isRequest() bool { return flow.Reliable(f.opcode) && !f.isAnswer() }

// capture is one end's view.
type capture struct {
	frames []frame
	// drops lists, in order, each i for which the capture records a loss
	// between frames[i-1] and frames[i].
	drops []int32
	// dropsAnywhere is set if it lost frames without recording where.
	dropsAnywhere bool
	// statesLoss is set if it says how many frames it lost. If not, unharmed counts those that it lacks and no host missed.
	statesLoss bool
	unharmed   int
	cut        capfile.CutFrames
	// sentAgain has the CM messages that a later one repeats.
	sentAgain map[int32]bool
	// ranOn is the time from its last frame to its closing statistics.
	ranOn int64
	// filter is the recorded capture filter, if any.
	filter string
	// kinds has the bit of each kind of frame that the capture holds.
	kinds uint32
	// clockSteps are the places where the clock was put back.
	clockSteps []clockStep
}

type clockStep struct {
	at    int32
	total int64 // this step and all before it
}

// kind returns a bit for the class by which a filter could select the frame.
func (f *frame) kind() uint32 {
	if f.opcode.HasDETH() {
		return 1 << 31
	}
	return 1 << f.opcode.Family()
}

func (c *capture) add(f frame) {
	if n := len(c.frames); n > 0 {
		// Smaller steps back come from frames of several queues, and cancel out.
		if step := c.frames[n-1].time - f.time; step > int64(time.Millisecond) {
			c.clockSteps = append(c.clockSteps, clockStep{int32(n), c.setBackBy(int32(n)) + step})
		}
	}
	c.kinds |= f.kind()
	c.frames = append(c.frames, f)
}

func (c *capture) setBackBy(i int32) int64 {
	n := sort.Search(len(c.clockSteps), func(k int) bool { return c.clockSteps[k].at > i })
	if n == 0 {
		return 0
	}
	return c.clockSteps[n-1].total
}

// elapsed returns the time from one frame to another, had the clock never been put back.
func (c *capture) elapsed(from, to int32) int64 {
	return c.frames[to].time + c.setBackBy(to) - c.frames[from].time - c.setBackBy(from)
}

// markDrop records that frames are missing before the next one to be added.
func (c *capture) markDrop() {
	if at := int32(len(c.frames)); len(c.drops) == 0 || c.drops[len(c.drops)-1] != at {
		c.drops = append(c.drops, at)
	}
}

// placeGaps turns stretches of time into drops, once all frames are in.
func (c *capture) placeGaps(gaps []packet.Gap) {
	if len(gaps) == 0 || len(c.frames) == 0 {
		return
	}
	slices.SortFunc(gaps, func(a, b packet.Gap) int { return cmp.Compare(a.From, b.From) })
	for i := 1; i < len(gaps); i++ {
		gaps[i].To = max(gaps[i].To, gaps[i-1].To)
	}
	for i := range c.frames {
		before, now := c.frames[max(i-1, 0)].time, c.frames[i].time
		begun := sort.Search(len(gaps), func(k int) bool { return gaps[k].From > max(before, now) })
		if begun > 0 && gaps[begun-1].To >= min(before, now) {
			c.drops = append(c.drops, int32(i))
		}
	}
	if gaps[len(gaps)-1].To >= c.frames[len(c.frames)-1].time {
		c.drops = append(c.drops, int32(len(c.frames)))
	}
	slices.Sort(c.drops)
}

// droppedBetween reports whether the capture records a loss between two frames.
func (c *capture) droppedBetween(from, to int32) bool { return anyBetween(c.drops, from, to) }

// anyBetween reports whether one of the sorted places, each just before a frame, is between two frames.
func anyBetween(places []int32, from, to int32) bool {
	k, _ := slices.BinarySearch(places, from+1)
	return k < len(places) && places[k] <= to
}
