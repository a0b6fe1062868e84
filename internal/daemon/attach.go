package daemon

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/source"
	"github.com/rocecap/rocecap/packet"
)

// reconcile opens, changes or closes the source, so that it selects the frames
// of the policies that want them now. What fails is reported, and tried again.
func (t *tap) reconcile(now time.Time) {
	var selections []source.Selection
	t.mu.Lock()
	for slot, r := range t.rails() {
		if r.wantsFrames() {
			selections = append(selections, make([]source.Selection, slot-len(selections))...)
			selections = append(selections, r.selection())
		}
	}
	t.mu.Unlock()

	switch {
	case len(selections) == 0:
		t.closeSource("")
	case t.supervisor.Live() != nil && t.isSniffing() && t.wantsBudget() != t.budgeted:
		t.closeSource("the arm setting was being changed")
		t.reconcile(now)
	case t.supervisor.Live() != nil:
		if err := t.install(selections); err != nil {
			// Frames must not be recorded under a filter that did not select them.
			t.closeSource("the filters could not be changed")
			t.report(err)
			return
		}
		t.markActive("", time.Now())
	case t.locator.Err == nil && t.supervisor.Due(now):
		t.report(t.openSource(selections))
	}
}

// takesNoFrames and isSniffing need the mutex, except in the control loop.
func (t *tap) takesNoFrames() bool { return t.interfaces[0].Source == string(source.None) }

func (t *tap) isSniffing() bool { return t.interfaces[0].Source == string(source.Verbs) }

// wantsBudget reports whether the sniffer may stand by. It may not if any policy wants every frame.
func (t *tap) wantsBudget() (wanted bool) {
	for _, r := range t.rails() {
		if !r.Budgeted && !r.OnTrigger {
			return false
		}
		wanted = wanted || r.Budgeted
	}
	return wanted
}

func (t *tap) install(selections []source.Selection) error {
	if slices.Equal(selections, t.installed) {
		return nil
	}
	t.collectCounts()
	return t.reselect(selections, t.supervisor.Live().Select)
}

// reselect changes the source's filters. A policy's frames stop carrying the drops before another policy's frames can
// be among them, and start again only after.
func (t *tap) reselect(selections []source.Selection, apply func([]source.Selection) error) error {
	t.mu.Lock()
	for slot, r := range t.rails() {
		r.loss.carries = r.loss.carries && ownsAllDrops(selections, slot)
	}
	t.mu.Unlock()
	if err := apply(selections); err != nil {
		return err
	}
	t.installed = selections
	t.mu.Lock()
	defer t.mu.Unlock()
	for slot, r := range t.rails() {
		if !r.loss.carries && ownsAllDrops(selections, slot) {
			r.loss.carries, r.loss.carriesFrom = true, time.Now().UnixNano()
		}
	}
	return nil
}

func (t *tap) openSource(selections []source.Selection) error {
	request := source.Request{
		Targets: []string{t.locator.Label()}, Kind: t.kind, Mirror: t.mirror, Selections: selections, QPs: &t.qps,
		Budgeted: t.wantsBudget(),
		Notify:   func(line string) { t.log.Info(line) },
	}
	for _, r := range t.rails() {
		request.BufferSize, request.Force = max(request.BufferSize, r.Buffer), request.Force || r.Force
		request.FallBack = request.FallBack || r.recorder != nil
	}
	t.buffer, t.budgeted, t.installed = request.BufferSize, request.Budgeted, selections
	err := t.supervisor.Open(request)
	if err != nil {
		t.installed = nil
		t.beginOutages("its source could not be opened")
	}
	t.collectCounts() // to learn whether the source counts what it misses
	return err
}

// beginOutages is for the rails that have never had a source, and so have no outage yet.
func (t *tap) beginOutages(reason string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, r := range t.rails() {
		if r.outage.Reason == "" {
			r.outage = packet.Gap{From: time.Now().UnixNano(), Reason: reason}
		}
	}
}

// Opened prepares the policies for a new source's frames.
func (t *tap) Opened(live *source.Live) error {
	t.dispatchBeat.Store(int64(sinceStart()))
	if cause := live.FellBack(); cause != nil {
		t.log.Error("nothing can capture on this port, so its incidents will have only the QP journal and the timeline", "error", cause)
	}
	t.mu.Lock()
	t.live = live
	t.bufferMemory = config.Policy{Source: live.Interfaces()[0].Source, Buffer: t.buffer}.SourceBuffer()
	t.mu.Unlock()
	t.beginSource(live.Interfaces())
	return nil
}

func (t *tap) beginSource(interfaces []packet.Interface) {
	t.mu.Lock()
	t.interfaces, t.lastFrames = interfaces, make([]int64, len(interfaces))
	for slot, r := range t.rails() {
		r.loss.carries, r.loss.carriesFrom = ownsAllDrops(t.installed, slot), 0
		r.loss.early, r.loss.uncounted = 0, packet.Gap{}
		r.describeFiles()
	}
	t.mu.Unlock()
	t.markActive("", time.Now())
}

// markActive tells each policy whether the source selects its frames. Those for which that ends begin a gap.
func (t *tap) markActive(reason string, since time.Time) {
	var started []*rail
	t.mu.Lock()
	for slot, r := range t.rails() {
		active := slot < len(t.installed) && t.installed[slot].Filter != nil
		why := waitingForTrigger
		if r.busy {
			why = "the port was above max_rate"
		}
		if active && !r.active {
			started = append(started, r)
		}
		r.setActive(active, cmp.Or(reason, why), since)
	}
	t.mu.Unlock()
	for _, r := range started {
		if t.takesNoFrames() {
			r.log.Info("watching " + t.interfaces[0].Name + " without frames")
		} else {
			r.log.Info("capturing on " + source.Describe(t.interfaces[:1]))
		}
	}
}

// loseSource closes a source that stopped taking frames some time before that was noticed.
func (t *tap) loseSource(reason string) {
	t.supervisor.EndedAfter(t.locator.Confirmed())
	t.closeSource(reason)
}

// closeSource first dispatches the frames that the source still holds.
func (t *tap) closeSource(reason string) {
	if t.supervisor.Live() == nil {
		return
	}
	failure, err := t.supervisor.Close(reason)
	t.dispatchBeat.Store(math.MaxInt64)
	if err = cmp.Or(failure, err); err != nil {
		t.log.Warn("the source ended", "target", t.name, "error", err)
	}
	t.collectCounts()
	t.mu.Lock()
	t.live, t.bufferMemory = nil, 0
	for _, r := range t.rails() {
		r.recordAllLoss()
	}
	t.mu.Unlock()
	if t.installed = nil; !t.ending {
		t.markActive(reason, t.supervisor.Outage().Since)
	}
}

// collectCounts adds to each policy what the source has counted since the last time.
func (t *tap) collectCounts() {
	t.countDrops()
	counts, err := t.supervisor.TakeCounts()
	if err != nil {
		return // The next call covers this stretch too.
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, r := range t.rails() {
		if r.active {
			r.counts.Seen += counts.Seen
			r.counts.RoCE += counts.RoCE
		}
		r.noteMissedKnown(counts.Missed.Known || !r.active, time.Now())
	}
}
