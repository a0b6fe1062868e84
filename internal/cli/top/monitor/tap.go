package monitor

import (
	"errors"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/rocecap/rocecap/internal/analysis"
	"github.com/rocecap/rocecap/internal/incident"
	"github.com/rocecap/rocecap/internal/recorder"
	"github.com/rocecap/rocecap/internal/source"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// historyMemory holds about 200,000 headers for each port.
const historyMemory = 32 << 20

// tap is a port's source, and what has been learned from its frames. The latter outlives a source that is lost.
type tap struct {
	// owners is nil unless the past is kept.
	owners *incident.Owners

	mu         sync.Mutex
	live       *source.Live
	interfaces []packet.Interface
	// drained is closed when the pump has ended, and failed is why, if it was not stopped.
	drained chan struct{}
	failed  error
	stopped bool

	analysis *analysis.Live
	qps      []packet.QP
	history  *recorder.Recorder // nil unless recording
	// readAt is when the last batch came, and takenAt what that was when the interval began.
	readAt, takenAt time.Time
	detachedAt      time.Time

	// earlier is the loss of the sources before this one, and told that of the last interval's end.
	earlier, told loss
	gaps          uint64
}

type loss struct {
	dropped, missed packet.Count
	gaps            uint64
}

func describe(live *source.Live) *Capture {
	var kinds []string
	for _, i := range live.Interfaces() {
		kinds = append(kinds, i.Source)
	}
	slices.Sort(kinds)
	return &Capture{Source: strings.Join(slices.Compact(kinds), ","),
		Sniffer: slices.Contains(kinds, string(source.Verbs)) || slices.Contains(kinds, string(source.SnifferFlag))}
}

func (t *tap) attach(request source.Request) (err error) {
	live, err := source.Open(request)
	if err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.owners != nil && t.history == nil {
		if t.history, err = recorder.New(historyMemory); err != nil {
			return errors.Join(err, live.Close())
		}
	}
	now := time.Now()
	if t.analysis == nil {
		t.analysis, t.earlier = analysis.NewLive(), loss{dropped: packet.Exactly(0), missed: packet.Exactly(0)}
		t.analysis.SetQPs(t.qps)
	} else {
		t.addGap(packet.Gap{From: t.detachedAt.UnixNano(), To: now.UnixNano(), Reason: "the source was lost"})
	}
	t.live, t.interfaces, t.drained, t.failed = live, live.Interfaces(), make(chan struct{}), nil
	t.readAt, t.takenAt = now, now
	go t.pump(live, t.drained)
	return nil
}

func (t *tap) pump(live *source.Live, drained chan<- struct{}) {
	defer close(drained)
	var batch packet.Batch
	for {
		err := live.Read(&batch)
		t.mu.Lock()
		t.readAt = time.Now()
		if err == nil {
			t.add(&batch)
		} else if !t.stopped || !errors.Is(err, io.EOF) {
			t.failed = err
		}
		t.mu.Unlock()
		if err != nil {
			return
		}
	}
}

func (t *tap) add(batch *packet.Batch) {
	for _, gap := range batch.Gaps {
		t.addGap(gap)
	}
	var p roce.Packet
	for i := range batch.Frames {
		f := &batch.Frames[i]
		link := t.interfaces[f.Interface].Link
		if !p.ParseWrapped(link, f.Data) {
			t.analysis.Add(f, link, nil)
			continue
		}
		t.analysis.Add(f, link, &p)
		if t.history != nil {
			t.history.Add(f, &p)
		}
	}
	if t.history != nil {
		t.history.EndBatch()
	}
}

func (t *tap) addGap(gap packet.Gap) {
	t.gaps++
	t.analysis.AddGap(gap)
	if t.history != nil {
		t.history.AddGap(gap)
	}
}

func (t *tap) setQPs(qps []packet.QP) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.qps = qps
	if t.owners != nil {
		t.owners.Update(qps, time.Now())
	}
	if t.analysis != nil {
		t.analysis.SetQPs(qps)
	}
}

// source returns nil unless one is open.
func (t *tap) source() *source.Live {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.live
}

// failure returns why the open source has ended, if it has.
func (t *tap) failure() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.live == nil {
		return nil
	}
	return t.failed
}

func (t *tap) isStopped() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.stopped
}

func (t *tap) lossSoFar() loss {
	total := loss{t.earlier.dropped, t.earlier.missed, t.gaps}
	stats, err := t.live.Stats()
	if err != nil {
		return loss{gaps: t.gaps}
	}
	for i := range stats {
		total.dropped = total.dropped.Plus(packet.Exactly(stats[i].Dropped[0]))
		total.missed = total.missed.Plus(stats[i].Missed)
	}
	return total
}

// take ends an interval. Unless a source is open, the capture is nil, and the tallies are those of an earlier one.
func (t *tap) take(last bool) (c *Capture, tallies []analysis.Tally, elapsed time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.analysis == nil {
		return nil, nil, 0
	}
	taken := t.analysis.Take(time.Now(), last)
	if t.live == nil {
		return nil, taken.Tallies, 0
	}
	lost := t.lossSoFar()
	elapsed = t.readAt.Sub(t.takenAt)
	c = describe(t.live)
	c.Seconds, c.Interval, c.Total, c.Evicted, c.Expired = elapsed.Seconds(), taken.Lately, taken.Total, taken.Evicted, taken.Expired
	c.Dropped, c.Missed, c.Gaps = lost.dropped, lost.missed, lost.gaps
	c.Lossy = t.failed != nil || lost.dropped.N > t.told.dropped.N || lost.missed.N > t.told.missed.N || lost.gaps > t.told.gaps
	t.told, t.takenAt = lost, t.readAt
	return c, taken.Tallies, elapsed
}

// stop takes the hooks off for good, and waits for the frames that are on their way. Any goroutine may call it.
func (t *tap) stop() {
	t.mu.Lock()
	t.stopped = true
	live, drained := t.live, t.drained
	if live != nil {
		_ = live.Stop() // Close tells the same error.
	}
	t.mu.Unlock()
	if live != nil {
		<-drained
	}
}

// detach closes the source, if one is open.
func (t *tap) detach() error {
	t.mu.Lock()
	live, drained := t.live, t.drained
	if live == nil {
		t.mu.Unlock()
		return nil
	}
	t.earlier, t.live, t.detachedAt = t.lossSoFar(), nil, time.Now()
	t.mu.Unlock()
	err := live.Stop()
	<-drained
	return errors.Join(err, live.Close())
}

func (t *tap) release() {
	if t.history != nil {
		t.history.Close()
	}
}
