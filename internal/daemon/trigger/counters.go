package trigger

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/plaintext"
	"github.com/rocecap/rocecap/internal/suggest"
)

const (
	// evidenceInterval is how often a counter is read that only qp-error needs: QPs are listed no more often.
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
	keep    time.Duration
	// fatal is when a counter of the fatal class was last seen to rise, in Unix nanoseconds.
	fatal atomic.Int64
	// mutex guards the histories, and is never held while reading.
	mutex sync.Mutex
}

type watched struct {
	counter
	windows []window
	fatal   bool
	value   uint64
	at      time.Time // zero until there is a baseline
	history history
}

// NewCounters finds the triggers' counters and takes their baselines. history is how far back an incident reaches.
func NewCounters(triggers []config.Trigger, s *Sampler, history time.Duration) (*Counters, error) {
	c := &Counters{keep: history + historySlack}
	now := time.Now()
	port := s.portCounters()
	ethtool := sync.OnceValue(func() []counter { return s.ethtoolCounters(now) })
	byName := map[[2]string]*watched{}
	watch := func(k counter) *watched {
		key := [2]string{k.port, k.name}
		if byName[key] == nil {
			w := &watched{counter: k, fatal: k.port == s.port && selects(fatalClass, k.name)}
			if value, err := k.read(now); err == nil {
				w.value, w.at = value, now
			}
			byName[key], c.watched = w, append(c.watched, w)
		}
		return byName[key]
	}
	var errs []error
	for i := range triggers {
		t := &triggers[i]
		if t.Event == eventQPError {
			for _, k := range selected(fatalClass, port, ethtool) {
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
			readable = readable || !w.at.IsZero()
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

// selected leaves the costly ethtool counters alone for a class, and for a name that the port has.
func selected(pattern string, port []counter, ethtool func() []counter) []counter {
	candidates := slices.Clone(port)
	if classes[pattern] == nil && !slices.ContainsFunc(port, func(k counter) bool { return k.name == pattern }) {
		candidates = append(candidates, ethtool()...)
	}
	return slices.DeleteFunc(candidates, func(k counter) bool { return !selects(pattern, k.name) })
}

func neverFires(pattern string, port, ethtool []counter, now time.Time) error {
	var known, lists []string
	for i, counters := range [][]counter{port, ethtool} {
		var names []string
		for _, k := range counters {
			if selects(pattern, k.name) {
				if _, err := k.read(now); err != nil {
					return fmt.Errorf("counter %s %w: %w", plaintext.Quote(pattern), ErrNeverFires, err)
				}
			}
			names = append(names, k.name)
		}
		if names = slices.Compact(names); len(names) == 0 {
			continue
		}
		known = append(known, names...)
		if i == 1 && len(names) > shownEthtool {
			names = append(names[:shownEthtool], fmt.Sprintf("and %d more (see ethtool -S)", len(names)-shownEthtool))
		}
		lists = append(lists, counters[0].port+" has "+strings.Join(names, ", "))
	}
	if len(port) == 0 {
		lists = slices.Insert(lists, 0, "there are no RDMA counters here (no RDMA device, or a container that hides hw_counters)")
	}
	if near, ok := suggest.Nearest(pattern, append(known, fatalClass, "loss", "congestion")); ok && near != pattern {
		lists = slices.Insert(lists, 0, "the nearest name is "+near)
	}
	return fmt.Errorf("counter %s %w: %s", plaintext.Quote(pattern), ErrNeverFires, plaintext.Line(strings.Join(lists, "; ")))
}

// Poll reads the counters, on the sampler's goroutine. It skips one that cannot be read, and fails only if
// none of the triggers' counters can.
func (c *Counters) Poll(now time.Time) ([]Firing, error) {
	var firings []Firing
	var failure error
	alive := false
	for _, w := range c.watched {
		triggering := len(w.windows) > 0
		if !triggering && now.Sub(w.at) < evidenceInterval {
			continue
		}
		value, err := w.read(now)
		if err != nil {
			if triggering {
				failure = err
			}
			continue
		}
		alive = alive || triggering
		if value != w.value && !w.at.IsZero() {
			firings = c.moved(firings, w, value, now)
		}
		w.value, w.at = value, now
	}
	if alive {
		return firings, nil
	}
	return nil, failure
}

func (c *Counters) moved(firings []Firing, w *watched, value uint64, now time.Time) []Firing {
	c.mutex.Lock()
	w.history.add(capfile.Sample{Time: w.at.UnixNano(), Value: w.value}, capfile.Sample{Time: now.UnixNano(), Value: value}, c.keep)
	c.mutex.Unlock()
	if w.fatal && value > w.value {
		c.fatal.Store(now.UnixNano())
	}
	for i := range w.windows {
		if before, ok := w.windows[i].move(w.value, value, now); ok {
			f := w.windows[i].rule.firing(now, "")
			f.Name, f.Port, f.Before, f.After = w.name, w.port, new(before), new(value)
			firings = append(firings, f)
		}
	}
	return firings
}

// History returns the watched counters that have moved since from, each starting with its value before that.
// It may be called from any goroutine.
func (c *Counters) History(from time.Time) []capfile.Counter {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	var moved []capfile.Counter
	for _, w := range c.watched {
		if samples := w.history.since(from.UnixNano()); samples != nil {
			moved = append(moved, capfile.Counter{Port: w.port, Name: w.name, Samples: samples})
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

// Applicable leaves out the triggers on a class of which this port's driver has no counter, and names those
// classes, so that one file suits every make of NIC. It leaves out none if the policy could then never fire.
func Applicable(p *config.Policy, s *Sampler) (triggers []config.Trigger, absent []string) {
	port := s.portCounters()
	for _, t := range p.Triggers {
		if classes[t.Counter] != nil && len(port) > 0 && len(selected(t.Counter, port, nil)) == 0 {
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
