package fleetsim

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/analyze/finding"
	"github.com/rocecap/rocecap/internal/daemon/incident/evidence"
)

const (
	// A QP fails after retrying, and an incident holds the time from before its trigger to after it.
	retrying      = 3500 * time.Millisecond
	before, after = time.Minute, 10 * time.Second
)

// host has all its times by the true clock, until they are published.
type host struct {
	n                   int
	ahead               time.Duration
	released, hasDaemon bool
	dead                bool
	exits               time.Time
	faults              []evidence.Fault
	healthy             []evidence.Pair
	healthyPairs        int
}

func (s *simulation) newHost(n int) *host {
	h := &host{n: n, released: s.random.Float64() < s.Released, hasDaemon: !slices.Contains(s.NoDaemon, n), exits: s.Start.Add(time.Hour)}
	if s.random.IntN(3) == 0 {
		h.ahead = s.upTo(2*s.Skew) - s.Skew
	}
	if s.JobEnds {
		h.exits = s.Start.Add(retrying + time.Second + s.upTo(2*time.Second))
	}
	for _, f := range s.Faults {
		if h.dead = h.dead || f.Host == n && f.Kind == DeadHost; f.Host == n && f.Kind == Exit {
			h.exits = s.Start.Add(f.After)
		}
	}
	return h
}

// drops reports whether a fault loses the frames from one host to another.
func (s *simulation) drops(f *Fault, from, to *host, port int) bool {
	out, in := f.Host == from.n && f.Port == port, f.Host == to.n && f.Port == port
	switch f.Kind {
	case DeadPort, LinkDown:
		return out || in
	case DeafPort, Pausing:
		return in
	case MutePort:
		return out
	case DeadHost:
		return f.Host == from.n || f.Host == to.n
	case OneWay:
		return out && f.Peer == to.n
	case BothWays:
		return out && f.Peer == to.n || in && f.Peer == from.n
	case Spine:
		return rand.New(rand.NewPCG(s.Seed, uint64(from.n)<<32|uint64(to.n)<<8|uint64(port))).Float64() < f.Share
	default:
		return false
	}
}

// carry has the two ends of a connection note what becomes of its requests.
func (s *simulation) carry(from, to *host, port int) {
	seen := evidence.Fault{
		Src: Address(from.n, port).As16(), Dst: Address(to.n, port).As16(), SrcQPN: uint32(0x100 + to.n), DstQPN: uint32(0x100 + from.n),
		Kind: finding.Stall, Severity: conn.Error, Port: PortName(port),
	}
	note := func(h *host, saw evidence.Saw, cause finding.Cause) {
		f := seen
		if f.Saw, f.Cause, f.End = saw, cause, evidence.Sender; h == to {
			f.End = evidence.Receiver
		}
		h.faults = append(h.faults, f)
	}
	begin := func(at time.Time) {
		seen.From = at.Add(s.upTo(300 * time.Millisecond))
		seen.To = seen.From.Add(retrying)
	}
	for i := range s.Faults {
		f := &s.Faults[i]
		at, atSender, atReceiver := s.Start.Add(f.After), f.Host == from.n && f.Port == port, f.Host == to.n && f.Port == port
		there, back := s.drops(f, from, to, port), s.drops(f, to, from, port)
		hindered := (atSender || atReceiver) && (f.Kind == Corrupting || f.Kind == SlowPort) || f.Kind == NoReceive && f.Host == to.n
		if !there && !back && !hindered {
			continue
		}
		switch begin(at); {
		case f.Kind == LinkDown && atSender:
			note(from, evidence.LinkDown, finding.LinkDown)
		case there:
			note(from, evidence.Unanswered, "")
			s.noteHealthy(to, from, port, at)
		case back:
			note(from, evidence.Unanswered, "")
			note(to, evidence.Answered, "")
		case f.Kind == Corrupting && atSender:
			note(from, evidence.Answered, finding.ICRC)
			note(to, evidence.Answered, "")
		case f.Kind == Corrupting:
			note(from, evidence.Unanswered, "")
			note(to, evidence.Unanswered, finding.ICRC)
		case f.Kind == NoReceive:
			seen.Kind = finding.RNR
			note(from, "", finding.NoReceive)
			note(to, "", finding.NoReceive)
		default:
			seen.Kind, seen.Severity, seen.SrcQPN, seen.DstQPN = finding.Latency, conn.Warning, 0, 0
			note(from, "", "")
		}
		return
	}
	until := s.Start.Add(retrying + after)
	if to.exits.Before(from.exits) {
		begin(to.exits)
		note(from, evidence.Unanswered, "")
		note(to, evidence.Unanswered, finding.PeerGone)
		return
	} else if from.exits.Before(until) {
		until = from.exits
	}
	s.noteHealthy(from, to, port, until)
	if s.Topology != AllToAll && s.Topology != Couples { // There, the other host's own requests do that.
		s.noteHealthy(to, from, port, until)
	}
}

// noteHealthy keeps an even sample of a host's pairs.
func (s *simulation) noteHealthy(h, peer *host, port int, until time.Time) {
	pair := evidence.Pair{A: Address(h.n, port).As16(), B: Address(peer.n, port).As16(), Since: s.Start.Add(-before), Until: until}
	if h.healthyPairs++; len(h.healthy) < evidence.MaxHealthy {
		h.healthy = append(h.healthy, pair)
	} else if i := s.random.IntN(h.healthyPairs); i < len(h.healthy) {
		h.healthy[i] = pair
	}
}

// noteOwnFaults adds what a host knows of its ports.
func (s *simulation) noteOwnFaults() {
	for _, f := range s.Faults {
		at := s.Start.Add(f.After)
		own := evidence.Fault{Kind: finding.Link, Cause: finding.LinkDown, Saw: evidence.LinkDown, Severity: conn.Error, From: at.Add(s.upTo(time.Second))}
		if f.Kind == Pausing {
			own = evidence.Fault{Kind: finding.PFC, Cause: finding.Paused, Pause: conn.Outgoing, Severity: conn.Warning, From: at, To: at.Add(after)}
		}
		if own.Port = PortName(f.Port); f.Kind == LinkDown || f.Kind == Pausing {
			s.hosts[f.Host].faults = slices.Insert(s.hosts[f.Host].faults, 0, own)
		}
	}
}
