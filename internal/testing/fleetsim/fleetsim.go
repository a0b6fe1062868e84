// Package fleetsim makes the summaries that a fleet's daemons would publish about a fault. It models which frames get
// through, and what each end then sees. The same Config always gives the same summaries.
package fleetsim

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"time"

	"github.com/rocecap/rocecap/internal/daemon/fleet"
)

// Topology says who talks to whom. A port talks only to ports of the same number.
type Topology string

// The topologies.
const (
	AllToAll Topology = "all-to-all"
	Ring     Topology = "ring"
	// Star has every other host send requests to host 0.
	Star Topology = "star"
	// Couples has host 0 talk to 1, 2 to 3, and so on.
	Couples Topology = "couples"
)

// FaultKind says what is wrong.
type FaultKind string

// The kinds of fault. They are at Fault.Host, and at its Fault.Port unless they hit the whole host.
const (
	// DeadPort loses all frames with the link up. DeafPort loses those to it, and MutePort those from it.
	DeadPort FaultKind = "dead port"
	DeafPort FaultKind = "deaf port"
	MutePort FaultKind = "mute port"
	LinkDown FaultKind = "link down"
	// DeadHost loses all frames, and its daemon is heard no more.
	DeadHost FaultKind = "dead host"
	// OneWay loses the frames from Host to Peer, and BothWays those back too.
	OneWay   FaultKind = "one way"
	BothWays FaultKind = "both ways"
	// Corrupting damages the frames to the port.
	Corrupting FaultKind = "corrupting"
	NoReceive  FaultKind = "no receive"
	// Exit ends the host's program.
	Exit FaultKind = "exit"
	// Pausing has the port send pauses, which stop all traffic to it.
	Pausing FaultKind = "pausing"
	// SlowPort delays its traffic.
	SlowPort FaultKind = "slow port"
	// Spine loses the frames of Fault.Share of all pairs.
	Spine FaultKind = "spine"
)

// Fault is one thing that is wrong, from After on.
type Fault struct {
	Kind             FaultKind
	Host, Port, Peer int
	Share            float64
	After            time.Duration
}

// Config describes a fleet and its faults.
type Config struct {
	Seed     uint64
	Topology Topology
	// Ports (default 1) is how many each host has.
	Hosts, Ports int
	Faults       []Fault
	// Start is when the first fault begins.
	Start time.Time
	// JobEnds has every program exit a few seconds after the first QP has failed.
	JobEnds bool
	// Skew is how far a clock may be off, for a third of the hosts.
	Skew time.Duration
	// Missing is the chance that a summary never arrives, and Late that it takes minutes.
	Missing, Late float64
	// Released is the chance that a daemon is of the release whose summaries have no evidence.
	Released float64
	// NoDaemon lists the hosts that run none.
	NoDaemon []int
}

// Fleet is what the server holds.
type Fleet struct {
	Incidents []fleet.Incident
	Hosts     []fleet.Listed
}

// Name returns that of a host.
func Name(host int) string { return fmt.Sprint("gpu", host) }

// PortName returns that of a port.
func PortName(port int) string { return fmt.Sprintf("mlx5_%d:1", port) }

// Address returns that of a host's port. Each rail is a subnet.
func Address(host, port int) netip.Addr {
	return netip.AddrFrom4([4]byte{198, 18 + byte(port>>4), byte(port<<4) + byte((host+1)>>8), byte(host + 1)})
}

// Run simulates up to 4,000 hosts of up to 32 ports.
func Run(c Config) *Fleet {
	c.Ports = cmp.Or(c.Ports, 1)
	s := &simulation{Config: c, random: rand.New(rand.NewPCG(c.Seed, 1))}
	for n := range c.Hosts {
		s.hosts = append(s.hosts, s.newHost(n))
	}
	s.eachConnection(s.carry)
	s.noteOwnFaults()
	return s.publish()
}

type simulation struct {
	Config
	random *rand.Rand
	hosts  []*host
}

func (s *simulation) upTo(d time.Duration) time.Duration {
	return time.Duration(s.random.Int64N(int64(d) + 1))
}

// eachConnection visits the sender and the receiver of each stream of requests.
func (s *simulation) eachConnection(visit func(from, to *host, port int)) {
	for port := range s.Ports {
		for n, h := range s.hosts {
			switch s.Topology {
			case AllToAll:
				for _, peer := range s.hosts {
					if peer != h {
						visit(h, peer, port)
					}
				}
			case Ring:
				visit(h, s.hosts[(n+1)%s.Hosts], port)
			case Star:
				if n > 0 {
					visit(h, s.hosts[0], port)
				}
			case Couples:
				if n^1 < s.Hosts {
					visit(h, s.hosts[n^1], port)
				}
			}
		}
	}
}
