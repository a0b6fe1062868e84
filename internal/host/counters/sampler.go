// Package counters reads the counters of RDMA ports and their netdevs, and tells how they move.
package counters

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rocecap/rocecap/rdma"
)

const (
	// retryInterval spares the kernel's log, where some drivers report each failed read.
	retryInterval = 5 * time.Second
	// refreshInterval is well within the 10 ms for which the kernel caches a driver's counters.
	refreshInterval = 4 * time.Millisecond
)

// Sampler reads the counters of a port and its netdevs. Those who ask at the same time share one reading.
// It belongs to one goroutine.
type Sampler struct {
	// port is "" for a netdev with no RDMA device.
	port   string
	target rdma.Target
	// root is the folder of the RDMA devices.
	root    string
	pace    pace
	files   map[string]*counterFile
	netdevs []*netdevCounters
	links   linkStatistics
	// traffic is the last reading of BitsPerSecond, and rate its result.
	traffic Traffic
	rate    Rate
	// series are those of Rises, by name. RisesOfTrouble last read all of its own at troubleRead.
	troubleRead time.Time
	series      map[string]*Series
	others      remainder
	timeOuts    []*Series
}

// Counter is one counter of a port or a netdev.
type Counter struct {
	// Port is an RDMA port or a netdev.
	Port, Name string
	// Meaning explains a counter that is made from others.
	Meaning string
	Read    func(now time.Time) (uint64, error)
}

// NewSampler opens nothing until it is asked for a counter.
func NewSampler(target rdma.Target) *Sampler { return NewSamplerIn(rdma.DevicesDir(), target) }

// NewSamplerIn is NewSampler for RDMA devices whose folders are in root.
func NewSamplerIn(root string, target rdma.Target) *Sampler {
	s := &Sampler{target: target, root: root, files: map[string]*counterFile{}, series: map[string]*Series{}}
	if target.Port.Device != "" {
		s.port = target.Port.String()
		s.pace.costly = target.Device == nil || !target.Device.Software
	}
	names := target.Netdevs
	if len(names) == 0 && target.Netdev != "" {
		names = []string{target.Netdev}
	}
	for _, name := range names {
		s.netdevs = append(s.netdevs, &netdevCounters{name: name, pace: &s.pace})
	}
	return s
}

// name is that of the port, or of the netdev if it has none.
func (s *Sampler) name() string { return cmp.Or(s.port, s.target.Netdev) }

// Close releases the files and sockets.
func (s *Sampler) Close() {
	for _, f := range s.files {
		f.close()
	}
	for _, n := range s.netdevs {
		n.driver.close()
	}
	s.links.close()
}

// PortCounters lists the RDMA port's counters, and reads none.
func (s *Sampler) PortCounters() []Counter {
	if s.port == "" {
		return nil
	}
	var counters []Counter
	for i, dir := range s.target.Port.CounterDirs(s.root) {
		entries, _ := os.ReadDir(dir) // a driver may have either, or neither
		for _, entry := range entries {
			name := entry.Name()
			if name == rdma.CacheSetting || slices.ContainsFunc(counters, func(c Counter) bool { return c.Name == name }) {
				continue
			}
			if s.files[name] == nil {
				s.files[name] = &counterFile{path: filepath.Join(dir, name), pace: &s.pace}
			}
			counters = append(counters, Counter{Port: s.port, Name: name, Read: s.files[name].read})
		}
		if i == 0 {
			s.shareRefresh(counters)
		}
	}
	if others, ok := s.otherErrorsOf(counters); ok {
		counters = append(counters, others)
	}
	return counters
}

// shareRefresh makes one query of the firmware serve a whole round. The kernel caches the driver's counters only
// when the driver returns them all, which mlx5 does only when asked for its first.
func (s *Sampler) shareRefresh(driver []Counter) {
	i := slices.IndexFunc(driver, func(c Counter) bool { return plainName(c.Name) == "rx_write_requests" })
	for j, c := range driver {
		if i >= 0 && j != i {
			s.files[c.Name].refresher = s.files[driver[i].Name]
		}
	}
}

// EthtoolCounters lists the netdevs' counters. One that is read and has moved ends the port's idleness, so that a
// trigger does not take ten seconds' rises for one poll's again and again.
func (s *Sampler) EthtoolCounters(now time.Time) []Counter {
	counters := s.ethtoolCounters(now)
	for i := range counters {
		series := &Series{Counter: counters[i]}
		counters[i].Read = func(now time.Time) (uint64, error) {
			move, err := series.Poll(now)
			if move != (Move{}) {
				s.pace.wake(now)
			}
			return series.value, err
		}
	}
	return counters
}

func (s *Sampler) ethtoolCounters(now time.Time) []Counter {
	var counters []Counter
	for _, n := range s.netdevs {
		n.refresh(now)
		for name := range n.driver.index {
			counters = append(counters, Counter{Port: n.name, Name: name, Read: func(now time.Time) (uint64, error) { return n.read(name, now) }})
		}
	}
	slices.SortStableFunc(counters, func(a, b Counter) int { return strings.Compare(a.Name, b.Name) })
	return counters
}

