package afpacket

import (
	"time"

	"github.com/rocecap/rocecap/packet"
)

// maxBacklog is how long before reaching the ring a frame may have been stamped.
const maxBacklog = int64(time.Second)

func now() int64 { return time.Now().UnixNano() }

// clock makes the frames' times right and puts them in order. The kernel passes
// on whatever stamp a frame already has, and Soft-RoCE's is the uptime.
type clock struct {
	last int64
}

// correct mends the times of one block's frames, given when that block and the
// next were opened. A frame with an impossible time gets a neighbour's, or else
// the time when the block was closed. Neither is further off than the few
// milliseconds for which the kernel keeps a block that has a frame in it.
func (c *clock) correct(frames []packet.Frame, opened, nextOpened, now int64) {
	if c.last > now { // the wall clock was set back
		c.last = 0
	}
	plausible := func(t int64) bool { return t >= min(opened, now)-maxBacklog && t <= now }
	stamp := now
	if nextOpened > opened { // or else it is from the ring's last round
		stamp = min(nextOpened, now)
	}
	for i := range frames {
		if plausible(frames[i].Time) {
			stamp = frames[i].Time
			break
		}
	}
	for i := range frames {
		if plausible(frames[i].Time) {
			stamp = frames[i].Time
		}
		c.last = max(c.last, stamp)
		frames[i].Time = c.last
	}
}
