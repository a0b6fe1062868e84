package daemon

import (
	"cmp"
	"slices"
	"time"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/source"
)

// setPolicies replaces the tap's policies. One that keeps its name keeps its
// slot, since the frames still in the source's buffer carry the slot's number.
func (t *tap) setPolicies(configs []assignment, all *config.Config) (failure error) {
	reloaded := t.config != all
	t.config = all
	t.remove(func(r *rail) bool {
		return !slices.ContainsFunc(configs, func(c assignment) bool { return c.Name == r.Name })
	})
	t.collectCounts()
	for _, c := range configs {
		slot := slices.IndexFunc(t.slots[:], func(r *rail) bool { return r != nil && r.Name == c.Name })
		if slot >= 0 && t.slots[slot].canBecome(&c.Policy) {
			t.mu.Lock()
			t.slots[slot].become(c)
			t.mu.Unlock()
			continue
		}
		r, err := newRail(t, c)
		if err != nil {
			failure = cmp.Or(failure, err)
			continue
		}
		if slot < 0 {
			slot = slices.Index(t.slots[:], nil)
		}
		r.loss.counted = t.drops()[slot]
		t.mu.Lock()
		if old := t.slots[slot]; old != nil {
			old.retire()
			r.active, r.loss = old.active, old.loss
		}
		t.slots[slot] = r
		r.policy.addRail(r)
		t.mu.Unlock()
	}
	if live := t.supervisor.Live(); reloaded && live != nil && live.FellBack() != nil {
		t.closeSource("nothing could capture on the port") // to try again
	}
	t.supervisor.ResetBackOff()
	t.follow(source.Change{})
	t.checkLink(time.Now())
	t.reconcile(time.Now())
	t.recordTimeline(time.Now())
	t.collectCounts()
	if largest := slices.MaxFunc(configs, func(a, b assignment) int { return cmp.Compare(a.Buffer, b.Buffer) }); reloaded && t.supervisor.Live() != nil && largest.Buffer != t.buffer {
		t.log.Warn("the new buffer size waits for a restart, since reopening the source would lose frames", "target", t.name)
	}
	return failure
}

// remove ends the unwanted policies. It first waits for the frames already selected
// for them, which would otherwise be lost or go to the next policies in their slots.
func (t *tap) remove(unwanted func(*rail) bool) {
	var slots []int
	for slot, r := range t.rails() {
		if unwanted(r) {
			slots = append(slots, slot)
		}
	}
	if len(slots) > 0 && t.supervisor.Live() != nil {
		selections := slices.Clone(t.installed)
		for _, slot := range slots {
			if slot < len(selections) {
				selections[slot] = source.Selection{}
			}
		}
		if t.install(selections) != nil {
			t.closeSource("the filters were being changed")
		}
		t.awaitFrames(time.Now())
		t.collectCounts()
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, slot := range slots {
		t.slots[slot].retire()
		t.slots[slot] = nil
	}
}

func (t *tap) awaitFrames(until time.Time) {
	for ; t.supervisor.Live() != nil && time.Since(until) < 2*time.Second; time.Sleep(5 * time.Millisecond) {
		t.supervisor.Wake()
		t.mu.Lock()
		arrived := t.horizon >= until.UnixNano()
		t.mu.Unlock()
		if arrived {
			return
		}
	}
}
