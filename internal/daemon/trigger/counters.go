package trigger

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/host/counters"
	"github.com/rocecap/rocecap/internal/text"
)

const (
	// evidenceInterval is how often to read a counter that only qp-error needs. QPs are not listed more often either.
	evidenceInterval = time.Second
	// historySlack covers the time for which an incident is open and being written.
	historySlack = 5 * time.Minute
	// shownEthtool bounds the names in an error, as a netdev can have thousands.
	shownEthtool = 40
)

// ErrNeverFires means that a trigger selects no counter that can be read.
var ErrNeverFires = errors.New("can never fire")

// Counters watches the counters of one policy's triggers.
type Counters struct {
	watched []*watched
	// fatal is when a counter of the fatal class was last seen to rise, in Unix nanoseconds.
	fatal atomic.Int64
	// unreported is the same for a rise that fired no counter trigger.
	unreported atomic.Int64
	// reported is when one last did.
	reported time.Time
	coverage *counters.Coverage
}

type watched struct {
	counters.Series
	// windows is empty for a counter that is only evidence for qp-error.
	windows []window
	fatal   bool
}

// NewCounters finds the triggers' counters and takes their baselines. history is how far back an incident reaches.
func NewCounters(triggers []config.Trigger, s *counters.Sampler, history time.Duration) (*Counters, error) {
	c := &Counters{}
	now := time.Now()
	port := s.PortCounters()
	c.coverage = s.Coverage()
	ethtool := sync.OnceValue(func() []counters.Counter { return s.EthtoolCounters(now) })
	byName := map[[2]string]*watched{}
	watch := func(k counters.Counter) *watched {
		key := [2]string{k.Port, k.Name}
		if byName[key] == nil {
			w := &watched{Series: counters.Series{Counter: k, Keep: history + historySlack}}
			w.fatal = len(port) > 0 && k.Port == port[0].Port && counters.Selects(counters.Fatal, k.Name)
			_, _ = w.Poll(now) // If it cannot be read now, a later poll takes the baseline.
			byName[key], c.watched = w, append(c.watched, w)
		}
		return byName[key]
	}
	var errs []error
	for i := range triggers {
		t := &triggers[i]
		if t.Event == config.EventQPError {
			for _, k := range selected(counters.Fatal, port, ethtool) {
				watch(k)
			}
		}
		if t.Counter == "" {
			continue
		}
		readable := false
		for _, k := range selected(t.Counter, port, ethtool) {
			w := watch(k)
			w.windows = append(w.windows, window{rule: ruleOf(t)})
			readable = readable || !w.ReadAt.IsZero()
		}
		if !readable {
			errs = append(errs, neverFires(t.Counter, port, ethtool(), now))
		}
	}
	if errs != nil {
		return nil, errors.Join(errs...)
	}
	return c, nil
}

// selected returns the counters that a pattern stands for. It lists the costly ethtool counters only if the pattern
// is neither a class nor the name of one of the port's.
func selected(pattern string, port []counters.Counter, ethtool func() []counters.Counter) []counters.Counter {
	candidates := slices.Clone(port)
	if !counters.IsClass(pattern) && !slices.ContainsFunc(port, func(k counters.Counter) bool { return k.Name == pattern }) {
		candidates = append(candidates, ethtool()...)
	}
	return slices.DeleteFunc(candidates, func(k counters.Counter) bool { return !counters.Selects(pattern, k.Name) })
}

func neverFires(pattern string, port, ethtool []counters.Counter, now time.Time) error {
	var known, lists []string
	for i, group := range [][]counters.Counter{port, ethtool} {
		var names []string
		for _, k := range group {
			if counters.Selects(pattern, k.Name) {
				if _, err := k.Read(now); err != nil {
					return fmt.Errorf("counter %s %w: %w", text.Quote(pattern), ErrNeverFires, err)
				}
			}
			names = append(names, k.Name)
		}
		if names = slices.Compact(names); len(names) == 0 {
			continue
		}
		known = append(known, names...)
		if i == 1 && len(names) > shownEthtool {
			names = append(names[:shownEthtool], fmt.Sprintf("and %d more (see ethtool -S)", len(names)-shownEthtool))
		}
		lists = append(lists, group[0].Port+" has "+strings.Join(names, ", "))
	}
	if len(port) == 0 {
		lists = slices.Insert(lists, 0, "there are no RDMA counters here (no RDMA device, or a container that hides hw_counters)")
	}
	if near, ok := text.Nearest(pattern, append(known, counters.Fatal, counters.Loss, counters.Congestion)); ok && near != pattern {
		lists = slices.Insert(lists, 0, "the nearest name is "+near)
	}
	return fmt.Errorf("counter %s %w: %s", text.Quote(pattern), ErrNeverFires, text.Line(strings.Join(lists, "; ")))
}

