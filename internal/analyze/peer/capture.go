package peer

import (
	"cmp"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/peer/spill"
	"github.com/rocecap/rocecap/internal/capfile"
)

// capture is one end's view. It has its frames in two orders, so that each step can read them one after another.
type capture struct {
	// arrivals and links are in the order of capture, which gives a frame its index.
	arrivals *spill.Array[arrival]
	links    *spill.Array[link]
	// frames and partners are in the order of the flows, which gives a frame its position.
	frames   *spill.Array[frame]
	partners *spill.Array[partner]
	// last is the last frame, and lastMatch the last that has a partner.
	last      moment
	lastMatch match
	// drops lists, in order, the index of each frame just before which the capture records a loss.
	drops *spill.Array[int64]
	// dropsAnywhere is set if it lost frames without recording where.
	dropsAnywhere bool
	// statesLoss is set if it says how many frames it lost. If not, unharmed counts those that it lacks and no host missed.
	statesLoss bool
	unharmed   int
	cut        capfile.CutFrames
	// sentAgain lists, in order, the indexes of the CM messages that a later one repeats.
	sentAgain *spill.Array[int64]
	// closings are in the order of compareClosings.
	closings *spill.Array[closing]
	// ranOn is the time from its last frame to its closing statistics.
	ranOn int64
	// filter is the recorded capture filter, if any.
	filter string
	// kinds has the bit of each kind of frame that the capture holds.
	kinds uint32
	// clockSteps are the places where the clock was put back.
	clockSteps *spill.Array[clockStep]
}

// arrival is what the steps that follow the order of capture need of a frame.
type arrival struct {
	time   int64
	number uint64
	flow   int32
	// sinceLast is how many frames earlier the flow's last one came, or 0.
	sinceLast int32
}

// link ties a frame to its partner, whose time is later by offset.
type link struct {
	partner partner
	offset  int64
}

// closing is the end of a connection that had a flow, just before the frame with an index.
type closing struct {
	flow int32
	at   int64
}

func compareClosings(a, b closing) int {
	return cmp.Or(cmp.Compare(a.flow, b.flow), cmp.Compare(a.at, b.at))
}

// gap is a stretch of time in which frames were not captured.
type gap struct{ from, to int64 }

type clockStep struct {
	at    int64
	total int64 // this step and all before it
}

func newCapture(store *spill.Store) capture {
	return capture{
		arrivals: spill.NewArray[arrival](store, 0), drops: spill.NewArray[int64](store, 0), sentAgain: spill.NewArray[int64](store, 0),
		closings: spill.NewArray[closing](store, 0), clockSteps: spill.NewArray[clockStep](store, 0),
	}
}

// length returns the number of frames, which is also the index of the next.
func (c *capture) length() int64 { return c.arrivals.Len() }

func (c *capture) add(a arrival) {
	n := c.length()
	// Smaller steps back come from frames of several queues, and cancel out.
	if step := c.last.time - a.time; n > 0 && step > int64(time.Millisecond) {
		c.clockSteps.Append(clockStep{n, c.setBackBy(n) + step})
	}
	c.last = moment{n, a.time}
	c.arrivals.Append(a)
}

func (c *capture) setBackBy(i int64) int64 {
	n := c.clockSteps.Search(0, c.clockSteps.Len(), func(step clockStep) bool { return step.at > i })
	if n == 0 {
		return 0
	}
	return c.clockSteps.At(n - 1).total
}

// elapsed returns the time from one frame to another, had the clock never been put back.
func (c *capture) elapsed(from, to moment) int64 {
	return to.time + c.setBackBy(to.index) - from.time - c.setBackBy(from.index)
}

// markDrop records that frames are missing before the next one to be added.
func (c *capture) markDrop() {
	if n := c.drops.Len(); n == 0 || c.drops.At(n-1) != c.length() {
		c.drops.Append(c.length())
	}
}

// placeGaps turns stretches of time into drops, once all frames are in.
func (c *capture) placeGaps(gaps *spill.Array[gap]) {
	if gaps.Len() == 0 || c.length() == 0 {
		return
	}
	gaps.Sort(func(a, b gap) int { return cmp.Compare(a.from, b.from) })
	until := gaps.At(0).to
	for k, g := range gaps.All() {
		until = max(until, g.to)
		gaps.Set(k, gap{g.from, until})
	}
	before := c.arrivals.At(0).time
	for i, now := range c.arrivals.All() {
		begun := gaps.Search(0, gaps.Len(), func(g gap) bool { return g.from > max(before, now.time) })
		if begun > 0 && gaps.At(begun-1).to >= min(before, now.time) {
			c.drops.Append(i)
		}
		before = now.time
	}
	if until >= c.last.time {
		c.drops.Append(c.length())
	}
	c.drops.Sort(cmp.Compare[int64])
}

// droppedBetween reports whether the capture records a loss between two frames.
func (c *capture) droppedBetween(from, to int64) bool { return anyWithin(c.drops, from+1, to) }

// closedBetween reports whether a connection that had the flow ended between two frames.
func (c *capture) closedBetween(flow int32, from, to int64) bool {
	k := c.closings.Search(0, c.closings.Len(), func(end closing) bool { return compareClosings(end, closing{flow, from}) > 0 })
	return k < c.closings.Len() && compareClosings(c.closings.At(k), closing{flow, to}) <= 0
}

// anyWithin reports whether one of the sorted indexes is from first to last.
func anyWithin(indexes *spill.Array[int64], first, last int64) bool {
	k := indexes.Search(0, indexes.Len(), func(i int64) bool { return i >= first })
	return k < indexes.Len() && indexes.At(k) <= last
}
