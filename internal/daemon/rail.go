package daemon

import (
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/daemon/control"
	"github.com/rocecap/rocecap/internal/daemon/rotate"
	"github.com/rocecap/rocecap/internal/daemon/trigger"
	"github.com/rocecap/rocecap/internal/recorder"
	"github.com/rocecap/rocecap/internal/source"
	"github.com/rocecap/rocecap/internal/version"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// headerRoom holds any frame's headers through the BTH.
const headerRoom = 128

// longestLag is how far behind the frames may be before an incident stops waiting for them.
const longestLag = 4 * time.Second

const waitingForTrigger = "waiting for a trigger"

// rail is a policy on one port. Its tap's mutex guards it.
type rail struct {
	assignment
	tap *tap
	log *slog.Logger

	recorder  *recorder.Recorder // nil without one
	recording *rotate.Recording  // nil without one
	wire      *trigger.Wire
	batch     trigger.Batch
	counters  *trigger.Counters // nil while the device is away

	// badCounters is why some counter triggers are off.
	badCounters error
	// countersFail is for the control loop alone.
	countersFail bool

	// active says that the source is selecting its frames.
	active      bool
	activeSince time.Time
	// busy says that the port is, or lately was, above max_rate.
	busy bool
	// outage is the gap that began when it last stopped being active.
	outage packet.Gap

	parts    []*part
	settling []*settling
	writers  sync.WaitGroup
	// The policy's mutex guards these three. invited are the parts to begin, and hold is set while an incident is deferred.
	invited     []*part
	hold        *recorder.Hold
	holdChecked time.Time

	frame packet.Frame // the current one, cut to the snap length
	loss  loss
	taken uint64
	// counts has those that are not the recorder's or the recording's.
	counts control.Counts
}

// newRail is called in the control loop, without the mutex.
func newRail(t *tap, c assignment) (*rail, error) {
	r := &rail{
		assignment: c, tap: t, log: c.policy.log, wire: trigger.NewWire(c.Triggers),
		loss: loss{countedAt: time.Now().UnixNano()}, counts: control.NoCounts,
	}
	if c.SpansPorts() {
		r.log = r.log.With("port", c.target)
	}
	if c.OnTrigger || t.locator.Err != nil || c.matched && t.locator.Link() == source.LinkDown {
		r.outage = packet.Gap{From: time.Now().UnixNano(), Reason: "waiting for the device"}
		if c.OnTrigger {
			r.outage.Reason = waitingForTrigger
		}
	}
	if c.Recorder != nil {
		var err error
		if r.recorder, err = recorder.New(c.Recorder.Memory, c.Recorder.Workers); err != nil {
			return nil, fmt.Errorf("policy %s: %w", c.Name, err)
		}
		r.recorder.WatchFrom(time.Now().UnixNano())
		r.batch = trigger.Batch{Evidence: r.evidence, ListQPs: t.qps.Hurry}
	}
	if c.Record != nil {
		t.mu.Lock()
		handshakes := t.handshakes.Frames()
		t.mu.Unlock()
		r.recording = rotate.Start(rotate.Options{
			Policy: c.Name, Record: *c.Record, Header: r.header(), Store: t.store, Context: handshakes, Log: t.log,
			Buffer: c.OwnQueue(), QPs: t.qps.Current,
			KnowsMissed: func(since time.Time) bool {
				t.mu.Lock()
				defer t.mu.Unlock()
				return r.loss.knowsMissedSince(since)
			},
		})
	}
	return r, nil
}

// canBecome reports whether the new configuration keeps the recorder and the recording.
func (r *rail) canBecome(c *config.Policy) bool {
	sameRecorder := r.Recorder == nil && c.Recorder == nil || r.Recorder != nil && c.Recorder != nil &&
		r.Recorder.Memory == c.Recorder.Memory && r.Recorder.Workers == c.Recorder.Workers
	return sameRecorder && (r.Record == nil) == (c.Record == nil)
}

func (r *rail) become(c assignment) {
	if !slices.EqualFunc(r.Triggers, c.Triggers, sameTrigger) {
		r.wire, r.counters, r.badCounters = trigger.NewWire(c.Triggers), nil, nil
	}
	if !r.Filter.Equal(c.Filter) {
		r.activeSince = time.Now()
	}
	r.Policy, r.target, r.matched = c.Policy, c.target, c.matched
	r.busy = r.busy && c.MaxRate > 0
	r.describeFiles()
}

func sameTrigger(a, b config.Trigger) bool {
	sameFrame := a.Frame.Equal(b.Frame)
	a.Frame, b.Frame = nil, nil
	return sameFrame && a == b
}

func (r *rail) header() capfile.Header {
	return capfile.Header{Interfaces: r.tap.interfaces, Filter: r.Filter.String(), Snap: r.Snap, Application: version.Application()}
}

func (r *rail) describeFiles() {
	if r.recording != nil {
		r.recording.SetHeader(r.header(), *r.Record)
		r.recording.SetBuffer(r.OwnQueue())
	}
}

func (r *rail) wantsFrames() bool {
	return !r.busy && !r.isSpare() && (!r.OnTrigger || r.policy.concerns(r))
}

// isSpare reports a NIC's port that only a pattern asked for, and that has had no link. It is not worth a sniffer's memory.
func (r *rail) isSpare() bool { return r.matched && r.tap.hardware && r.tap.link.wasNeverUp() }

// selection asks for the headers at least, since triggers and the recorder read them. A recorder gets pause frames too.
func (r *rail) selection() source.Selection {
	s := source.Selection{Filter: r.Filter, Snap: r.Snap, Pauses: r.recorder != nil}
	if s.Snap > 0 {
		s.Snap = max(s.Snap, headerRoom)
	}
	return s
}

// add takes a frame that matched (1), or a CM message that did not (0). dropped is the policy's count for it to carry.
func (r *rail) add(f *packet.Frame, parsed *roce.Packet, matched, dropped uint32) {
	if len(r.loss.ahead) > 0 {
		r.recordGaps(f.Time)
	}
	own := &r.frame
	own.Data = f.Data[:min(len(f.Data), source.Keep(r.Snap, parsed))]
	own.Time, own.Length, own.Interface, own.Direction = f.Time, f.Length, f.Interface, f.Direction
	own.Filters, own.Dropped = matched, dropped
	r.taken += uint64(matched)
	if r.recording != nil {
		r.recording.Add(own)
	}
	if r.recorder != nil {
		refused := r.recorder.Add(own, r.tap.interfaces[f.Interface].Link, parsed)
		if firings := r.wire.Frame(own, parsed, refused); len(firings) > 0 {
			r.fire(firings)
		}
	}
}

// addPause takes a pause frame. Only one that matched goes to the rotating files, but the recorder keeps all as evidence.
func (r *rail) addPause(f *packet.Frame, pause *roce.Pause, matched, dropped uint32) {
	if len(r.loss.ahead) > 0 {
		r.recordGaps(f.Time)
	}
	own := &r.frame
	*own = *f
	own.Filters, own.Dropped = matched, dropped
	r.taken += uint64(matched)
	if r.recording != nil && matched != 0 {
		r.recording.Add(own)
	}
	if r.recorder != nil {
		r.recorder.AddPause(own)
		r.fire(r.wire.Pause(f.Time, pause))
	}
}

func (r *rail) addGap(gap packet.Gap) {
	r.counts.Gaps++
	if r.recording != nil {
		r.recording.AddGap(gap)
	}
	if r.recorder != nil {
		r.recorder.AddGap(gap)
	}
	for _, s := range r.settling {
		s.addGap(gap)
	}
}

// addGapEverywhere is for loss on any of the interfaces. Only the first gets the count, so that it is counted once.
func (r *rail) addGapEverywhere(gap packet.Gap) {
	for i := range r.tap.interfaces {
		gap.Interface = uint16(i)
		r.addGap(gap)
		gap.Frames = packet.Count{}
	}
}

// setActive begins an outage, or ends one and records it as a gap.
func (r *rail) setActive(active bool, reason string, now time.Time) {
	if active == r.active {
		return
	}
	r.active = active
	if active {
		if r.recorder != nil && r.taken == 0 {
			r.recorder.AddContext(r.tap.handshakes.Frames(), r.tap.interfaces[0].Link)
		}
		r.recordOutage(now)
		r.outage, r.activeSince = packet.Gap{}, now
		return
	}
	r.outage = packet.Gap{From: now.UnixNano(), Reason: reason}
}

func (r *rail) recordOutage(now time.Time) {
	if r.outage.Reason == "" {
		return
	}
	r.outage.To = now.UnixNano()
	r.addGapEverywhere(r.outage)
	r.outage.From = r.outage.To
}

func (r *rail) endBatch(changed []packet.QP, now time.Time) {
	r.recordDueLoss(now)
	if r.recording != nil {
		r.recording.AddQPs(changed)
		r.recording.EndBatch()
	}
	if r.recorder == nil {
		return
	}
	r.recorder.EndBatch()
	r.batch.Now, r.batch.Changed, r.batch.Stalls = now, changed, r.recorder.Stalls(min(r.tap.horizon, now.UnixNano()))
	r.batch.Slowdowns = r.recorder.Slowdowns()
	if r.counters != nil {
		r.batch.Unreported = r.counters.UnreportedFailure()
	}
	r.fire(r.wire.EndBatch(&r.batch))
	r.batch.LinksDown = nil
	reached := min(max(r.tap.horizon, now.Add(-longestLag).UnixNano()), now.UnixNano())
	r.beginParts()
	r.policy.advance(r, time.Unix(0, reached), now)
	r.endParts(func(until time.Time) bool { return reached >= until.UnixNano() || now.Sub(until) > longestLag })
	r.endSettling(func(s *settling) bool { return s.isDue(reached, now) })
	if workers := r.recorder.WantedWorkers(); workers != 0 && !r.hasIncident() {
		r.setWorkers(workers)
	}
}

func (r *rail) setWorkers(workers int) {
	if err := r.recorder.Divide(workers, r.tap.handshakes.Frames(), r.tap.interfaces[0].Link); err != nil {
		r.log.Error("the number of workers cannot follow the load", "error", err)
	} else {
		r.log.Info("the load asks for another number of workers, so the history begins anew", "workers", workers)
	}
}

// evidence tells a QP's failure from a clean disconnect, which passes through the error state too.
func (r *rail) evidence(qp *packet.QP) recorder.Trouble {
	const recent = 5 * time.Second
	trouble := r.recorder.Trouble(qp)
	if trouble.What == "" && r.counters != nil && r.counters.FatalSince(time.Now().Add(-recent)) {
		trouble.What = "a fatal counter"
	}
	return trouble
}

// retire finishes the rail's files in the background. It must get no more frames.
func (r *rail) retire() {
	r.recordAllLoss()
	r.recordOutage(time.Now())
	r.policy.removeRail(r, r.status().Counts)
	r.beginParts()
	r.endParts(func(time.Time) bool { return true })
	r.endSettling(func(*settling) bool { return true })
	r.tap.retiring.Go(func() {
		if r.recording != nil {
			if err := r.recording.Close(); err != nil {
				r.log.Error("the last file is incomplete", "error", err)
			}
		}
		r.writers.Wait()
		r.tap.mu.Lock()
		s := r.status()
		if r.recorder != nil {
			r.recorder.Close()
		}
		r.tap.mu.Unlock()
		whole := r.policy.incidentCounts()
		r.log.Info("policy ended", "seen", s.Seen, "matched", s.Matched, "written", s.Written, "dropped", s.Dropped,
			"missed", s.Missed.String(), "incidents", whole.Incidents, "suppressed", whole.Suppressed)
	})
}
