package rcsim

import (
	"time"

	"github.com/rocecap/rocecap/roce"
)

// Pause is a time for which the switch takes nothing of one priority from a side. It begins at Fault.After.
// The side's capture sees its frames before they wait.
type Pause struct {
	Lasts    time.Duration
	At       Side
	Priority int
	// Frames shows the pause frames to that side's capture. Most NICs keep them to themselves.
	Frames bool
}

// pauseEvery is half of the longest pause at 25 Gb/s.
const pauseEvery = 671 * time.Microsecond

// Priority returns that of the connections' frames.
func (c Config) Priority() int {
	if pcp := int(c.VLAN >> 13); pcp != 0 {
		return pcp
	}
	return int(c.DSCP >> 3)
}

func (n *network) beginPause() {
	if n.Pause.Lasts > 0 && n.Pause.Frames {
		n.renewPause()
	}
}

func (n *network) renewPause() {
	switchMAC, quanta := roce.MAC{0: 2, 3: 1}, uint16(0)
	if left := n.truth.Began + n.Pause.Lasts - n.now; left > 0 {
		quanta = 0xffff
		n.after(min(left, pauseEvery), n.renewPause)
	}
	pause := roce.PauseOf(switchMAC, n.Pause.Priority, quanta)
	n.taps[n.Pause.At].see(&connection{network: n, Config: &n.Config, index: NoConnection}, n.Pause.At.Other(), frame{pause: &pause})
}

// heldUntil returns when a frame that a side sends now can leave. That may be in the past.
func (n *network) heldUntil(from Side) time.Duration {
	if n.Pause.Lasts == 0 || n.truth.Began == 0 || from != n.Pause.At || n.Pause.Priority != n.Priority() {
		return 0
	}
	return n.truth.Began + n.Pause.Lasts
}