// Poll reads the counters, on the sampler's goroutine. It skips one that cannot be read, and fails only if
// none of the triggers' counters can.
func (c *Counters) Poll(now time.Time) ([]Firing, error) {
	var firings []Firing
	var failure error
	alive, failed := false, false
	for _, w := range c.watched {
		triggering := len(w.windows) > 0
		if !triggering && now.Sub(w.ReadAt) < evidenceInterval {
			continue
		}
		move, err := w.Poll(now)
		if triggering {
			failure, alive = cmp.Or(err, failure), alive || err == nil
		}
		failed = failed || w.fatal && move.Rise() > 0
		if move != (counters.Move{}) {
			firings = w.fire(firings, move, now)
		}
	}
	if slices.ContainsFunc(firings, func(f Firing) bool { return f.failure }) {
		c.reported = now
	}
	if failed {
		c.fatal.Store(now.UnixNano())
	}
	// One failure can raise several counters, and those that only qp-error needs are read late.
	if failed && now.Sub(c.reported) > 2*evidenceInterval {
		c.unreported.Store(now.UnixNano())
	}
	if alive {
		return firings, nil
	}
	return nil, failure
}

func (w *watched) fire(firings []Firing, move counters.Move, now time.Time) []Firing {
	for i := range w.windows {
		if before, ok := w.windows[i].move(move, now); ok {
			f := w.windows[i].rule.firing(now, w.Meaning)
			f.Name, f.Port, f.Before, f.After = w.Name, w.Port, new(before), new(move.After.Value)
			// Each rise of a fatal counter is one more failed QP, and nothing says which.
			f.fault, f.failure, f.anonymous = fault{name: w.Port + " " + w.Name}, w.fatal, w.fatal
			firings = append(firings, f)
		}
	}
	return firings
}

// Coverage says which failures the port's counters can show. It is nil for a netdev with no RDMA device.
func (c *Counters) Coverage() *counters.Coverage { return c.coverage }

// History returns the watched counters that have moved since from, each starting with its value before that.
// It may be called from any goroutine.
func (c *Counters) History(from time.Time) []capfile.Counter {
	var moved []capfile.Counter
	for _, w := range c.watched {
		if samples := w.History(from); samples != nil {
			moved = append(moved, capfile.Counter{Port: w.Port, Name: w.Name, Samples: samples})
		}
	}
	return moved
}

// FatalSince reports whether a watched counter of the class qp-errors has risen since then. A qp-error trigger
// watches them all. It may be called from any goroutine, and never waits.
func (c *Counters) FatalSince(t time.Time) bool {
	at := c.fatal.Load()
	return at != 0 && at >= t.UnixNano()
}

// UnreportedFailure returns when a counter of the class qp-errors last rose without firing a trigger, in Unix
// nanoseconds, or 0. It may be called from any goroutine.
func (c *Counters) UnreportedFailure() int64 { return c.unreported.Load() }

// Applicable leaves out the triggers on a class of which this port's driver has no counter, and names those
// classes, so that one file suits every make of NIC. It leaves out none if the policy could then never fire.
func Applicable(p *config.Policy, s *counters.Sampler) (triggers []config.Trigger, absent []string) {
	port := s.PortCounters()
	for _, t := range p.Triggers {
		if counters.IsClass(t.Counter) && len(port) > 0 && len(selected(t.Counter, port, nil)) == 0 {
			absent = append(absent, t.Counter)
		} else {
			triggers = append(triggers, t)
		}
	}
	if !slices.ContainsFunc(triggers, func(t config.Trigger) bool { return t.Counter != "" || !p.OnTrigger }) {
		return p.Triggers, nil
	}
	return triggers, absent
}
