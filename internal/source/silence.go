package source

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/rdma"
)

const silenceInterval = time.Second

// silenceWatch notices a port whose RDMA counters rise while its source sees no RoCE.
type silenceWatch struct {
	port rdma.Port
	// interfaces are those that capture the port.
	interfaces []int
	hardware   bool

	frames  uint64
	traffic packet.Count
	rose    bool
	warned  bool
}

// check returns a warning, at most once, or "". It warns only at the check after
// a rise, by when the frames behind that rise would have been seen.
func (w *silenceWatch) check(stats []packet.Stats, interfaces []packet.Interface, traffic func() packet.Count) string {
	var frames uint64
	for _, i := range w.interfaces {
		frames += stats[i].RoCE
	}
	if w.warned || frames != w.frames {
		// Reading counters is a firmware command on some NICs, so a busy port is left alone.
		w.frames, w.traffic, w.rose = frames, packet.Count{}, false
		return ""
	}
	if w.rose {
		w.warned = true
		return w.warning(Kind(interfaces[w.interfaces[0]].Source))
	}
	now := traffic()
	w.rose = now.Known && w.traffic.Known && now.N > w.traffic.N
	w.traffic = now
	return ""
}

func (w *silenceWatch) warning(kind Kind) string {
	cause := "traffic between two QPs of one device never reaches the wire; otherwise run 'rocecap doctor'"
	if w.hardware && !kind.IsSniffer() {
		cause = "a hardware NIC's own RDMA bypasses its netdev; use --source auto"
	}
	return fmt.Sprintf("%v: its RDMA counters are rising, but source %s sees no RoCE: %s", w.port, kind, cause)
}

func (l *Live) watchSilence(ctx context.Context, watches []*silenceWatch) {
	for len(watches) > 0 || slices.ContainsFunc(l.feeds, func(f *feed) bool { return len(f.mirrors) > 0 }) {
		if stats, err := l.Stats(); err == nil {
			l.checkMirrors(stats)
			for _, w := range watches {
				if warning := w.check(stats, l.interfaces, w.port.Traffic); warning != "" {
					l.notify(warning)
				}
			}
		}
		if !wait(ctx, silenceInterval, nil) {
			return
		}
	}
}

func (l *Live) checkMirrors(stats []packet.Stats) {
	for _, f := range l.feeds {
		for index, port := range f.mirrors {
			if warning := port.Warning(stats[index].Seen); warning != "" {
				l.notify(warning)
			}
		}
		stats = stats[len(f.interfaces):]
	}
}
