package source

import (
	"slices"

	"github.com/rocecap/rocecap/packet"
)

// sniffer is a source for which the NIC copies frames across PCIe.
type sniffer interface {
	StandingBy() bool
	Burst()
	Copies() string
}

func (l *Live) sniffers() (all []sniffer) {
	for _, f := range l.feeds {
		if s, ok := f.source.(sniffer); ok {
			all = append(all, s)
		}
	}
	return all
}

// StandingBy reports whether a sniffer is over its budget, and so captures only in bursts. Any goroutine may call it.
func (l *Live) StandingBy() bool { return slices.ContainsFunc(l.sniffers(), sniffer.StandingBy) }

// Burst tells the sniffers that stand by of trouble, so that they capture for as long as their budget allows.
// Any goroutine may call it, and it never blocks.
func (l *Live) Burst() {
	for _, s := range l.sniffers() {
		s.Burst()
	}
}

// Copies says how much of each frame crosses PCIe: "headers", "whole", or "" without a sniffer.
// With several sniffers it is "whole" if that is true of any.
func (l *Live) Copies() (copies string) {
	for _, s := range l.sniffers() {
		copies = max(copies, s.Copies())
	}
	return copies
}

// longestSnap returns a snap length that keeps all that any of the selections does.
func longestSnap(selections []Selection) packet.Snap {
	longest := packet.SnapHeaders
	for _, s := range selections {
		switch {
		case s.Filter == nil:
		case s.Snap == packet.SnapFull:
			return packet.SnapFull
		default:
			longest = max(longest, s.Snap)
		}
	}
	return longest
}

// copyEnough has a sniffer copy what the selections keep. It must precede their use.
func (f *feed) copyEnough(selections []Selection) {
	if s, ok := f.source.(interface{ SetSnap(packet.Snap) }); ok {
		s.SetSnap(longestSnap(selections))
	}
}
