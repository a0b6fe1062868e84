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

// policy is a running policy. Its tap's mutex guards it.
type policy struct {
	config.Policy
	tap *tap
	log *slog.Logger

	recorder  *recorder.Recorder // nil without one
	recording *rotate.Recording  // nil without one
	wire      *trigger.Wire
	batch     trigger.Batch
	gate      *trigger.Gate
	counters  *trigger.Counters // nil while the device is away

	// badCounters is why some counter triggers are off.
	badCounters  error
	countersFail bool // for the control loop alone

	// active says that the source is selecting its frames.
	active      bool
	activeSince time.Time
	// busy says that the port is, or lately was, above max_rate.
	busy bool
	// outage is the gap that began when it last stopped being active.
	outage packet.Gap

	open    *openIncident
	writing int
	// hold is set while an incident is deferred.
	hold        *recorder.Hold
	holdChecked time.Time
	*hookState
	// answers are the open snapshots for other hosts. They do not count toward mostWriting.
	answers  []*openIncident
	settling []*settling
	// reportedSuppressed is how many suppressed triggers earlier incidents have reported.
	reportedSuppressed uint64
	writers            sync.WaitGroup

	frame packet.Frame // the current one, cut to the snap length
	loss  loss
	taken uint64
	// counts has those that are not the recorder's or the recording's.
	counts control.PolicyStatus
}

// newPolicy is called in the control loop, without the mutex.
func newPolicy(t *tap, c config.Policy) (*policy, error) {
	p := &policy{
		Policy: c, tap: t, log: t.log.With("policy", c.Name), wire: trigger.NewWire(c.Triggers), hookState: new(hookState),
		loss: loss{countedAt: time.Now().UnixNano()}, counts: control.PolicyStatus{Missed: packet.Exactly(0)},
	}
	if c.OnTrigger || t.locator.Err != nil {
		p.outage = packet.Gap{From: time.Now().UnixNano(), Reason: "waiting for the device"}
		if c.OnTrigger {
			p.outage.Reason = waitingForTrigger
		}
	}
	if c.Recorder != nil {
		var err error
		if p.recorder, err = recorder.New(c.Recorder.Memory); err != nil {
			return nil, fmt.Errorf("policy %s: %w", c.Name, err)
		}
		p.gate, p.batch = trigger.NewGate(c.Recorder.After), trigger.Batch{QPs: t.qps.Current, Evidence: p.evidence}
	}
	if c.Record != nil {
		t.mu.Lock()
		handshakes := t.handshakes.Frames()
		t.mu.Unlock()
		p.recording = rotate.Start(rotate.Options{
			Policy: c.Name, Record: *c.Record, Header: p.header(), Store: t.store, Context: handshakes, Log: t.log,
			Buffer: c.OwnQueue(), QPs: t.qps.Current,
			KnowsMissed: func(since time.Time) bool {
				t.mu.Lock()
				defer t.mu.Unlock()
				return p.loss.knowsMissedSince(since)
			},
		})
	}
	return p, nil
}

// canBecome reports whether the new configuration keeps the recorder and the recording.
func (p *policy) canBecome(c *config.Policy) bool {
	sameRecorder := p.Recorder == nil && c.Recorder == nil || p.Recorder != nil && c.Recorder != nil && p.Recorder.Memory == c.Recorder.Memory
	return sameRecorder && (p.Record == nil) == (c.Record == nil)
}

func (p *policy) become(c config.Policy) {
	if !slices.EqualFunc(p.Triggers, c.Triggers, sameTrigger) {
		p.wire, p.counters, p.badCounters = trigger.NewWire(c.Triggers), nil, nil
	}
	if c.Recorder != nil {
		p.gate.SetAfter(c.Recorder.After)
	}
	if !p.Filter.Equal(c.Filter) {
		p.activeSince = time.Now()
	}
	p.Policy = c
	p.busy = p.busy && c.MaxRate > 0
	p.describeFiles()
}

func sameTrigger(a, b config.Trigger) bool {
	sameFrame := a.Frame.Equal(b.Frame)
	a.Frame, b.Frame = nil, nil
	return sameFrame && a == b
}

func (p *policy) header() capfile.Header {
	return capfile.Header{Interfaces: p.tap.interfaces, Filter: p.Filter.String(), Snap: p.Snap, Application: version.Application()}
}

func (p *policy) describeFiles() {
	if p.recording != nil {
		p.recording.SetHeader(p.header(), *p.Record)
		p.recording.SetBuffer(p.OwnQueue())
	}
}

func (p *policy) wantsFrames() bool {
	return !p.busy && (!p.OnTrigger || p.gate.WantsFrames(time.Now()))
}

// selection asks for the headers at least, since triggers and the recorder read them.
func (p *policy) selection() source.Selection {
	s := source.Selection{Filter: p.Filter, Snap: p.Snap}
	if s.Snap > 0 {
		s.Snap = max(s.Snap, headerRoom)
	}
	return s
}

