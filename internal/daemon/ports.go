package daemon

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/source"
	"github.com/rocecap/rocecap/rdma"
)

// keepGone is how long a port that only a pattern asked for is kept after it has gone. If a driver restarts in that
// time, the port has its past, and the incident of its going is whole.
const keepGone = time.Minute

// assignment is a policy on one port.
type assignment struct {
	config.Policy
	policy *policy
	// target names the port, and matched says that only a pattern asked for it, so that it need not be there.
	target  string
	matched bool
}

func hasPattern(p config.Policy) bool { return slices.ContainsFunc(p.Devices, config.IsPattern) }

// followPorts gives the policies that have patterns the ports that have come, and takes those that have long gone.
func (d *Daemon) followPorts() {
	d.changing.Lock()
	defer d.changing.Unlock()
	if !slices.ContainsFunc(d.config.Policies, hasPattern) || !d.devices.Changed() && !d.lookAgain && !slices.ContainsFunc(d.taps, (*tap).hasExpired) {
		return
	}
	plan, err := d.plan(d.config)
	if err == nil {
		err = d.carryOut(plan)
	}
	if err != nil {
		d.log.Error("a new port cannot be watched", "error", err)
	}
}

// plan is the taps that a configuration needs, and their policies.
type plan struct {
	config   *config.Config
	policies []*policy
	taps     []*tap
	assigned map[*tap][]assignment
}

// plan changes nothing, but has the running taps look for their ports again, which may have been renamed.
func (d *Daemon) plan(c *config.Config) (*plan, error) {
	var devices []rdma.Device
	if slices.ContainsFunc(c.Policies, hasPattern) {
		for _, t := range d.taps {
			_ = t.do(func() error { t.follow(t.locator.Refresh(time.Now(), false)); return nil }) // No tap ends during a change.
		}
		var err error
		devices, err = rdma.Devices()
		d.lookAgain = err != nil || slices.ContainsFunc(devices, func(device rdma.Device) bool { return len(device.Ports) == 0 })
		if err != nil {
			return nil, err
		}
	}
	pl := &plan{config: c, assigned: map[*tap][]assignment{}}
	for _, wanted := range c.Policies {
		p := newPolicy(&d.shared, wanted.Name)
		if i := slices.IndexFunc(d.policies, func(old *policy) bool { return old.name == wanted.Name }); i >= 0 {
			p = d.policies[i]
		}
		pl.policies = append(pl.policies, p)
		targets := source.Expand(wanted.Targets(), devices)
		if len(targets) > 1 && wanted.Disturbs() && hasPattern(wanted) {
			return nil, ConfigError{fmt.Errorf("policy %s: with mirror or force, auto needs a host with one RDMA port: name one of %s", wanted.Name, strings.Join(targets, ", "))}
		}
		for _, target := range targets {
			a := assignment{wanted, p, target, !slices.Contains(wanted.Targets(), target)}
			if a.matched && a.Source == string(source.IBDump) && !isInfiniBand(target, devices) {
				a.Source = string(source.Auto)
			}
			d.place(pl, a)
		}
		for _, r := range p.currentRails() {
			if a := (assignment{wanted, p, r.target, true}); hasPattern(wanted) && r.lingers() {
				a.Source, a.Mirror = r.Source, r.Mirror
				pl.add(r.tap, a)
			}
		}
	}
	for _, t := range pl.taps {
		if err := checkTogether(pl.assigned[t]); err != nil {
			return nil, ConfigError{err}
		}
	}
	pl.shareDisk()
	return pl, nil
}

func isInfiniBand(target string, devices []rdma.Device) bool {
	return slices.ContainsFunc(devices, func(d rdma.Device) bool {
		return slices.ContainsFunc(d.Ports, func(port rdma.Port) bool { return port.InfiniBand && port.String() == target })
	})
}

// shareDisk shortens the routine files of policies on many ports, whose open files could otherwise take the whole budget.
func (pl *plan) shareDisk() {
	var recordings []*assignment
	for _, t := range pl.taps {
		for i := range pl.assigned[t] {
			if a := &pl.assigned[t][i]; a.Record != nil {
				recordings = append(recordings, a)
			}
		}
	}
	for _, a := range recordings {
		if share := pl.config.DiskBudget / int64(2*len(recordings)); a.SpansPorts() && a.Record.RotateSize > share {
			a.Record = new(*a.Record)
			a.Record.RotateSize = share
		}
	}
}

// place keeps a policy on the tap that it has, if it can, and otherwise puts it with those that capture the same
// port in the same way.
func (d *Daemon) place(pl *plan, a assignment) {
	candidates := slices.DeleteFunc(slices.Concat(d.taps, pl.taps), func(t *tap) bool { return !t.capturesAs(&a.Policy) })
	wanted := sync.OnceValue(func() *tap { return newTap(&d.shared, a) })
	for _, suits := range []func(*tap) bool{
		func(t *tap) bool { return a.matched && t.currentLabel() == a.target },
		func(t *tap) bool { return t.runs(a) },
		func(t *tap) bool { return t.name == a.target },
		func(t *tap) bool { return wanted().label != "" && t.currentLabel() == wanted().label },
	} {
		if i := slices.IndexFunc(candidates, suits); i >= 0 {
			pl.add(candidates[i], a)
			return
		}
	}
	pl.add(wanted(), a)
}

// add runs a policy once on a port that it names twice.
func (pl *plan) add(t *tap, a assignment) {
	if !slices.Contains(pl.taps, t) {
		pl.taps = append(pl.taps, t)
	}
	if i := slices.IndexFunc(pl.assigned[t], func(other assignment) bool { return other.policy == a.policy }); i < 0 {
		pl.assigned[t] = append(pl.assigned[t], a)
	} else if !a.matched {
		pl.assigned[t][i] = a
	}
}

// carryOut hands each tap its policies. New taps start before old ones end, so that a policy which moves to another
// source misses nothing.
func (d *Daemon) carryOut(pl *plan) error {
	for i, p := range pl.policies {
		p.configure(pl.config.Policies[i])
	}
	old, failures := d.taps, make([]error, len(pl.taps))
	var applying sync.WaitGroup
	for i, t := range pl.taps {
		if !slices.Contains(old, t) {
			go t.controlLoop()
		}
		applying.Go(func() { failures[i] = t.do(func() error { return t.setPolicies(pl.assigned[t], pl.config) }) })
	}
	applying.Wait()
	d.mu.Lock()
	d.config, d.policies, d.taps = pl.config, pl.policies, pl.taps
	d.mu.Unlock()
	closeTaps(slices.DeleteFunc(slices.Clone(old), func(t *tap) bool { return slices.Contains(pl.taps, t) }))
	d.fleet.Resurvey()
	return errors.Join(failures...)
}

// lingers reports whether the rail is kept although its port has gone.
func (r *rail) lingers() bool {
	r.tap.mu.Lock()
	defer r.tap.mu.Unlock()
	return r.isGone() && !r.hasExpired()
}

// isGone and hasExpired need the tap's mutex.
func (r *rail) isGone() bool { return r.matched && !r.tap.awaySince.IsZero() }

func (r *rail) hasExpired() bool {
	return r.isGone() && time.Since(r.tap.awaySince) > keepGone && !r.hasIncident()
}

func (t *tap) hasExpired() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.ContainsFunc(t.slots[:], func(r *rail) bool { return r != nil && r.hasExpired() })
}
