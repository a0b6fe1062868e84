package offload

import (
	"fmt"
	"time"

	"github.com/rocecap/rocecap/internal/host/counters"
	"github.com/rocecap/rocecap/internal/source/verbs"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

const (
	// leastHead holds a whole CM message behind two VLAN tags and the longest IP header, and so any frame's headers.
	leastHead = 384
	// longestHead is where cutting frames stops saving enough to be worth it.
	longestHead = 2048
	// wrapperRoom holds three tunnels' headers. A snap length counts from the inner frame.
	wrapperRoom = 320
	// longestTrailer is what may follow a payload: the pad, the ICRC, and a VCRC, an FCS or a switch's timestamp.
	longestTrailer = 32
	// A sender can forge a length and any queue can fail, so it takes this many to blame the device.
	strikesToBlame = 3

	// A frame's completion, and each entry of its scatter list, cross PCIe too.
	completionSize, scatterEntrySize = 64, 16
)

// scatter decides how much of each frame the device is to copy. The rest goes to a null memory region.
type scatter struct {
	snap packet.Snap
	// wrapped is set once RoCE in a tunnel has needed more room.
	wrapped bool
	// refusal, unless empty, is why frames stay whole.
	refusal string
	// proven is set once a frame that was cut has come with its true length.
	proven                 bool
	wrongLengths, failures int
}

// head returns how many bytes to copy, or 0 for all.
func (c *scatter) head() int {
	head := max(leastHead, int(c.snap))
	if c.wrapped {
		head += wrapperRoom
	}
	if c.snap == packet.SnapFull || head > longestHead || c.refusal != "" {
		return 0
	}
	return head
}

// queueFailed takes the end of a queue that cut its frames, on a device that is still there.
func (c *scatter) queueFailed(lived time.Duration) {
	if lived > time.Minute {
		c.failures = 0
	}
	if c.failures++; !c.proven || c.failures >= strikesToBlame {
		c.refusal = "the queue failed while the device was to discard the rest"
	}
}

func pcieOverhead(head int) int {
	if head > 0 {
		return completionSize + 2*scatterEntrySize
	}
	return completionSize + scatterEntrySize
}

// mostCopied returns the most bytes a second that cross PCIe for the traffic, or -1 if that is unknown.
func mostCopied(traffic counters.Rate, head int) float64 {
	if !traffic.Known {
		return -1
	}
	bytes := (traffic.In + traffic.Out) / 8
	// The count of frames lacks those of a port that has no such counter.
	frames := max(traffic.Frames, bytes/verbs.LongestFrame)
	if head > 0 {
		bytes = min(bytes, frames*float64(head))
	}
	return bytes + frames*float64(pcieOverhead(head))
}

// copyNote is empty if whole frames are what was asked for.
func (s *sniffer) copyNote() string {
	switch {
	case s.queue.head > 0:
		return fmt.Sprintf("headers only across PCIe: the first %d bytes of each frame", s.queue.head)
	case s.scatter.refusal != "" && s.scatter.snap != packet.SnapFull:
		return "whole frames across PCIe, not headers only: " + s.scatter.refusal
	}
	return ""
}

// Copies returns "headers" or "whole", for how much of each frame crosses PCIe.
func (s *sniffer) Copies() string {
	if s.headersOnly.Load() {
		return "headers"
	}
	return "whole"
}

// SetSnap replaces the Snap of the options. If that takes other buffers, their exchange is a gap.
func (s *sniffer) SetSnap(snap packet.Snap) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.scatter.snap = snap
	s.fitQueue("snap is now " + snap.String())
}

// fitQueue replaces a queue that copies too little, or that copies whole frames for no reason.
func (s *sniffer) fitQueue(why string) {
	q, head := s.queue, s.scatter.head()
	if q == nil {
		return
	}
	short := q.head > 0 && (head == 0 || head > q.head)
	q.outgrown = q.outgrown || short && !s.stopped
	if !s.stopped && (short || q.head == 0 && head > 0) {
		s.fail(snapChanged, why)
	}
}

func (s *sniffer) distrustScatter(why string) {
	s.scatter.refusal = "the device mishandles discarding the rest (" + why + ")"
	s.fail(scatterFailed, why)
}

// checkCut looks at a frame that may have been cut, given with its headroom and the length that the device reports.
// It returns the true length.
func (s *sniffer) checkCut(buffer []byte, length int) int {
	c, head := &s.scatter, s.queue.head
	// Only a short frame can be a CM message, and only a long snap length can reach past the head.
	mayLack := !c.wrapped && length > head && (length <= leastHead+wrapperRoom || int(c.snap)+wrapperRoom > head)
	// A device that counts only what it wrote reports exactly the head.
	if c.proven && !mayLack && length != head {
		return length
	}
	link, frame, before := packet.LinkEthernet, buffer[verbs.Headroom:], 0
	if s.options.Port.InfiniBand {
		link, frame, before = packet.LinkERF, buffer, verbs.Headroom
		putERFHeader(buffer, verbs.Headroom+length, 0)
	}
	var p roce.Packet
	if !p.ParseWrapped(link, frame) {
		return length
	}
	if wrapper, ok := p.Wrapper(); ok {
		if mayLack && (p.IsCM() || max(wrapper.Offset+int(c.snap), p.HeaderEnd()) > head) {
			c.wrapped = true
			s.fitQueue("RoCE came in a tunnel")
		}
		return length // A mirror may have cut the inner frame, so its headers prove nothing.
	}
	const icrc, padTo = 4, 4
	declared := p.HeaderEnd() + (p.PayloadLen()+padTo-1)/padTo*padTo + icrc - before
	switch {
	case declared <= head:
	case length > head && length > declared-padTo && length <= declared+longestTrailer:
		c.proven, c.wrongLengths = true, 0
	default:
		if c.wrongLengths++; c.wrongLengths == strikesToBlame {
			s.distrustScatter(fmt.Sprintf("it gives a frame of %d bytes a length of %d", declared, length))
		}
		if length >= head { // A shorter one really did end early.
			return declared
		}
	}
	return length
}
