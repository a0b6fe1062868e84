// Package monitor measures what goes through a host's RDMA ports, an interval at a time. It draws nothing.
package monitor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/internal/source"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/rdma"
)

// Options say what to measure.
type Options struct {
	// Devices come before the request's targets. With neither, it is every RDMA port.
	Devices source.Devices
	// Request's selections and notices are the Monitor's to set.
	Request  source.Request
	Filter   *filter.Filter
	Interval time.Duration
	// Once ends after one interval.
	Once bool
	// NoCapture opens no source.
	NoCapture bool
	// Interactive keeps the recent past for Save, and ends without a last sample.
	Interactive bool
	// Notify gets each line for the user as it arises, from any goroutine. It may be nil.
	Notify func(line string)
}

// Monitor is the ports being watched. Each has a source of its own, so one that cannot capture does not stop the others.
type Monitor struct {
	options Options
	ports   []*port
	// sampledAt is when the interval began.
	sampledAt time.Time

	// saving is held while the past is read, so that Close lets a file be finished.
	saving sync.Mutex
	closed bool
}

// New finds the ports, and opens nothing yet. It fails only if there is nothing to watch.
func New(options Options) (*Monitor, error) {
	if runtime.GOOS != "linux" {
		return nil, errors.New("top needs Linux: run it on the host that has the RDMA ports")
	}
	if options.Notify == nil {
		options.Notify = func(string) {}
	}
	options.Request.Selections = []source.Selection{{Filter: options.Filter, Snap: packet.SnapHeaders}}
	m := &Monitor{options: options}
	if err := m.findPorts(); err != nil {
		return nil, err
	}
	return m, nil
}

// Outline returns what is known before Open: the ports and their states.
func (m *Monitor) Outline() *Sample {
	s := m.newSample(time.Now())
	s.Opening = true
	for _, p := range m.ports {
		state := p.target.Port.State
		if p.target.Device == nil {
			state = netdevState(p.target.Netdev)
		}
		s.Ports = append(s.Ports, Port{Name: p.name, Netdev: unlessZero(p.target.Netdev), State: state})
	}
	return s
}

// Open opens what sources it can, and returns the ports as they are then, with nothing measured yet.
func (m *Monitor) Open() *Sample {
	var all sync.WaitGroup
	for _, p := range m.ports {
		all.Go(p.open)
	}
	all.Wait()
	m.followQPs()
	m.refreshQPs()
	first := m.samplePorts()
	var capturing []string
	for i, p := range m.ports {
		if live := p.tap.supervisor.Live(); live != nil {
			first.Ports[i].Capture = p.tap.describe(live)
			capturing = append(capturing, p.name+" ("+first.Ports[i].Capture.Source+")")
		} else {
			first.Connections = p.appendQPs(first.Connections, p.qps)
		}
	}
	if len(capturing) > 0 {
		m.options.Notify("capturing on " + strings.Join(capturing, ", ") + ", snap headers")
	}
	return first
}

func (m *Monitor) findPorts() error {
	devices := m.options.Devices
	everything := len(devices)+len(m.options.Request.Targets) == 0
	if everything {
		devices = source.Devices{config.AllDevices}
	}
	names, _, err := devices.Targets()
	if everything && errors.Is(err, os.ErrNotExist) {
		return fmt.Errorf("%w; or name a netdev with -i", err)
	} else if err != nil {
		return err
	}
	names = append(names, m.options.Request.Targets...)
	for _, name := range names {
		target, err := rdma.Resolve(name)
		if err != nil {
			return err
		}
		i := slices.IndexFunc(m.ports, func(p *port) bool { return p.name == nameOf(target) })
		if i < 0 {
			i, m.ports = len(m.ports), append(m.ports, newPort(target, &m.options))
		}
		m.ports[i].request.Targets = append(m.ports[i].request.Targets, name)
	}
	return nil
}

// Run follows Open, and hands over a sample for each interval. When the context ends it detaches, and hands over a last, shorter one.
func (m *Monitor) Run(ctx context.Context, emit func(*Sample) error) error {
	// Stop on another goroutine, so that the sources detach even while emit blocks.
	defer context.AfterFunc(ctx, m.stop)()
	intervals := time.NewTicker(m.options.Interval)
	defer intervals.Stop()
	for {
		select {
		case <-ctx.Done():
		case <-intervals.C:
		}
		last := m.options.Once || ctx.Err() != nil
		if last && m.options.Interactive {
			return nil
		}
		if err := emit(m.sample(last)); err != nil || last {
			return err
		}
	}
}

func (m *Monitor) stop() {
	var all sync.WaitGroup
	for _, p := range m.ports {
		all.Go(p.tap.supervisor.Stop)
	}
	all.Wait()
}

func (m *Monitor) sample(last bool) *Sample {
	if last {
		m.stop()
	}
	s := m.samplePorts()
	if last {
		m.listQPsAtLast()
	}
	m.refreshQPs()
	for i, p := range m.ports {
		p.sampleQPs(&s.Ports[i]) // again, now that they are up to date
		first := len(s.Connections)
		s.Connections = p.appendConnections(s.Connections, &s.Ports[i], last)
		s.Failed = append(s.Failed, p.markFailures(s.Connections[first:], s.Time)...)
	}
	return s
}

func (m *Monitor) newSample(now time.Time) *Sample {
	return &Sample{Schema: Schema, Time: now.UTC(), Filter: m.options.Filter.String(), Connections: []Connection{}, Failed: []Connection{}}
}

func (m *Monitor) samplePorts() *Sample {
	now := time.Now()
	s := m.newSample(now)
	if !m.sampledAt.IsZero() {
		s.Seconds = now.Sub(m.sampledAt).Seconds()
	}
	m.sampledAt = now
	var devices []rdma.Device
	if slices.ContainsFunc(m.ports, func(p *port) bool { return p.target.Device != nil }) {
		devices, _ = rdma.Devices() // A port that is not among them is shown as gone.
	}
	for _, p := range m.ports {
		s.Ports = append(s.Ports, p.sample(devices))
	}
	return s
}

// Close detaches, and restores what was changed on the host. Run must have returned.
func (m *Monitor) Close() error {
	m.stop()
	var failures []error
	for _, p := range m.ports {
		_, err := p.tap.supervisor.Close("") // The last sample has reported any failure.
		failures = append(failures, err)
	}
	m.stopFollowingQPs()
	m.saving.Lock()
	defer m.saving.Unlock()
	m.closed = true
	for _, p := range m.ports {
		p.tap.release()
		p.sampler.Close()
	}
	return errors.Join(failures...)
}
