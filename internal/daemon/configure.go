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
func (t *tap) setPolicies(configs []config.Policy, poll time.Duration) (failure error) {
	t.poll = poll
	t.remove(func(p *policy) bool {
		return !slices.ContainsFunc(configs, func(c config.Policy) bool { return c.Name == p.Name })
	})
	t.collectCounts()
	for _, c := range configs {
		slot := slices.IndexFunc(t.slots[:], func(p *policy) bool { return p != nil && p.Name == c.Name })
		if slot >= 0 && t.slots[slot].canBecome(&c) {
			t.mu.Lock()
			t.slots[slot].become(c)
			t.mu.Unlock()
			continue
		}
		p, err := newPolicy(t, c)
		if err != nil {
			failure = cmp.Or(failure, err)
			continue
		}
		if slot < 0 {
			slot = slices.Index(t.slots[:], nil)
		}
		p.loss.counted = t.drops()[slot]
		t.mu.Lock()
		if old := t.slots[slot]; old != nil {
			old.retire()
			p.active, p.loss, p.hookState = old.active, old.loss, old.hookState
		}
		t.slots[slot] = p
		t.mu.Unlock()
	}
	t.supervisor.ResetBackOff()
	t.follow(source.Change{})
	t.checkLink(time.Now())
	t.reconcile(time.Now())
	t.collectCounts()
	if largest := slices.MaxFunc(configs, func(a, b config.Policy) int { return cmp.Compare(a.Buffer, b.Buffer) }); t.supervisor.Live() != nil && largest.Buffer != t.buffer {
		t.log.Warn("the new buffer size waits for a restart, since reopening the source would lose frames", "target", t.name)
	}
	return failure
}

// remove ends the unwanted policies. It first waits for the frames already selected
// for them, which would otherwise be lost or go to the next policies in their slots.
func (t *tap) remove(unwanted func(*policy) bool) {
	var slots []int
	for slot, p := range t.policies() {
		if unwanted(p) {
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
		t.mu.Lock()
		arrived := t.horizon >= until.UnixNano()
		t.mu.Unlock()
		if arrived {
			return
		}
	}
}
