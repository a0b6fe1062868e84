package source

import (
	"math"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// allNew is the mask of changed flags in the first event about a netdev.
const allNew = math.MaxUint32

// WatchLinks reports the changes of all netdevs until done is closed. The channel is nil if the kernel refuses, and is
// closed if events were lost.
func WatchLinks(done <-chan struct{}) <-chan LinkEvent {
	updates, events, ended := make(chan netlink.LinkUpdate), make(chan LinkEvent, 256), make(chan struct{})
	if netlink.LinkSubscribe(updates, ended) != nil {
		close(ended)
		return nil
	}
	go func() {
		forwardLinks(updates, events, done)
		close(ended)
		close(events)
		for range updates { //nolint:revive // The subscription ends only once its last update is taken.
		}
	}()
	return events
}

func forwardLinks(updates <-chan netlink.LinkUpdate, events chan<- LinkEvent, done <-chan struct{}) {
	down := map[int]bool{}
	for {
		select {
		case <-done:
			return
		case u, open := <-updates:
			if !open {
				return
			}
			if u.Family != unix.AF_UNSPEC {
				continue // A bridge tells of its ports in the same way.
			}
			e := LinkEvent{Time: time.Now(), Name: u.Attrs().Name, Index: u.Attrs().Index, State: linkStateOf(u.Attrs())}
			if u.Header.Type == unix.RTM_DELLINK {
				e.State = LinkRemoved
			}
			e.Fell = e.State == LinkRemoved || e.State == LinkDown && !down[e.Index] && u.Change != allNew
			if delete(down, e.Index); e.State == LinkDown {
				down[e.Index] = true
			}
			select {
			case events <- e:
			default:
				return
			}
		}
	}
}

func netdevLink(index int) LinkState {
	link, err := netlink.LinkByIndex(index)
	if err != nil {
		return LinkUnknown
	}
	return linkStateOf(link.Attrs())
}

func linkStateOf(attrs *netlink.LinkAttrs) LinkState {
	if attrs.RawFlags&unix.IFF_LOWER_UP != 0 {
		return LinkUp
	}
	return LinkDown
}
