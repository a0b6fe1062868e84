package mpi

import (
	"fmt"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/packet"
)

// What shows a receiver's rank, which no message carries.
const (
	byConnection = "connection"
	byQPTable    = "qp-table"
	byHost       = "host"
)

// world is the context id of MPI_COMM_WORLD, whose ranks a launcher tells its processes.
const world = 0

// member is a process, or with no pid a host, in one communicator.
type member struct {
	communicator uint32
	host         flow.Addr
	pid          int
}

// receivers finds the ranks of those that sent nothing back.
type receivers struct {
	// owners has the sending and the receiving process of each flow. Either may be nil.
	owners map[flow.Key][2]*packet.Owner
	// ranks has UnknownRank for a host with several.
	ranks  map[member]Rank
	spread map[uint32]*spread
}

// spread is where the ranks of one communicator were seen.
type spread struct {
	hosts   map[Rank]flow.Addr
	highest Rank
	// shared is set if some host has several ranks, or some rank several addresses.
	shared bool
	// silent are the hosts that receive, and show no rank.
	silent map[flow.Addr]bool
}

func (r Route) key() flow.Key { return flow.Key{Route: flow.Route{Src: r.Src, Dst: r.Dst}, QPN: r.qpn} }

func newReceivers(pairs []Pair, connections []*conn.Connection) *receivers {
	rs := &receivers{map[flow.Key][2]*packet.Owner{}, map[member]Rank{}, map[uint32]*spread{}}
	for _, c := range connections {
		if a, b := c.Ends[0].Owner, c.Ends[1].Owner; a != nil || b != nil {
			rs.owners[c.Key(0)], rs.owners[c.Key(1)] = [2]*packet.Owner{a, b}, [2]*packet.Owner{b, a}
		}
	}
	for _, p := range pairs {
		rs.place(p.Communicator, p.Src, p.From)
		if sender := rs.owners[p.key()][0]; sender != nil && sender.PID != 0 {
			rs.ranks[member{p.Communicator, p.Src, sender.PID}] = p.From
		}
	}
	for _, p := range pairs {
		if to, _ := rs.shown(p.Route); to != UnknownRank {
			rs.place(p.Communicator, p.Dst, to)
		}
	}
	for _, p := range pairs {
		if _, ok := rs.ranks[member{p.Communicator, p.Dst, 0}]; !ok {
			rs.spread[p.Communicator].silent[p.Dst] = true
		}
	}
	return rs
}

func (rs *receivers) place(communicator uint32, host flow.Addr, rank Rank) {
	s := rs.spread[communicator]
	if s == nil {
		s = &spread{hosts: map[Rank]flow.Addr{}, silent: map[flow.Addr]bool{}}
		rs.spread[communicator] = s
	}
	if other, ok := s.hosts[rank]; ok && other != host {
		s.shared = true
	}
	s.hosts[rank], s.highest = host, max(s.highest, rank)
	if other, ok := rs.ranks[member{communicator, host, 0}]; ok && other != rank {
		s.shared, rank = true, UnknownRank
	}
	rs.ranks[member{communicator, host, 0}] = rank
}

// shown returns the receiver's rank if its connection or its process tells it.
func (rs *receivers) shown(r Route) (to Rank, by string) {
	if r.To != UnknownRank {
		return r.To, byConnection
	}
	owner := rs.owners[r.key()][1]
	if owner == nil {
		return UnknownRank, ""
	}
	if rank, ok := rs.ranks[member{r.Communicator, r.Dst, owner.PID}]; ok && owner.PID != 0 {
		return rank, byQPTable
	}
	if r.Communicator == world && owner.Job.Launcher == "mpi" {
		return Rank(owner.Job.Rank), byQPTable
	}
	return UnknownRank, ""
}

// resolve fills in the receiver. A host stands for its rank only if every rank up to the highest sends from a host of its own:
// where ranks share hosts, the one that sends is often not the one that receives.
func (rs *receivers) resolve(r *Route) {
	r.To, r.ToBy = rs.shown(*r)
	if s := rs.spread[r.Communicator]; r.To == UnknownRank && s != nil && !s.shared && len(s.silent) == 0 && len(s.hosts) == int(s.highest)+1 {
		if rank, ok := rs.ranks[member{r.Communicator, r.Dst, 0}]; ok && rank != r.From {
			r.To, r.ToBy = rank, byHost
		}
	}
	r.qpn = 0
}

// remainder says which rank is left for the one host that shows none. It is no more than a note, as the file lacks the job's size.
func (rs *receivers) remainder() string {
	s := rs.spread[world]
	if s == nil || s.shared || len(s.silent) != 1 || len(s.hosts) != int(s.highest) {
		return ""
	}
	var rank Rank
	for _, ok := s.hosts[rank]; ok; _, ok = s.hosts[rank] {
		rank++
	}
	var host flow.Addr
	for host = range s.silent {
		break
	}
	return fmt.Sprintf("If the job has %d ranks, %s is rank %d, the only one that is left.", s.highest+1, host, rank)
}
