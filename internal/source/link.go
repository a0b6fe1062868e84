package source

import "time"

// LinkState is whether a port can carry traffic.
type LinkState uint8

// The states.
const (
	LinkUnknown LinkState = iota
	LinkUp
	LinkDown
	LinkRemoved
)

// LinkEvent tells that a netdev has come, gone or changed.
type LinkEvent struct {
	Time  time.Time
	Name  string
	Index int
	State LinkState
	// Fell is set if the netdev has gone or gone down. Several events tell of one outage, and a new netdev begins down.
	// Any of those may be read after a poll has already found the link up.
	Fell bool
}

// Concerns reports whether the event is about the target's netdev, or one that may take its place.
func (l *Locator) Concerns(e LinkEvent) bool {
	return e.Index == l.index || e.Name == l.name || e.Name == l.Target.Netdev
}

// IsNetdev reports whether the event is about the netdev whose link is the target's. That of an IPoIB netdev is not.
func (l *Locator) IsNetdev(e LinkEvent) bool {
	return l.Err == nil && e.Index == l.index && !l.Target.Port.InfiniBand
}

// Link returns the present state of the target's link: that of its RDMA port or its netdev, whichever is worse.
func (l *Locator) Link() LinkState {
	if l.Err != nil {
		return LinkUnknown
	}
	state := LinkUnknown
	if !l.Target.Port.InfiniBand {
		state = netdevLink(l.index)
	}
	return l.worse(state)
}

// StaysUp is a cheaper Link, for a caller that last found the link up and hears of the netdev's changes.
func (l *Locator) StaysUp() bool { return l.Err == nil && l.worse(LinkUp) == LinkUp }

// worse returns the netdev's state or the RDMA port's.
func (l *Locator) worse(state LinkState) LinkState {
	if l.Target.Device == nil {
		return state
	}
	if up, err := l.Target.Port.IsUp(); err != nil {
		return state
	} else if !up {
		return LinkDown
	}
	return max(state, LinkUp)
}
