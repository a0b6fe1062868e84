package suspect

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/moment"
	sim "github.com/rocecap/rocecap/internal/testing/fleetsim"
)

var start = time.Date(2026, time.March, 1, 12, 0, 0, 0, time.UTC)

func rank(c sim.Config) *Ranking {
	c.Start = start
	f := sim.Run(c)
	return Rank(f.Incidents, f.Hosts, moment.Always)
}

func written(r *Ranking) string {
	var out strings.Builder
	_ = r.WriteText(&out) // A Builder does not fail.
	return out.String()
}

// randomFleet has one fault, or two at different hosts.
func randomFleet(seed uint64) sim.Config {
	random := rand.New(rand.NewPCG(seed, 2))
	c := sim.Config{Seed: seed, Hosts: 8 + random.IntN(17), Ports: []int{1, 1, 2, 8}[random.IntN(4)], Skew: time.Hour}
	c.Topology = []sim.Topology{sim.AllToAll, sim.Ring, sim.Star}[random.IntN(3)]
	if c.Topology == sim.AllToAll && c.Ports == 8 {
		c.Hosts = 8
	}
	kinds := []sim.FaultKind{
		sim.DeadPort, sim.DeafPort, sim.MutePort, sim.LinkDown, sim.DeadHost, sim.OneWay, sim.BothWays, sim.Corrupting, sim.NoReceive, sim.Exit, sim.Pausing, sim.SlowPort,
	}
	two, first := random.IntN(3) == 0, random.IntN(c.Hosts)
	for _, host := range []int{first, (first + 4) % c.Hosts} {
		f := sim.Fault{Kind: kinds[random.IntN(len(kinds))], Host: host, Peer: (host + 1) % c.Hosts, Port: random.IntN(c.Ports)}
		if c.Topology == sim.Star { // Only a client sends requests, and a bad server would hide a second fault.
			if f.Peer = 0; two || f.Kind == sim.OneWay || f.Kind == sim.BothWays {
				f.Host = max(f.Host, 1)
			}
			if f.Host > 0 && (f.Kind == sim.NoReceive || f.Kind == sim.Exit || f.Kind == sim.DeadHost) { // Nobody would notice.
				f.Kind = sim.DeadPort
			}
		}
		if two && f.Kind == sim.Exit {
			f.Kind = sim.LinkDown
		}
		if c.Faults = append(c.Faults, f); !two {
			c.JobEnds = f.Kind != sim.SlowPort && random.IntN(2) == 0
			break
		}
	}
	return c
}

// names reports whether a suspect is the fault, as far as its traffic can show.
func names(s *Suspect, f sim.Fault, c sim.Config) bool {
	host, peer := sim.Name(f.Host), sim.Name(f.Peer)
	port := s.Address == sim.Address(f.Host, f.Port).String() || s.Port == sim.PortName(f.Port)
	switch {
	case c.Topology == sim.Star && f.Host > 0: // A client has one peer, so its port cannot be told from its path.
		return s.Host == host && (port || f.Kind == sim.DeadHost)
	case f.Kind == sim.OneWay:
		return s.Kind == Direction && s.Sender == host && s.Receiver == peer
	case f.Kind == sim.BothWays:
		return (s.Kind == Pair || s.Kind == Direction && c.Topology == sim.Ring) && (s.Host == host && s.Peer == peer || s.Host == peer && s.Peer == host)
	case f.Kind == sim.DeadHost || f.Kind == sim.NoReceive || f.Kind == sim.Exit:
		return s.Kind == Host && s.Host == host
	}
	return s.Kind == Port && s.Host == host && port
}

func involves(s *Suspect, f sim.Fault) bool {
	return s.Host == sim.Name(f.Host) || s.Peer == sim.Name(f.Host)
}

func TestRandomFaultsAreFound(t *testing.T) {
	const fleets = 300
	for _, c := range []struct {
		name                    string
		missing, late, released float64
		// exact is the least share of fleets whose suspects are the faults and no more, and near that whose first ones involve the faults' hosts.
		exact, near float64
	}{
		{"all summaries", 0, 0, 0, 1, 1},
		{"a fifth missing, and a fifth late", 0.2, 0.2, 0, 0.88, 0.92},
		{"half of the daemons released", 0, 0, 0.5, 0.74, 0.85},
		{"all daemons released", 0, 0, 1, 0.55, 0.7},
	} {
		var exact, near, ranked float64
		var misses []string
		for seed := range uint64(fleets) {
			config := randomFleet(seed)
			if config.Missing, config.Late, config.Released = c.missing, c.late, c.released; c.released > 0 {
				config.Skew = 0
			}
			r := rank(config)
			if len(r.Suspects) == 0 && c.missing > 0 {
				continue // Every summary that tells of it is missing.
			}
			ranked++
			first := r.Suspects[:min(len(r.Suspects), len(config.Faults))]
			all := func(is func(*Suspect, sim.Fault) bool) bool {
				return !slices.ContainsFunc(config.Faults, func(f sim.Fault) bool {
					return !slices.ContainsFunc(first, func(s Suspect) bool { return is(&s, f) })
				})
			}
			if all(involves) {
				near++
			}
			if len(r.Suspects) == len(first) && all(func(s *Suspect, f sim.Fault) bool { return names(s, f, config) }) {
				exact++
			} else {
				misses = append(misses, fmt.Sprintf("%+v\n%s", config, written(r)))
			}
		}
		t.Logf("%s: %.0f exact and %.0f near, of %.0f", c.name, exact, near, ranked)
		if exact < c.exact*ranked || near < c.near*ranked {
			t.Errorf("%s: too few are right, such as\n%s", c.name, strings.Join(misses[:min(len(misses), 3)], "\n"))
		}
	}
}