// add takes a frame that matched (1), or a CM message that did not (0). dropped is the policy's count for it to carry.
func (p *policy) add(f *packet.Frame, parsed *roce.Packet, matched, dropped uint32) {
	if len(p.loss.ahead) > 0 {
		p.recordGaps(f.Time)
	}
	own := &p.frame
	own.Data = f.Data[:min(len(f.Data), source.Keep(p.Snap, parsed))]
	own.Time, own.Length, own.Interface, own.Direction = f.Time, f.Length, f.Interface, f.Direction
	own.Filters, own.Dropped = matched, dropped
	p.taken += uint64(matched)
	if p.recording != nil {
		p.recording.Add(own)
	}
	if p.recorder != nil {
		refused := p.recorder.Add(own, p.tap.interfaces[f.Interface].Link, parsed)
		if firings := p.wire.Frame(own, parsed, refused); len(firings) > 0 {
			p.fire(firings)
		}
	}
}

func (p *policy) addGap(gap packet.Gap) {
	p.counts.Gaps++
	if p.recording != nil {
		p.recording.AddGap(gap)
	}
	if p.recorder != nil {
		p.recorder.AddGap(gap)
	}
	for _, s := range p.settling {
		s.addGap(gap)
	}
}

// addGapEverywhere is for loss on any of the interfaces. Only the first gets the count, so that it is counted once.
func (p *policy) addGapEverywhere(gap packet.Gap) {
	for i := range p.tap.interfaces {
		gap.Interface = uint16(i)
		p.addGap(gap)
		gap.Frames = packet.Count{}
	}
}

// setActive begins an outage, or ends one and records it as a gap.
func (p *policy) setActive(active bool, reason string, now time.Time) {
	if active == p.active {
		return
	}
	p.active = active
	if active {
		if p.recorder != nil && p.taken == 0 {
			p.recorder.AddContext(p.tap.handshakes.Frames(), p.tap.interfaces[0].Link)
		}
		p.recordOutage(now)
		p.outage, p.activeSince = packet.Gap{}, now
		return
	}
	p.outage = packet.Gap{From: now.UnixNano(), Reason: reason}
}

func (p *policy) recordOutage(now time.Time) {
	if p.outage.Reason == "" {
		return
	}
	p.outage.To = now.UnixNano()
	p.addGapEverywhere(p.outage)
	p.outage.From = p.outage.To
}

func (p *policy) endBatch(changed []packet.QP, now time.Time) {
	p.recordDueLoss(now)
	if p.recording != nil {
		p.recording.AddQPs(changed)
		p.recording.EndBatch()
	}
	if p.recorder == nil {
		return
	}
	p.recorder.EndBatch()
	p.batch.Now, p.batch.Changed, p.batch.Stalls = now, changed, p.recorder.Stalls(min(p.tap.horizon, now.UnixNano()))
	p.fire(p.wire.EndBatch(&p.batch))
	p.batch.LinksDown = nil
	// An incident ends by the frames' time, so that those still on their way get in.
	reached := min(max(p.tap.horizon, now.Add(-longestLag).UnixNano()), now.UnixNano())
	if !p.awaitsOwners() {
		if triggers, due := p.gate.Due(time.Unix(0, reached)); due {
			p.endIncident(triggers)
		}
	}
	p.openDeferred(time.Unix(0, reached))
	if len(p.answers) > 0 {
		p.endAnswers(func(until time.Time) bool { return reached >= until.UnixNano() || now.Sub(until) > longestLag })
	}
	p.endSettling(func(s *settling) bool { return s.isDue(reached, now) })
}

// evidence tells a QP's failure from a clean disconnect, which passes through the error state too.
func (p *policy) evidence(qp *packet.QP) recorder.Trouble {
	const recent = 5 * time.Second
	trouble := p.recorder.Trouble(qp)
	if trouble.What == "" && p.counters != nil && p.counters.FatalSince(time.Now().Add(-recent)) {
		trouble.What = "a fatal counter"
	}
	return trouble
}

// retire finishes the policy's files in the background. It must get no more frames.
func (p *policy) retire() {
	p.recordAllLoss()
	p.recordOutage(time.Now())
	p.endIncidents()
	p.endAnswers(func(time.Time) bool { return true })
	p.endSettling(func(*settling) bool { return true })
	p.tap.retiring.Go(func() {
		if p.recording != nil {
			if err := p.recording.Close(); err != nil {
				p.log.Error("the last file is incomplete", "error", err)
			}
		}
		p.writers.Wait()
		p.tap.mu.Lock()
		s := p.status()
		if p.recorder != nil {
			p.recorder.Close()
		}
		p.tap.mu.Unlock()
		p.log.Info("policy ended", "seen", s.Seen, "matched", s.Matched, "written", s.Written, "dropped", s.Dropped,
			"missed", s.Missed.String(), "incidents", s.Incidents, "suppressed", s.Suppressed)
	})
}
