// Package daemon runs policies: it keeps their sources open, records their
// frames, and turns their triggers into incidents.
package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/daemon/control"
	"github.com/rocecap/rocecap/internal/daemon/fleet"
	"github.com/rocecap/rocecap/internal/daemon/incident"
	"github.com/rocecap/rocecap/internal/daemon/metrics"
	"github.com/rocecap/rocecap/internal/daemon/service"
	"github.com/rocecap/rocecap/internal/daemon/store"
	"github.com/rocecap/rocecap/internal/source"
	"github.com/rocecap/rocecap/internal/version"
	"github.com/rocecap/rocecap/internal/writequeue"
)

// hookGrace is how long a shutdown waits for on_incident commands.
const hookGrace = 5 * time.Second

// ConfigError is a mistake that the user must correct in the configuration.
type ConfigError struct{ error }

func (e ConfigError) Unwrap() error { return e.error }

// shared is what every tap and policy uses.
type shared struct {
	log     *slog.Logger
	store   *store.Store
	fleet   *fleet.Member
	journal *keeper
	// retiring counts the ended policies that are finishing their files, and hooks the running commands.
	retiring, hooks sync.WaitGroup
	hookContext     context.Context
	// hooksNotRun counts those that were still queued at the shutdown.
	hooksNotRun atomic.Uint64
}

// Daemon is a running configuration.
type Daemon struct {
	shared
	logQueue *writequeue.Queue
	path     string
	started  time.Time
	// running is closed when the start has succeeded or failed.
	running chan struct{}

	changing sync.Mutex // held for a whole reload
	stopped  bool
	devices  source.DeviceWatch
	// lookAgain is set if the last listing of the devices failed, or had one without its ports.
	lookAgain bool

	mu                      sync.Mutex
	config                  *config.Config
	policies                []*policy // as in config
	taps                    []*tap
	reloads, reloadFailures uint64
	lastReloadError         string
}

// Run follows the configuration file until ctx ends, and reloads it at each signal.
func Run(ctx context.Context, path string, reload <-chan os.Signal, log Log) (err error) {
	d := &Daemon{shared: shared{log: log.Logger}, logQueue: log.Queue, path: path, started: time.Now(), running: make(chan struct{})}
	c, err := d.load()
	if err != nil {
		return err
	}
	options := store.Options{Directory: c.Directory, Budget: c.DiskBudget, MinFree: c.MinFree, Log: d.log, Analyze: incident.AnalyzeUnfinished}
	if d.store, err = store.Open(options); err != nil {
		return err
	}
	defer d.store.Close()
	defer func() {
		if loss := d.store.Loss(); err == nil && loss != nil {
			err = fmt.Errorf("frames that had been written were lost while it ran: %w", loss)
		}
	}()
	d.journal = startKeeper(d.store, d.log)
	defer d.journal.close()
	d.config, d.fleet = c, fleet.NewMember(fleetHost{d}, d.store, d.log)

	// Requests wait for the start, but a socket that is taken fails before anything is attached.
	d.changing.Lock()
	closeServers, err := d.listen(c)
	if err != nil {
		d.changing.Unlock()
		return err
	}
	defer closeServers()
	var endHooks context.CancelFunc
	d.hookContext, endHooks = context.WithCancel(context.WithoutCancel(ctx))
	defer d.shutDown(endHooks)
	err = d.start(c)
	close(d.running)
	d.changing.Unlock()
	if err != nil {
		return err
	}

	service.Ready()
	go service.Watchdog(ctx, d.alive)
	for {
		select {
		case <-time.After(untilNext(hostInterval)):
			d.followPorts()
		case <-reload:
			_ = d.Reload() // It logs its own failure.
		case <-ctx.Done():
			return nil
		}
	}
}

func (d *Daemon) load() (*config.Config, error) {
	c, err := config.Load(d.path)
	if err == nil {
		err = checkAgainstHost(c)
	}
	if err != nil {
		return nil, ConfigError{err}
	}
	for _, warning := range c.Warnings {
		d.log.Warn(warning)
	}
	return c, nil
}

func (d *Daemon) listen(c *config.Config) (closeAll func(), err error) {
	socket, err := control.Listen(c.Socket, d, d.log)
	if err != nil {
		return nil, err
	}
	if c.Metrics == "" {
		return func() { _ = socket.Close() }, nil
	}
	web, err := metrics.Listen(c.Metrics, d.Status, d.log)
	if err != nil {
		close(d.running) // or a request that is already waiting would hold up Close
		_ = socket.Close()
		return nil, err
	}
	return func() { _, _ = web.Close(), socket.Close() }, nil
}

// start fails if no policy can work, other than for a device that is not there yet.
func (d *Daemon) start(c *config.Config) error {
	d.log.Info("starting", "version", version.String(), "config", d.path, "directory", c.Directory)
	if err := d.apply(c); err != nil {
		return err
	}
	var failures []error
	for _, t := range d.currentTaps() {
		problem := t.currentProblem()
		if problem == nil || errors.Is(problem, os.ErrNotExist) {
			return nil
		}
		failures = append(failures, problem)
	}
	return errors.Join(failures...)
}

func (d *Daemon) currentTaps() []*tap {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.taps
}

func (d *Daemon) currentPolicies() []*policy {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.policies
}

func (d *Daemon) alive() bool {
	return !slices.ContainsFunc(d.currentTaps(), (*tap).isStuck)
}

func (d *Daemon) shutDown(endHooks context.CancelFunc) {
	service.Stopping()
	d.changing.Lock()
	defer d.changing.Unlock()
	d.stopped = true
	closeTaps(d.currentTaps())
	d.retiring.Wait()
	d.fleet.Close()
	defer time.AfterFunc(hookGrace, endHooks).Stop()
	d.hooks.Wait()
	d.log.Info("stopped", "hooks_not_run", d.hooksNotRun.Load(), "log_lines_lost", d.logQueue.State().Lost)
}

func closeTaps(taps []*tap) {
	var closing sync.WaitGroup
	for _, t := range taps {
		closing.Go(t.close)
	}
	closing.Wait()
}

// Snapshot makes an incident of one policy's recent past, or of all that have a recorder.
func (d *Daemon) Snapshot(ctx context.Context, name string) ([]control.Incident, error) {
	<-d.running
	var open []*openIncident
	var failures []error
	var withoutPort error
	for _, p := range d.currentPolicies() {
		if name != "" && p.name != name || p.currentConfig().Recorder == nil {
			continue
		}
		if started, err := p.snapshot(); err == nil {
			open = append(open, started)
		} else if errors.Is(err, errNoPort) {
			withoutPort = err
		} else {
			failures = append(failures, err)
		}
	}
	if len(open) == 0 && errors.Join(failures...) == nil {
		return nil, cmp.Or(withoutPort, d.nothingToSnapshot(name))
	}
	var incidents []control.Incident
	for _, o := range open {
		select {
		case <-o.done:
		case <-ctx.Done():
			return incidents, ctx.Err()
		}
		for _, in := range o.written {
			incidents = append(incidents, resultOf(in))
		}
		failures = append(failures, o.err)
	}
	return incidents, errors.Join(failures...)
}

func (d *Daemon) nothingToSnapshot(name string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	var names []string
	for _, p := range d.config.Policies {
		names = append(names, p.Name)
	}
	if name != "" && !slices.Contains(names, name) {
		return fmt.Errorf("no policy %q: there are %q", name, names)
	}
	return errors.New("nothing is held in memory: add a recorder section to the policy, and reload")
}
