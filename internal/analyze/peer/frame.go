package peer

import (
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// none stands in for the index of a frame or flow that does not exist.
const none = -1

// header is what is kept of a RoCE frame's contents.
type header struct {
	psn        uint32
	extensions uint32 // a digest of the extension headers
	ipID       uint16
	length     uint16 // of the payload on the wire
	opcode     roce.Opcode
	// syndrome is SyndromeACK where the frame has no AETH.
	syndrome  roce.Syndrome
	direction packet.Direction
	ttl       uint8
}

// moment is where a frame is in its capture.
type moment struct{ index, time int64 }

// frame is a RoCE frame of one capture.
type frame struct {
	moment
	header
}

// partner names the same frame in the other capture. Its zero value means that there is none.
type partner int64

func partnerAt(index int64) partner { return partner(index + 1) }

func (p partner) matched() bool { return p != 0 }

func (p partner) index() int64 { return int64(p) - 1 }

func (h *header) isAnswer() bool { return flow.RoleOf(h.opcode) == flow.Answer }

// isRequest reports whether the frame is a request that gets an answer.
func (h *header) isRequest() bool { return flow.Reliable(h.opcode) && !h.isAnswer() }

// kind returns a bit for the class by which a filter could select the frame.
func (h *header) kind() uint32 {
	if h.opcode.HasDETH() {
		return 1 << 31
	}
	return 1 << h.opcode.Family()
}
