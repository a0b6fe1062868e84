package daemon

import (
	"cmp"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/control"
	"github.com/rocecap/rocecap/internal/recorder"
	"github.com/rocecap/rocecap/internal/recording"
	"github.com/rocecap/rocecap/internal/source"
	"github.com/rocecap/rocecap/internal/trigger"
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

	recorder  *recorder.Recorder   // nil without one
	recording *recording.Recording // nil without one
	wire      *trigger.Wire
	gate      *trigger.Gate
	counters  *trigger.Counters // nil while the device is away

	// badCounters is why some counter triggers are off.
	badCounters  error
	countersFail bool // for the steward alone

	// active says that the source is selecting its frames.
	active      bool
	activeSince time.Time
	// awake is set on a policy that is armed on trigger, for the length of an incident.
	awake bool
	// busy says that the port is, or lately was, above max_rate.
	busy bool
	// blind is the gap that began when it last stopped being active.
	blind packet.Gap

	open           *openIncident
	writing, hooks int
	// answers are the open snapshots for other hosts, which take none of the policy's own places for writing.
	answers []*openIncident
	// toldSuppressed is how many suppressed triggers earlier incidents have told of.
	toldSuppressed uint64
	writers        sync.WaitGroup

	frame packet.Frame // the one in hand, cut to the snap length
	loss  loss
	taken uint64
	// tally has the counts that are not the recorder's or the recording's.
	tally control.PolicyStatus
}

