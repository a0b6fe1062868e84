package monitor

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/host/qp"
	"github.com/rocecap/rocecap/internal/recorder"
	"github.com/rocecap/rocecap/internal/source"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// historyMemory holds about 200,000 headers for each port.
const historyMemory = 32 << 20

// tap is a port's source, and the analysis of its frames, which outlives a source that is lost.
type tap struct {
	supervisor *source.Supervisor
	// owners is nil unless the past is kept.
	owners   *qp.Host
	budgeted bool
	// live is the latest source, for other goroutines than the supervisor's.
	live atomic.Pointer[source.Live]

	mu         sync.Mutex
	interfaces []packet.Interface
	analysis   *conn.Live // nil until a source has opened
	qps        []packet.QP
	history    *recorder.Recorder // nil unless recording
	// readAt is when the last batch came, and takenAt what that was when the interval began.
	readAt, takenAt time.Time
	// horizon is a time before which the source has no more frames.
	horizon int64

	// These count from the start. takenGaps is what gaps was when the interval began.
	dropped, missed packet.Count
	gaps, takenGaps uint64
	batches         uint64

	// paused is set if the sniffer has stood by in this interval. unwatched sums such intervals.
	paused    bool
	unwatched time.Duration
	// everPaused belongs to the Monitor's goroutine.
	everPaused bool
}

func (t *tap) describe(live *source.Live) *Capture {
	var kinds []string
	for _, i := range live.Interfaces() {
		kinds = append(kinds, i.Source)
	}
	slices.Sort(kinds)
	return &Capture{
		Source:   strings.Join(slices.Compact(kinds), ","),
		Sniffer:  slices.ContainsFunc(kinds, func(kind string) bool { return source.Kind(kind).IsSniffer() }),
		Budgeted: t.budgeted && slices.Contains(kinds, string(source.Verbs)),
		Copies:   unlessZero(live.Copies()), StandingBy: live.StandingBy(),
	}
}

// Opened starts the analysis or, after an outage, records the gap.
func (t *tap) Opened(live *source.Live) (err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.owners != nil && t.history == nil {
		if t.history, err = recorder.NewHistory(historyMemory); err != nil {
			return err
		}
	}
	now := time.Now()
	if t.analysis == nil {
		if t.analysis, err = conn.NewLive(); err != nil {
			return err
		}
		t.dropped, t.missed = packet.Exactly(0), packet.Exactly(0)
		t.analysis.SetQPs(t.qps)
	} else {
		t.addGap(t.supervisor.Outage().Gap(now))
	}
	t.live.Store(live)
	t.interfaces, t.readAt, t.takenAt = live.Interfaces(), now, now
	return nil
}

// Consume analyses and records a batch.
func (t *tap) Consume(batch *packet.Batch) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.readAt, t.paused = time.Now(), t.paused || t.live.Load().StandingBy()
	t.batches, t.horizon = t.batches+1, max(t.horizon, batch.Horizon)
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
		if f.Direction == packet.DirectionOut && packet.IsSniffer(t.interfaces[f.Interface].Source) {
			p.DoubtICRC()
		}
		t.analysis.Add(f, link, &p)
		if t.history != nil {
			t.history.Add(f, link, &p)
		}
	}
	if t.history != nil {
		t.history.EndBatch()
	}
	return nil
}

func (t *tap) addGap(gap packet.Gap) {
	t.gaps++
	t.analysis.AddGap()
	if t.history != nil {
		t.history.AddGap(gap)
	}
}

func (t *tap) setQPs(qps []packet.QP) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.qps = qps
	if t.analysis != nil {
		t.analysis.SetQPs(qps)
	}
}

// take ends an interval. Unless a source is open, the capture is nil, and the tallies are those of an earlier one.
func (t *tap) take(last bool) (c *Capture, tallies []conn.Tally, elapsed time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.analysis == nil {
		return nil, nil, 0
	}
	live := t.supervisor.Live()
	standingBy := live != nil && live.StandingBy()
	paused := t.paused || standingBy
	if t.paused = standingBy; paused {
		// A connection that nobody was watching has not been silent, and must not expire.
		t.everPaused, t.unwatched = true, t.unwatched+t.readAt.Sub(t.takenAt)
	}
	if live != nil && !paused {
		t.analysis.Wait(min(t.horizon, time.Now().UnixNano()))
	}
	taken := t.analysis.Take(time.Now().Add(-t.unwatched), last)
	if live == nil {
		t.takenAt = t.readAt
		return nil, taken.Tallies, 0
	}
	failed := t.supervisor.Failure() != nil
	if last || failed { // No batch is still to come.
		t.readAt = time.Now()
	}
	elapsed = t.readAt.Sub(t.takenAt)
	c = t.describe(live)
	c.Seconds, c.Interval, c.Total, c.Evicted, c.Expired = elapsed.Seconds(), unlessUnseen(&taken.Lately, paused), taken.Total, taken.Evicted, taken.Expired
	c.Gaps, c.Paused, c.Lossy = t.gaps, paused, failed || paused || t.gaps > t.takenGaps
	if counts, err := t.supervisor.TakeCounts(); err == nil { // Otherwise the loss is shown as unknown.
		t.dropped, t.missed = t.dropped.Plus(packet.Exactly(counts.Dropped[0])), t.missed.Plus(counts.Missed)
		c.Dropped, c.Missed = t.dropped, t.missed
		c.Lossy = c.Lossy || counts.Dropped[0] > 0 || counts.Missed.N > 0
	}
	t.takenGaps, t.takenAt = t.gaps, t.readAt
	return c, taken.Tallies, elapsed
}

func (t *tap) release() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.analysis != nil {
		t.analysis.Release()
		t.analysis = nil
	}
	if t.history != nil {
		t.history.Close()
	}
}
