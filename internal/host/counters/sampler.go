package trigger

import (
	"bytes"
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
	// sameTick is how close two polls must be to share a reading.
	sameTick = 2 * time.Millisecond
	// retryInterval spares the kernel's log, where some drivers report each failed read.
	retryInterval = 5 * time.Second
)

// Sampler reads the counters of a port and its netdevs, each at most once a tick. It belongs to one goroutine.
type Sampler struct {
	// port is "" for a netdev with no RDMA device.
	port, dir string
	files     map[string]*counterFile
	netdevs   []*netdevCounters
	links     linkStatistics
	rate      rate
}

// counter is one counter of a port or a netdev.
type counter struct {
	port, name string
	read       func(now time.Time) (uint64, error)
}

// NewSampler opens nothing until it is asked for a counter.
func NewSampler(target rdma.Target) *Sampler {
	s := &Sampler{files: map[string]*counterFile{}}
	if target.Port.Device != "" {
		s.port = target.Port.String()
		s.dir = filepath.Join("/sys/class/infiniband", target.Port.Device, "ports", strconv.Itoa(target.Port.Number))
	}
	names := target.Netdevs
	if len(names) == 0 && target.Netdev != "" {
		names = []string{target.Netdev}
	}
	for _, name := range names {
		s.netdevs = append(s.netdevs, &netdevCounters{name: name})
	}
	return s
}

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

// portCounters lists the RDMA port's counters, and reads none.
func (s *Sampler) portCounters() []counter {
	if s.port == "" {
		return nil
	}
	var counters []counter
	for _, dir := range []string{"hw_counters", "counters"} {
		entries, _ := os.ReadDir(filepath.Join(s.dir, dir)) // a driver may have either, or neither
		for _, entry := range entries {
			name := entry.Name()
			if name == "lifespan" || slices.ContainsFunc(counters, func(c counter) bool { return c.name == name }) {
				continue
			}
			if s.files[name] == nil {
				s.files[name] = &counterFile{path: filepath.Join(s.dir, dir, name)}
			}
			counters = append(counters, counter{s.port, name, s.files[name].read})
		}
	}
	return counters
}

// ethtoolCounters lists the netdevs' counters.
func (s *Sampler) ethtoolCounters(now time.Time) []counter {
	var counters []counter
	for _, n := range s.netdevs {
		n.refresh(now)
		for name := range n.driver.index {
			counters = append(counters, counter{n.name, name, func(now time.Time) (uint64, error) { return n.read(name, now) }})
		}
	}
	slices.SortStableFunc(counters, func(a, b counter) int { return strings.Compare(a.name, b.name) })
	return counters
}

// counterFile stays open, since finding a file in sysfs costs more than reading it.
type counterFile struct {
	path  string
	file  *os.File
	text  [32]byte
	value uint64
	err   error
	next  time.Time
}

func (c *counterFile) read(now time.Time) (uint64, error) {
	if now.Before(c.next) {
		return c.value, c.err
	}
	c.next = now.Add(sameTick)
	if c.value, c.err = c.fetch(); c.err != nil {
		c.close() // a device that comes back has new files
		c.next = now.Add(retryInterval)
	}
	return c.value, c.err
}

func (c *counterFile) fetch() (value uint64, err error) {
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

// netdevCounters are those of ethtool -S, which come all at once.
type netdevCounters struct {
	name   string
	driver driverStatistics
	err    error
	next   time.Time
}

// ethtoolRest is how many times the length of a reading the next one waits, up to a second: a reading holds the
// kernel's lock on network configuration, and on hardware it waits for firmware.
const ethtoolRest = 500

func (n *netdevCounters) refresh(now time.Time) {
	if now.Before(n.next) {
		return
	}
	start := time.Now()
	if err := n.driver.fetch(n.name); err != nil {
		n.err, n.next = fmt.Errorf("read the ethtool counters of %s: %w", n.name, err), now.Add(retryInterval)
		return
	}
	n.err, n.next = nil, now.Add(min(max(ethtoolRest*time.Since(start), sameTick), time.Second))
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
