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

// checkAgainstHost finds the triggers that can never fire on the devices that are here. A pattern's ports may be of
// different makes, so one of them is enough.
func checkAgainstHost(c *config.Config) error {
	var mistakes []error
	var devices []rdma.Device
	if slices.ContainsFunc(c.Policies, hasPattern) {
		devices, _ = rdma.Devices() // Starting the policies tells of an error.
	}
	found := map[string]func() (rdma.Target, error){} // Finding one reads whole GID tables.
	for i, p := range c.Policies {
		if !watchesCounters(&p) {
			continue
		}
		var mistake error
		for _, name := range source.Expand(p.Targets(), devices) {
			if found[name] == nil {
				found[name] = sync.OnceValues(func() (rdma.Target, error) { return rdma.Resolve(name) })
			}
			if target, err := found[name](); err == nil {
				if mistake = neverFires(&p, target); mistake == nil {
					break
				}
			}
		}
		if mistake != nil {
			mistakes = append(mistakes, fmt.Errorf("policies[%d].triggers: %w", i, mistake))
		}
	}
	return errors.Join(mistakes...)
}

func neverFires(p *config.Policy, target rdma.Target) error {
	sampler := counters.NewSampler(target)
	defer sampler.Close()
	triggers, _ := trigger.Applicable(p, sampler)
	if _, err := trigger.NewCounters(triggers, sampler, 0); errors.Is(err, trigger.ErrNeverFires) {
		return err
	}
	return nil
}

func watchesCounters(p *config.Policy) bool {
	return slices.ContainsFunc(p.Triggers, func(t config.Trigger) bool { return t.Counter != "" })
}

func (d *Daemon) apply(c *config.Config) error {
	plan, err := d.plan(c)
	if err != nil {
		return err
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
	defer d.fleet.Configure(c.Fleet)
	return d.carryOut(plan)
}
