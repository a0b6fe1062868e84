package mpi

import (
	"cmp"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/packet"
)

// What shows a receiver's rank, which no message carries.
const (
	byConnection  = "connection"
	byHandshake   = "handshake"
	byWireup      = "wire-up"
	byQPTable     = "qp-table"
	byHost        = "host"
	byElimination = "elimination"
)

// world is the context id of MPI_COMM_WORLD, whose ranks a launcher tells its processes.
const world = 0

// member is a host in one communicator, or one of its processes, by either of the two names that it may have.
type member struct {
	communicator uint32
	host         flow.Addr
	process      process
	pid          int
}

// ranks has UnknownRank for a member with several.
type ranks map[member]Rank

// learn reports whether the member has no other rank.
func (r ranks) learn(m member, rank Rank) bool {
	other, known := r[m]
	if known && other != rank {
		r[m] = UnknownRank
	} else if len(r) < maxSenders {
		r[m] = rank
	}
	return !known || other == rank
}

func (r ranks) of(m member) (Rank, bool) {
	rank, ok := r[m]
	return rank, ok && rank != UnknownRank
}

// receivers finds the ranks of those that sent nothing back.
type receivers struct {
	// owners has the sending and the receiving process of each flow. Either may be nil.
	owners map[flow.Key][2]*packet.Owner
	ranks  ranks
	spread map[uint32]*spread
	// reused has the ids under which some process had several ranks. They stood for several communicators.
	reused      map[uint32]bool
	generations *generations
}

// spread is where the ranks of one communicator were seen.
type spread struct {
	hosts   map[Rank]flow.Addr
	highest Rank
	// shared is set if some host has several ranks or receiving processes, or some rank several addresses.
	shared bool
	// silent are the hosts that receive, and show no rank. The rank that is left is that of the only one, or UnknownRank.
	silent map[flow.Addr]process
	left   Rank
}

func (r Route) key() flow.Key { return flow.Key{Route: flow.Route{Src: r.Src, Dst: r.Dst}, QPN: r.qpn} }

// sender and receiver name a route's processes. Over TCP, one has its name on all of its addresses.
func (r Route) sender() member   { return r.member(r.Src, r.ends[0]) }
func (r Route) receiver() member { return r.member(r.Dst, r.ends[1]) }

func (r Route) member(host flow.Addr, p process) member {
	if r.Transport == overTCP {
		host = flow.Addr{}
	}
	return member{communicator: r.Communicator, host: host, process: p}
}

func newReceivers(connections []*conn.Connection, known ranks, dates *generations) *receivers {
	rs := &receivers{map[flow.Key][2]*packet.Owner{}, known, map[uint32]*spread{}, map[uint32]bool{}, dates}
	for _, c := range connections {
		if a, b := c.Ends[0].Owner, c.Ends[1].Owner; a != nil || b != nil {
			rs.owners[c.Key(0)], rs.owners[c.Key(1)] = [2]*packet.Owner{a, b}, [2]*packet.Owner{b, a}
		}
	}
	return rs
}

// launched returns the rank in MPI_COMM_WORLD that the launcher gave a flow's sender (0) or receiver (1).
func (rs *receivers) launched(key flow.Key, end int) (Rank, bool) {
	if owner := rs.owners[key][end]; owner != nil && owner.Job.Launcher == "mpi" {
		return Rank(owner.Job.Rank), true
	}
	return UnknownRank, false
}

// undecodedPairs returns a row for each direction of the ranks' connections on which no message was decoded.
func (rs *receivers) undecodedPairs(decoded []Pair, connections []*conn.Connection) (pairs []Pair) {
	has := map[flow.Key]bool{}
	for _, p := range decoded {
		has[p.key()] = true
	}
	rankOf := func(end conn.End) Rank {
		if end.Owner == nil || end.Owner.Job.Launcher == "" {
			return UnknownRank
		}
		return Rank(end.Owner.Job.Rank)
	}
	for _, c := range connections {
		ends := [2]Rank{rankOf(c.Ends[0]), rankOf(c.Ends[1])}
		if ends == [2]Rank{UnknownRank, UnknownRank} || has[c.Key(0)] || has[c.Key(1)] || c.Transport == "UD" {
			continue
		}
		for from := range ends {
			p := Pair{Bytes: c.Directions[from].Bytes, Undecoded: true,
				Route: Route{From: ends[from], To: ends[1-from], Src: c.Ends[from].Address, Dst: c.Ends[1-from].Address, Transport: overRDMA}}
			if p.To != UnknownRank {
				p.ToBy = byQPTable
			}
			if p.Bytes > 0 {
				pairs = append(pairs, p)
			}
		}
	}
	return pairs
}

