package config

import (
	"cmp"
	"time"

	"github.com/rocecap/rocecap/internal/text"
)

const (
	assumedSpeed = 100e9
	// longestHistory keeps an absurd estimate from overflowing.
	longestHistory = 365 * 24 * time.Hour
)

// History is what one policy's recorder holds of a stream of equal frames.
type History struct {
	Policy string
	Frames int64
	// Payload is the bytes in each frame, and Bits what all of them take on the wire.
	Payload int
	Bits    float64
	// BitsPerSecond is the port's speed, or 0 if that is unknown.
	BitsPerSecond float64
}

// describe promises no more of the past than the memory holds on a busy port.
func (h History) describe(out *text.Page, p *Policy) {
	r, speed := p.Recorder, cmp.Or(h.BitsPerSecond, assumedSpeed)
	at := "the port's " + text.BitRate(speed)
	switch {
	case p.MaxRate > 0 && p.MaxRate < speed:
		speed, at = p.MaxRate, "the max_rate of "+text.BitRate(p.MaxRate)
	case h.BitsPerSecond == 0:
		at = text.BitRate(speed) + " (the port's speed is unknown here)"
	}
	held := time.Duration(min(h.Bits/speed, longestHistory.Seconds()) * float64(time.Second))
	out.Linef("  recorder: %s holds %s, which is %s at %s", text.Size(r.Memory), text.Count(h.Frames, "frame"), text.Elapsed(held), at)
	out.Linef("            assuming one direction, all frames matching, some hundred connections, and %d bytes of payload in each", h.Payload)
	switch after := text.Duration(r.After); {
	case p.OnTrigger:
		out.Linef("  incident: nothing before its trigger, and %s after", after)
	case held >= r.Before:
		out.Linef("  incident: %s before and %s after", text.Duration(r.Before), after)
	default:
		out.Linef("  incident: %s before at that speed, the last frames of each flow, and %s after", text.Elapsed(held), after)
		out.Linef("            the configured %s fits only below %s", text.Duration(r.Before), text.BitRate(h.Bits/r.Before.Seconds()))
	}
}
