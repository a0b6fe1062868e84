package source

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/rdma"
)

// A check costs a wake-up, and on a silent port two firmware commands. A wrong source shows at once if it shows at
// all, so checks start often and become rare.
const shortestSilence, longestSilence = time.Second, 32 * time.Second

// silenceWatch notices a port whose RDMA counters rise while its source sees no RoCE.
type silenceWatch struct {
	port rdma.Port
	// interfaces are those that capture the port.
	interfaces []int
	hardware   bool
	// mayPause is set if the source may have stood by, and come back, between two checks.
	mayPause bool

	frames  uint64
	traffic packet.Count
	// rises counts the checks in a row that found the counters higher, and no frame.
	rises  int
	warned bool
}

// check returns a warning, at most once, or "". It warns only at the check after
// a rise, by when the frames behind that rise would have been seen.
func (w *silenceWatch) check(stats []packet.Stats, interfaces []packet.Interface, standingBy bool, traffic func() packet.Count) string {
	var frames uint64
	for _, i := range w.interfaces {
		frames += stats[i].RoCE
	}
	if w.warned || standingBy || frames != w.frames {
		// Reading counters is a firmware command on some NICs, so a busy port is left alone.
		w.frames, w.traffic, w.rises = frames, packet.Count{}, 0
		return ""
	}
	// A pause can explain one rise, but hardly the next two, which come a second apart.
	if w.rises > 0 && !w.mayPause || w.rises > 2 {
		w.warned = true
		return w.warning(Kind(interfaces[w.interfaces[0]].Source))
	}
	now := traffic()
	if w.rises++; !now.Known || !w.traffic.Known || now.N <= w.traffic.N {
		w.rises = 0
	}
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
	mirrors := slices.ContainsFunc(l.feeds, func(f *feed) bool { return len(f.mirrors) > 0 })
	for opened := time.Now(); mirrors || slices.ContainsFunc(watches, func(w *silenceWatch) bool { return !w.warned }); {
		l.checkSilence(watches)
		age := time.Since(opened)
		// A mirror's losses are placed in time by these samples.
		if mirrors || slices.ContainsFunc(watches, func(w *silenceWatch) bool { return w.rises > 0 && !w.warned }) {
			age = 0
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Until(nextSilenceCheck(time.Now(), age))):
		}
	}
}

// nextSilenceCheck is at a multiple of the interval, so that the checks of all ports, and whatever else the process does
// on the second, share one wake-up.
func nextSilenceCheck(now time.Time, age time.Duration) time.Time {
	interval := shortestSilence
	for interval < longestSilence && 8*interval <= age {
		interval *= 2
	}
	return now.Add(shortestSilence / 2).Truncate(interval).Add(interval)
}

func (l *Live) checkSilence(watches []*silenceWatch) {
	var all []packet.Stats
	for _, f := range l.feeds {
		stats, err := f.frameCounts()
		if err != nil {
			return
		}
		for index, port := range f.mirrors {
			if warning := port.Warning(stats[index].Seen); warning != "" {
				l.notify(warning)
			}
		}
		all = append(all, stats...)
	}
	for _, w := range watches {
		if warning := w.check(all, l.interfaces, l.StandingBy(), w.port.Traffic); warning != "" {
			l.notify(warning)
		}
	}
}

// frameCounts is stats, but leaves out Missed where only the NIC's firmware could tell it.
func (f *feed) frameCounts() ([]packet.Stats, error) {
	if f.matcher != nil && len(f.mirrors) == 0 {
		return f.matcher.complete(nil), nil
	}
	return f.stats()
}
