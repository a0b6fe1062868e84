package daemon

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/daemon/service"
	"github.com/rocecap/rocecap/internal/daemon/trigger"
	"github.com/rocecap/rocecap/internal/host/counters"
	"github.com/rocecap/rocecap/internal/source"
	"github.com/rocecap/rocecap/rdma"
)

// Reload follows the file as it is now. If that has a mistake, nothing changes.
func (d *Daemon) Reload() error {
	d.changing.Lock()
	defer d.changing.Unlock()
	if d.stopped {
		return errors.New("the daemon is stopping")
	}
	service.Reloading()
	defer service.Ready()

	c, err := d.load()
	if err == nil {
		err = needsRestart(d.config, c)
	}
	if err == nil {
		err = d.apply(c)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if err != nil && c == d.config {
		err = fmt.Errorf("%w\nthe rest of the new configuration is in force", err)
	} else if err != nil {
		err = fmt.Errorf("%w\nthe daemon keeps its old configuration", err)
	}
	if err != nil {
		d.reloadFailures++
		d.lastReloadError = err.Error()
		d.log.Error("reload failed", "error", err)
		return err
	}
	d.reloads++
	d.lastReloadError = ""
	d.log.Info("reloaded", "policies", len(c.Policies))
	return nil
}

func needsRestart(old, c *config.Config) error {
	var mistakes []error
	for _, key := range []struct{ name, old, now string }{
		{"directory", old.Directory, c.Directory}, {"socket", old.Socket, c.Socket}, {"metrics", old.Metrics, c.Metrics},
	} {
		if key.old != key.now {
			mistakes = append(mistakes, fmt.Errorf("%s: cannot change from %q while running: restart the daemon", key.name, key.old))
		}
	}
	return errors.Join(mistakes...)
}

// checkAgainstHost finds the triggers that can never fire on the devices that are here.
func checkAgainstHost(c *config.Config) error {
	var mistakes []error
	found := map[string]func() (rdma.Target, error){} // Finding one reads whole GID tables.
	for i, p := range c.Policies {
		if !watchesCounters(&p) && p.Target() != config.AutoDevice {
			continue
		}
		if found[p.Target()] == nil {
			found[p.Target()] = sync.OnceValues(func() (rdma.Target, error) { return source.Find(p.Target()) })
		}
		target, err := found[p.Target()]()
		if errors.Is(err, source.ErrSeveralPorts) {
			mistakes = append(mistakes, fmt.Errorf("policies[%d].device: %w", i, err))
		}
		if err != nil {
			continue
		}
		sampler := counters.NewSampler(target)
		triggers, _ := trigger.Applicable(&p, sampler)
		if _, err := trigger.NewCounters(triggers, sampler, 0); errors.Is(err, trigger.ErrNeverFires) {
			mistakes = append(mistakes, fmt.Errorf("policies[%d].triggers: %w", i, err))
		}
		sampler.Close()
	}
	return errors.Join(mistakes...)
}

func watchesCounters(p *config.Policy) bool {
	return slices.ContainsFunc(p.Triggers, func(t config.Trigger) bool { return t.Counter != "" })
}

// apply hands each tap its policies. New taps start before old ones end, so
// that a policy which moves to another source misses nothing.
func (d *Daemon) apply(c *config.Config) error {
	old := d.currentTaps()
	taps, assigned := d.assign(c.Policies, old)
	for _, t := range taps {
		if err := checkTogether(assigned[t]); err != nil {
			return ConfigError{err}
		}
	}
	keep := map[string]time.Duration{}
	for _, p := range c.Policies {
		keep[p.Name] = 0
		if p.Record != nil {
			keep[p.Name] = p.Record.Keep
		}
	}
	if err := d.store.Configure(c.DiskBudget, c.MinFree, keep); err != nil {
		return err
	}

	failures := make([]error, len(taps))
	var applying sync.WaitGroup
	for i, t := range taps {
		if !slices.Contains(old, t) {
			go t.controlLoop()
		}
		configure := func() error { return t.setPolicies(assigned[t], c.PollInterval) }
		applying.Go(func() { failures[i] = t.do(configure) })
	}
	applying.Wait()
	d.mu.Lock()
	d.config, d.taps = c, taps
	d.mu.Unlock()
	closeTaps(slices.DeleteFunc(slices.Clone(old), func(t *tap) bool { return slices.Contains(taps, t) }))
	d.fleet.Configure(c.Fleet)
	return errors.Join(failures...)
}

// assign keeps each policy on the tap that it has, if it can, and otherwise
// puts it with those that capture the same port in the same way.
func (d *Daemon) assign(policies []config.Policy, old []*tap) (taps []*tap, assigned map[*tap][]config.Policy) {
	assigned = map[*tap][]config.Policy{}
	for _, p := range policies {
		candidates := slices.Concat(old, taps)
		i := slices.IndexFunc(candidates, func(t *tap) bool { return t.runs(&p) })
		if i < 0 {
			i = slices.IndexFunc(candidates, func(t *tap) bool { return t.name == p.Target() && string(t.kind) == p.Source && t.mirror == p.Mirror })
		}
		if i < 0 {
			wanted := newTap(&d.shared, &p)
			if i = slices.IndexFunc(candidates, wanted.capturesLike); i < 0 {
				i, candidates = len(candidates), append(candidates, wanted)
			}
		}
		t := candidates[i]
		if !slices.Contains(taps, t) {
			taps = append(taps, t)
		}
		assigned[t] = append(assigned[t], p)
	}
	return taps, assigned
}
