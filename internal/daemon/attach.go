package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/source"
	"github.com/rocecap/rocecap/packet"
)

const longestBackOff = 30 * time.Second

// reconcile opens, changes or closes the source, so that it selects the frames
// of the policies that want them now. What fails is reported, and tried again.
func (t *tap) reconcile(now time.Time) {
	var selections []source.Selection
	t.mu.Lock()
	for slot, p := range t.policies() {
		if p.wantsFrames() {
			selections = append(selections, make([]source.Selection, slot-len(selections))...)
			selections = append(selections, p.selection())
		}
	}
	t.mu.Unlock()

	switch {
	case len(selections) == 0:
		t.closeSource("")
	case t.live != nil:
		if err := t.install(selections); err != nil {
			// Frames must not be recorded under a filter that did not select them.
			t.closeSource("the filters could not be changed")
			t.report(err)
			return
		}
		t.markActive("")
	case t.place.err == nil && !now.Before(t.nextOpen):
		err := t.openSource(selections)
		t.report(err)
		if err != nil {
			t.backOff = min(max(2*t.backOff, lookInterval), longestBackOff)
			t.nextOpen = now.Add(t.backOff)
		}
	}
}

func (t *tap) install(selections []source.Selection) error {
	if slices.Equal(selections, t.installed) {
		return nil
	}
	t.harvest()
	if err := t.live.Select(selections); err != nil {
		return err
	}
	t.installed = selections
	return nil
}

func (t *tap) openSource(selections []source.Selection) error {
	request := source.Request{
		Targets: []string{t.place.label()}, Kind: t.kind, Mirror: t.mirror, Selections: selections, QPTable: true,
		Notify: func(line string) { t.log.Info(line) },
	}
	for _, p := range t.policies() {
		request.BufferSize, request.Force = max(request.BufferSize, p.Buffer), request.Force || p.Force
	}
	t.buffer = request.BufferSize
	live, err := source.Open(request)
	if err != nil {
		return err
	}
	for _, i := range live.Interfaces() {
		for _, note := range i.Notes {
			t.log.Info(i.Name + ": " + note)
		}
	}
	t.live, t.installed, t.harvested, t.backOff = live, selections, packet.Stats{Missed: packet.Exactly(0)}, 0
	t.noteQPs(nil, live.QPs())
	t.mu.Lock()
	t.interfaces = live.Interfaces()
	for _, p := range t.policies() {
		p.loss.early = 0
		p.describeFiles()
	}
	t.mu.Unlock()
	t.markActive("")

	ended := make(chan error, 1)
	t.pumpEnded = ended
	go func() { ended <- t.pump(live) }()
	return nil
}

// markActive tells each policy whether it is being captured for, and if not, why.
func (t *tap) markActive(reason string) {
	var started []*policy
	t.mu.Lock()
	for slot, p := range t.policies() {
		active := t.live != nil && slot < len(t.installed) && t.installed[slot].Filter != nil
		why := waitingForTrigger
		if p.busy {
			why = "the port was above max_rate"
		}
		if active && !p.active {
			started = append(started, p)
		}
		p.setActive(active, cmp.Or(reason, why), time.Now())
	}
	t.mu.Unlock()
	for _, p := range started {
		p.log.Info(fmt.Sprintf("capturing on %s (%s)", t.interfaces[0].Name, t.interfaces[0].Source))
	}
}

// closeSource hands over the frames that the source still holds.
func (t *tap) closeSource(reason string) {
	if t.live == nil {
		return
	}
	err := t.live.Stop()
	if pumpErr := <-t.pumpEnded; !errors.Is(pumpErr, io.EOF) {
		err = cmp.Or(err, pumpErr)
	}
	t.release(err, reason)
}

func (t *tap) sourceFailed(err error) {
	t.release(err, "the source had failed")
	t.report(err)
	t.nextOpen = time.Now().Add(lookInterval)
	t.follow(t.place.refresh(time.Now(), true))
}

func (t *tap) release(failure error, reason string) {
	t.harvest()
	if err := cmp.Or(failure, t.live.Close()); err != nil {
		t.log.Warn("the source ended", "target", t.name, "error", err)
	}
	t.live, t.pumpEnded = nil, nil
	if !t.ending {
		t.markActive(reason)
	}
}

// harvest adds to each policy what the source has counted since the last time.
func (t *tap) harvest() {
	if t.live == nil {
		return
	}
	each, err := t.live.Stats()
	if err != nil {
		return // The next harvest covers this stretch too.
	}
	total := packet.Stats{Missed: packet.Exactly(0)}
	for i := range each {
		total.Seen += each[i].Seen
		total.RoCE += each[i].RoCE
		total.Missed = total.Missed.Plus(each[i].Missed)
		for slot := range total.Dropped {
			total.Dropped[slot] += each[i].Dropped[slot]
		}
	}
	last := t.harvested
	t.harvested = total

	t.mu.Lock()
	defer t.mu.Unlock()
	for slot, p := range t.policies() {
		if rise := total.Dropped[slot] - min(total.Dropped[slot], last.Dropped[slot]); rise > 0 {
			p.tally.Dropped += rise
			p.loss.countedAt = time.Now().UnixNano()
		}
		if p.active {
			p.tally.Seen += total.Seen - last.Seen
			p.tally.RoCE += total.RoCE - last.RoCE
			p.tally.Missed = p.tally.Missed.Plus(packet.Count{N: total.Missed.N - last.Missed.N, Known: total.Missed.Known})
		}
	}
}
