package daemon

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/rocecap/rocecap/internal/daemon/incident"
	"github.com/rocecap/rocecap/internal/daemon/trigger"
	"github.com/rocecap/rocecap/packet"
)

// fire opens an incident that nothing writes, and returns where its ending goes.
func (m *ringModel) fire() chan incident.Ending {
	r := m.tap.slots[0]
	r.policy.gate.Offer(trigger.Snapshot(time.Now()), false)
	r.policy.open = &openIncident{from: time.Now(), closed: make(chan struct{})}
	p := r.policy.open.invite(r)
	p.snapshot, p.begun, r.invited, r.parts = r.recorder.Snapshot(0), time.Now(), nil, []*part{p}
	m.t.Cleanup(p.snapshot.Close)
	return p.ending
}

func TestAnIncidentWaitsForTheFramesOfASourceThatIsBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newRingModel(t, 1, "qpn 2")
		p, fired := m.tap.slots[0].policy, time.Now()
		m.fire()
		time.Sleep(time.Second)
		must(t, m.tap.Consume(&packet.Batch{Horizon: fired.UnixNano() - 1}))
		if p.open == nil {
			t.Fatal("it ended while frames from before its trigger were waiting")
		}
		if m.read(1); p.open != nil {
			t.Error("it is still open after the source has caught up")
		}
	})
}

// flow sends and reads a frame on the first interface every 10 ms.
func (m *ringModel) flow(frames int) {
	for range frames {
		time.Sleep(10 * time.Millisecond)
		m.send(0, 1)
		m.read(modelRoom)
	}
}

func TestAnIncidentHasTheLossThatIsToldAfterItsLastFrame(t *testing.T) {
	type late struct {
		gaps    int
		frames  uint64
		unknown bool
		blind   string
	}
	for name, c := range map[string]struct {
		interfaces int
		filters    []string
		before     func(*ringModel)
		// after gets a time just before the incident's end.
		after func(m *ringModel, then time.Time)
		want  late
	}{
		"a NIC's gap, whose end the frames have yet to reach": {1, []string{""}, func(*ringModel) {}, func(m *ringModel, then time.Time) {
			m.tell(packet.Gap{From: then.UnixNano(), To: time.Now().Add(400 * time.Millisecond).UnixNano(), Frames: packet.Exactly(7)})
		}, late{gaps: 1, frames: 7}},
		"a gap after the end": {1, []string{""}, func(*ringModel) {}, func(m *ringModel, _ time.Time) {
			m.tell(m.overflow(0, 0))
		}, late{}},
		"drops after the end": {1, []string{""}, func(*ringModel) {}, func(m *ringModel, _ time.Time) {
			m.read(modelRoom)
			m.send(0, modelRoom+5)
			time.Sleep(time.Duration(dropInterval)) // They are counted before the frames ahead of them are dispatched.
			m.awaitQuiet()
		}, late{}},
		"drops on a bond's other member": {2, []string{""}, func(m *ringModel) { m.send(1, modelRoom+5); m.read(modelRoom) },
			func(m *ringModel, _ time.Time) { m.send(1, 1) }, late{gaps: 2, frames: 5}},
		"a filter's share of a socket's drops": {1, []string{"qpn 2", ""}, func(m *ringModel) { m.tell(m.overflow(300, 0)) },
			func(m *ringModel, _ time.Time) { m.flow(20); m.dropped[0] += 100 }, late{gaps: 1, frames: 100}},
		"a source that had gone": {1, []string{""}, func(*ringModel) {}, func(m *ringModel, then time.Time) {
			m.tap.installed = nil
			m.tap.markActive("away", then)
		}, late{gaps: 1, blind: "away"}},
		"a counter that was reset": {1, []string{""}, func(*ringModel) {}, func(m *ringModel, _ time.Time) {
			m.tap.slots[0].noteMissedKnown(false, time.Now())
		}, late{unknown: true}},
	} {
		run := func(t *testing.T) {
			m := newRingModel(t, c.interfaces, c.filters...)
			c.before(m)
			then, ending := time.Now(), m.fire()
			m.flow(1)
			m.tap.askForLoss()
			c.after(m, then)
			if m.flow(40); len(ending) == 0 {
				t.Fatal("the incident has not ended")
			}
			e := <-ending
			got := late{gaps: len(e.Gaps), unknown: !e.KnowsMissed, blind: e.Blind}
			for _, gap := range e.Gaps {
				got.frames += gap.Frames.N
			}
			if got != c.want {
				t.Errorf("got %+v, want %+v: %+v", got, c.want, e.Gaps)
			}
		}
		t.Run(name, func(t *testing.T) { synctest.Test(t, run) })
	}
}

func TestAnIncidentWaitsForABusyControlLoopButNotForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newRingModel(t, 1, "")
		ending := m.fire()
		if m.flow(100); len(ending) > 0 {
			t.Error("it ended before the source had been asked for its loss")
		}
		if m.flow(400); len(ending) == 0 {
			t.Error("it has not ended")
		}
	})
}
