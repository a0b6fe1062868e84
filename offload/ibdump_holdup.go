package offload

import (
	"time"

	"github.com/rocecap/rocecap/packet"
)

const (
	ibdumpHadToWait = "ibdump had to wait for rocecap, and its queue may have been full"
	// catchUpTime is ample for ibdump to write out a full queue.
	catchUpTime = int64(time.Second)
)

// holdUp tells whether a full pipe may have cost frames. While ibdump waits, they gather in its queue. So some can have
// been lost only if a whole queue of them follows.
type holdUp struct {
	slots uint64
	// The pipe was full from since, when so many frames had come, and last at latest. since is 0 if all is well.
	since, latest int64
	frames        uint64
}

// read takes a read from the pipe, with the time of the one before and the frames until then.
func (h *holdUp) read(before, now int64, frames uint64, full bool) (gap packet.Gap, lost bool) {
	if lost = h.since != 0 && frames-h.frames >= h.slots; lost {
		gap = packet.Gap{From: h.since, To: before, Reason: ibdumpHadToWait}
	}
	if lost || !full && now-h.latest > catchUpTime {
		h.since = 0
	}
	if full && h.since == 0 {
		h.since, h.frames = before, frames
	}
	if full {
		h.latest = now
	}
	return gap, lost
}

// atEnd is for an ibdump that ended before it had caught up, since it then discards its queue.
func (h *holdUp) atEnd(now int64, frames uint64) (gap packet.Gap, lost bool) {
	lost = h.since != 0 && (now-h.latest <= catchUpTime || frames-h.frames >= h.slots)
	return packet.Gap{From: h.since, To: now, Reason: ibdumpHadToWait}, lost
}