// newPolicy is called on the steward, without the mutex.
func newPolicy(t *tap, c config.Policy) (*policy, error) {
	p := &policy{
		Policy: c, tap: t, log: t.log.With("policy", c.Name), wire: trigger.NewWire(c.Triggers),
		loss: loss{pending: make([]uint32, len(t.interfaces))}, tally: control.PolicyStatus{Missed: packet.Exactly(0)},
	}
	if c.OnTrigger || t.place.err != nil {
		p.blind = packet.Gap{From: time.Now().UnixNano(), Reason: "waiting for the device"}
		if c.OnTrigger {
			p.blind.Reason = waitingForTrigger
		}
	}
	if c.Recorder != nil {
		var err error
		if p.recorder, err = recorder.New(c.Recorder.Memory); err != nil {
			return nil, fmt.Errorf("policy %s: %w", c.Name, err)
		}
		p.gate = trigger.NewGate(c.Recorder.After)
	}
	if c.Record != nil {
		t.mu.Lock()
		handshakes := t.handshakes.Frames()
		t.mu.Unlock()
		p.recording = recording.Start(recording.Options{
			Policy: c.Name, Record: *c.Record, Header: p.header(), Store: t.store, Context: handshakes, Log: t.log,
			QPs: func() []packet.QP {
				t.mu.Lock()
				defer t.mu.Unlock()
				return t.currentQPs
			},
			Missed: func() packet.Count {
				t.mu.Lock()
				defer t.mu.Unlock()
				return p.tally.Missed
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
	if len(p.loss.pending) != len(p.tap.interfaces) {
		p.loss.pending = make([]uint32, len(p.tap.interfaces))
	}
	if p.recording != nil {
		p.recording.SetHeader(p.header(), *p.Record)
	}
}

func (p *policy) wantsFrames() bool { return !p.busy && (!p.OnTrigger || p.awake) }

// selection asks for the headers at least, since triggers and the recorder read them.
func (p *policy) selection() source.Selection {
	s := source.Selection{Filter: p.Filter, Snap: p.Snap}
	if s.Snap > 0 {
		s.Snap = max(s.Snap, headerRoom)
	}
	return s
}

// add takes a frame that matched (1), or a CM message that did not (0).
func (p *policy) add(f *packet.Frame, parsed *roce.Packet, matched uint32) {
	own := &p.frame
	own.Data = f.Data[:min(len(f.Data), source.Keep(p.Snap, parsed))]
	own.Time, own.Length, own.Interface, own.Direction = f.Time, f.Length, f.Interface, f.Direction
	own.Filters, own.Dropped = matched, p.loss.place(f.Interface)
	p.taken += uint64(matched)
	if p.recording != nil {
		p.recording.Add(own)
	}
	if p.recorder != nil {
		if firings := p.wire.Frame(own, parsed, p.recorder.Add(own, parsed)); len(firings) > 0 {
			p.fire(firings)
		}
	}
}

func (p *policy) addGap(gap packet.Gap) {
	p.tally.Gaps++
	if p.recording != nil {
		p.recording.AddGap(gap)
	}
	if p.recorder != nil {
		p.recorder.AddGap(gap)
	}
}

// setActive puts the stretch in which the policy saw nothing on the record.
func (p *policy) setActive(active bool, reason string, now time.Time) {
	if active == p.active {
		return
	}
	p.active = active
	if active {
		p.recordBlindness(now)
		p.blind, p.activeSince = packet.Gap{}, now
		return
	}
	p.blind = packet.Gap{From: now.UnixNano(), Reason: reason}
}

func (p *policy) recordLastDrops() {
	if gap, ok := p.loss.unplaced(p.tally.Dropped, p.frame.Time); ok {
		p.addGap(gap)
	}
}

func (p *policy) recordBlindness(now time.Time) {
	if p.blind.Reason == "" {
		return
	}
	p.blind.To = now.UnixNano()
	for i := range p.tap.interfaces {
		p.blind.Interface = uint16(i)
		p.addGap(p.blind)
	}
	p.blind.From = p.blind.To
}

func (p *policy) endBatch(changed []packet.QP, now time.Time) {
	if p.tap.horizon > p.loss.countedAt {
		p.recordLastDrops()
	}
	if p.recording != nil {
		if len(changed) > 0 {
			p.recording.AddQPs(changed)
		}
		p.recording.EndBatch()
	}
	if p.recorder == nil {
		return
	}
	p.recorder.EndBatch()
	p.fire(p.wire.QPs(changed, func() []packet.QP { return p.tap.currentQPs }, p.evidence, now))
	// An incident ends by the frames' time, so that those still on their way get in.
	reached := min(max(p.tap.horizon, now.Add(-longestLag).UnixNano()), now.UnixNano())
	if triggers, due := p.gate.Due(time.Unix(0, reached)); due {
		p.endIncident(triggers)
	}
	if len(p.answers) > 0 {
		p.endAnswers(func(until time.Time) bool { return reached >= until.UnixNano() || now.Sub(until) > longestLag })
	}
}

// evidence tells a QP's failure from a clean disconnect, which passes through the error state too.
func (p *policy) evidence(qp *packet.QP) string {
	const recent = 5 * time.Second
	if trouble := p.recorder.Trouble(qp); trouble != "" {
		return trouble
	}
	if p.counters != nil && p.counters.FatalSince(time.Now().Add(-recent)) {
		return "a fatal counter"
	}
	return ""
}

func (p *policy) status() control.PolicyStatus {
	s := p.tally
	s.Name, s.Target, s.Source = p.Name, p.Target(), p.tap.interfaces[0].Source
	s.State, s.Error = p.state()
	s.Matched, s.Written = p.taken+s.Dropped, p.taken
	if p.recorder != nil {
		held := p.recorder.Stats()
		s.Flows, s.FlowsEvicted, s.Suppressed = held.Flows, held.FlowsEvicted, s.Suppressed+p.gate.Suppressed()
		if held.Oldest != 0 {
			s.HistorySeconds = max(0, time.Since(time.Unix(0, held.Oldest)).Seconds())
		}
	}
	if p.recording != nil {
		files := p.recording.Stats()
		s.Written, s.Dropped, s.Queued, s.Files = files.Written, s.Dropped+files.Dropped, files.Queued, files.Files
		if s.Error == "" {
			s.Error = files.Error
		}
	}
	return s
}

func (p *policy) state() (state, problem string) {
	if err := cmp.Or(p.tap.problem, p.badCounters); err != nil {
		problem = err.Error()
	}
	switch {
	case p.active:
		return "capturing", problem
	case problem != "" || p.wantsFrames():
		return "waiting", problem
	case p.busy:
		return "paused", ""
	default:
		return "armed", ""
	}
}

// retire finishes the policy's files in the background. It must have left its slot.
func (p *policy) retire() {
	p.recordLastDrops()
	p.recordBlindness(time.Now())
	if p.open != nil {
		triggers, _ := p.gate.Flush()
		p.endIncident(triggers)
	}
	p.endAnswers(func(time.Time) bool { return true })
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