// Rises reads all the port's counters. It returns those that have gone up since the last call, by name, and whether
// any could be read.
func (s *Sampler) Rises(now time.Time) (rises []Move, readable bool) {
	return s.risesOf(s.PortCounters(), now)
}

// RisesOfTrouble is Rises for a caller that asks again and again. It reads only the counters that have a class. On an idle
// hardware port, it reads all but those of qp-errors only now and then.
func (s *Sampler) RisesOfTrouble(now time.Time) (rises []Move, readable bool) {
	if len(s.series) == 0 {
		s.pace.begin(now)
	}
	s.PortTraffic(now) // wakes the pace
	rests := s.pace.costly && s.pace.isIdle(now) && secondOf(now)-secondOf(s.troubleRead) < idleSeconds
	if !rests {
		s.troubleRead = now
	}
	return s.risesOf(slices.DeleteFunc(s.PortCounters(), func(c Counter) bool {
		class := ClassOf(c.Name)
		return class == "" || rests && class != Fatal
	}), now)
}

func (s *Sampler) risesOf(counters []Counter, now time.Time) (rises []Move, readable bool) {
	for _, c := range counters {
		if s.series[c.Name] == nil {
			s.series[c.Name] = &Series{Counter: c}
		}
		at := now
		if isDerived(c.Name) {
			at = s.others.settle(now) // The caller may never ask again.
		}
		move, err := s.series[c.Name].Poll(at)
		readable = readable || err == nil
		if move.Rise() > 0 {
			rises = append(rises, move)
		}
	}
	for _, f := range s.files {
		f.close() // All the counters of all ports would take too many descriptors.
	}
	slices.SortFunc(rises, func(a, b Move) int { return strings.Compare(a.Name, b.Name) })
	return rises, readable
}

// counterFile stays open, since finding a file in sysfs costs more than reading it.
type counterFile struct {
	path  string
	pace  *pace
	file  *os.File
	text  [32]byte
	value uint64
	err   error
	// readAt is the caller's time of the last reading, and fetched when the kernel was last asked.
	readAt, fetched time.Time
	// refresher, unless nil, is read first.
	refresher *counterFile
}

func (c *counterFile) read(now time.Time) (uint64, error) {
	if c.err != nil && now.Sub(c.readAt) < retryInterval || c.pace.shares(c.readAt, now, 1) {
		return c.value, c.err
	}
	value, err := c.fetch()
	if err != nil {
		c.close() // a device that comes back has new files
	} else if value != c.value && !c.readAt.IsZero() {
		c.pace.wake(now)
	}
	c.value, c.err, c.readAt = value, err, now
	return value, err
}

func (c *counterFile) fetch() (value uint64, err error) {
	if r := c.refresher; r != nil && time.Since(r.fetched) >= refreshInterval {
		_, _ = r.fetch() // Without it, this read only costs more.
	}
	defer func() { c.fetched = time.Now() }()
	if c.file == nil {
		if c.file, err = os.Open(c.path); err != nil {
			return 0, err
		}
	}
	n, err := readFromStart(c.file, c.text[:])
	if err != nil {
		return 0, fmt.Errorf("read %s: %w", c.path, err)
	}
	if value, err = strconv.ParseUint(string(bytes.TrimSpace(c.text[:n])), 10, 64); err != nil {
		return 0, fmt.Errorf("%s holds %q", c.path, c.text[:n])
	}
	return value, nil
}

func (c *counterFile) close() {
	if c.file != nil {
		_ = c.file.Close() // only read from
		c.file = nil
	}
}

// netdevCounters are those of one netdev. The driver's, of ethtool -S, come all at once.
type netdevCounters struct {
	name   string
	pace   *pace
	link   linkReading
	driver driverStatistics
	err    error
	// The driver's were read at readAt, and rest until next.
	readAt, next time.Time
}

// After a reading, the next waits ethtoolRest times as long as it took, but at most until the next whole second. A reading holds the
// kernel's lock on network configuration, and on hardware it waits for firmware.
const ethtoolRest = 500

func (n *netdevCounters) refresh(now time.Time) {
	if now.Before(n.next) || n.pace.shares(n.readAt, now, idleSeconds) {
		return
	}
	start := time.Now()
	n.readAt = now
	if err := n.driver.fetch(n.name); err != nil {
		n.err, n.next = fmt.Errorf("read the ethtool counters of %s: %w", n.name, err), now.Add(retryInterval)
		return
	}
	nextSecond := time.Unix(secondOf(now)+1, 0).Add(-earlyTick)
	n.err, n.next = nil, now.Add(min(ethtoolRest*time.Since(start), nextSecond.Sub(now)))
}

func (n *netdevCounters) read(name string, now time.Time) (uint64, error) {
	if n.refresh(now); n.err != nil {
		return 0, n.err
	}
	i, ok := n.driver.index[name]
	if !ok {
		return 0, fmt.Errorf("%s no longer has the counter %s", n.name, name)
	}
	return n.driver.values[i], nil
}
