package config

import (
	"math"
	"net"
	"net/netip"
	"strings"
	"time"

	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/packet"
)

const (
	currentVersion = 1
	mebibyte       = 1 << 20
	defaultPoll    = 100 * time.Millisecond
)

var topDefaults = map[string]string{
	"version":     "1",
	"directory":   DefaultDirectory,
	"disk_budget": "10GiB",
	"min_free":    "5%",
	"socket":      DefaultSocket,
}

// readConfig leaves a field zero where its value is wrong, and skips the checks that need it.
func readConfig(s section, folder string) *Config {
	c := &Config{Version: currentVersion, PollInterval: defaultPoll}
	read(s, "version", new(uint64), text.ParseCount)
	read(s, "directory", &c.Directory, parsePath)
	read(s, "disk_budget", &c.DiskBudget, sizeBetween(mebibyte, math.MaxInt64))
	read(s, "min_free", &c.MinFree, parseFree)
	read(s, "socket", &c.Socket, parseSocket)
	c.PollsIdlePorts = read(s, "poll_interval", &c.PollInterval, durationBetween(10*time.Millisecond, time.Minute))
	if read(s, "metrics", &c.Metrics, parseListener) && onEveryAddress(c.Metrics) {
		s.warn("metrics", "anyone who can reach this host can read the metrics; 127.0.0.1 keeps them local")
	}
	if n := s.values["policies"]; !s.has("policies") || (n != nil && n.shape == list && len(n.children) == 0) {
		s.fail("policies", "there is no policy: add one with a name and a device")
	}
	var open int64
	for _, entry := range s.groups("policies", policyKeys, packet.MaxFilters, "name: storage") {
		p := readPolicy(entry, c, folder)
		checkAgainstEarlier(entry, p, c.Policies)
		c.Policies = append(c.Policies, p)
		if p.Record != nil {
			open += p.Record.RotateSize
		}
	}
	if fleet, ok := s.group("fleet", fleetKeys); ok {
		c.Fleet = readFleet(fleet, c.Policies)
	}
	if c.DiskBudget > 0 && open > c.DiskBudget/2 {
		s.warn("disk_budget", "the files being written can take %s of %s, which leaves little for finished ones: lower rotate_size",
			text.Size(open), text.Size(c.DiskBudget))
	}
	return c
}

func onEveryAddress(listener string) bool {
	host, _, err := net.SplitHostPort(listener)
	address, _ := netip.ParseAddr(host)
	return err == nil && (host == "" || address.IsUnspecified())
}

func checkAgainstEarlier(s section, p Policy, earlier []Policy) {
	var shared []*filter.Filter
	var named, mirrored bool
	for _, other := range earlier {
		if !named && p.Name != "" && strings.EqualFold(p.Name, other.Name) {
			named = true
			s.fail("name", "an earlier policy is named %q too: give each its own name", other.Name)
		}
		if p.Target() == "" || p.Target() != other.Target() {
			continue
		}
		if !mirrored && p.Mirror != other.Mirror {
			mirrored = true
			s.fail("mirror", "differs from policy %q on the same port: a port is a mirror for all its policies or for none", other.Name)
		}
		if p.Source == other.Source {
			shared = append(shared, other.Filter)
		}
	}
	if len(shared) == 0 {
		return
	}
	if _, err := filter.Compile(append(shared, p.Filter)); err != nil {
		s.fail("filter", "does not fit beside the other filters on %s: %v", p.Target(), err)
	}
}