// study learns the ranks of the processes and hosts from what they sent.
func (rs *receivers) study(pairs []Pair) {
	for _, p := range pairs {
		rs.place(p.Communicator, p.Src, p.From)
		alone := p.ends[0] == 0 || rs.ranks.learn(p.sender(), p.From)
		if sender := rs.owners[p.key()][0]; sender != nil && sender.PID != 0 {
			alone = rs.ranks.learn(member{communicator: p.Communicator, host: p.Src, pid: sender.PID}, p.From) && alone
		}
		if !alone && p.Communicator != world {
			rs.reused[p.Communicator] = true
		}
	}
	for _, p := range pairs {
		if to, _ := rs.shown(p.Route); to != UnknownRank {
			rs.place(p.Communicator, p.Dst, to)
		}
	}
	for _, p := range pairs {
		s := rs.spread[p.Communicator]
		if !rs.isPlaced(p.Communicator, p.Dst) {
			other := s.silent[p.Dst]
			s.silent[p.Dst], s.shared = cmp.Or(other, p.ends[1]), s.shared || other != 0 && p.ends[1] != 0 && other != p.ends[1]
		}
	}
	// Disjoint communicators can have the same id, so only the world's ranks are known to be one set.
	if s := rs.spread[world]; s != nil && !s.shared && len(s.silent) == 1 && len(s.hosts) == int(s.highest) {
		for s.left = 0; s.hosts[s.left] != (flow.Addr{}); {
			s.left++
		}
	}
}

func (rs *receivers) isPlaced(communicator uint32, host flow.Addr) bool {
	_, ok := rs.ranks[member{communicator: communicator, host: host}]
	return ok
}

func (rs *receivers) place(communicator uint32, host flow.Addr, rank Rank) {
	s := rs.spread[communicator]
	if s == nil {
		s = &spread{hosts: map[Rank]flow.Addr{}, silent: map[flow.Addr]process{}, left: UnknownRank}
		rs.spread[communicator] = s
	}
	other, seen := s.hosts[rank]
	if alone := rs.ranks.learn(member{communicator: communicator, host: host}, rank); !alone || seen && other != host {
		s.shared = true
	}
	s.hosts[rank], s.highest = host, max(s.highest, rank)
}

// shown returns the receiver's rank if its connection or its process tells it.
func (rs *receivers) shown(r Route) (to Rank, by string) {
	if to, by = rs.lookUp(r); rs.isReused(r) || to == r.From && by != byConnection {
		return UnknownRank, ""
	}
	return to, by
}

// isReused reports whether the route's id may have stood for another communicator when its receiver sent.
func (rs *receivers) isReused(r Route) bool {
	return rs.reused[r.Communicator] || !rs.generations.agree(r)
}

func (rs *receivers) lookUp(r Route) (to Rank, by string) {
	from, receiver := r.ends[0], r.ends[1]
	if r.To != UnknownRank {
		return r.To, byConnection
	}
	if r.Transport == overTCP && r.Communicator == world && receiver != 0 && receiver.job() == from.job() && from.worldRank() == r.From {
		return receiver.worldRank(), byHandshake
	}
	if rank, ok := rs.ranks.of(r.receiver()); ok && receiver != 0 {
		return rank, map[string]string{overTCP: byHandshake, overRDMA: byWireup}[r.Transport]
	}
	if owner := rs.owners[r.key()][1]; owner != nil && owner.PID != 0 {
		if rank, ok := rs.ranks.of(member{communicator: r.Communicator, host: r.Dst, pid: owner.PID}); ok {
			return rank, byQPTable
		}
	}
	if rank, ok := rs.launched(r.key(), 1); ok && r.Communicator == world {
		return rank, byQPTable
	}
	return UnknownRank, ""
}

// resolve fills in the receiver. A host stands for its rank only if every rank up to the highest has a host of its own:
// where ranks share hosts, the one that sends is often not the one that receives.
func (rs *receivers) resolve(r *Route) {
	r.To, r.ToBy = rs.shown(*r)
	s, reused := rs.spread[r.Communicator], rs.isReused(*r)
	r.qpn, r.ends = 0, [2]process{}
	if r.To != UnknownRank || s == nil || s.shared || reused || s.left == UnknownRank && (len(s.silent) != 0 || len(s.hosts) != int(s.highest)+1) {
		return
	}
	if rank, ok := rs.ranks.of(member{communicator: r.Communicator, host: r.Dst}); !ok {
		r.To, r.ToBy = s.left, byElimination
	} else if rank != r.From {
		r.To, r.ToBy = rank, byHost
	}
}
