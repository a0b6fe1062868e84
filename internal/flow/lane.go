package flow

import (
	"fmt"

	"github.com/rocecap/rocecap/roce"
)

// Lane is how InfiniBand classes a flow's frames, in place of DSCP and ECN. It is that of the first frame.
type Lane struct {
	SL   uint8  `json:"sl"`
	VL   uint8  `json:"vl"`
	PKey uint16 `json:"pkey"`
}

// laneOf returns the zero Lane for RoCE.
func laneOf(p *roce.Packet) Lane {
	if lrh, ok := p.LRH(); ok {
		return Lane{lrh.SL, lrh.VL, p.PKey}
	}
	return Lane{}
}

// String returns "SL 0, VL 0, P_Key 0xffff".
func (l Lane) String() string { return fmt.Sprintf("SL %d, VL %d, P_Key %#04x", l.SL, l.VL, l.PKey) }
