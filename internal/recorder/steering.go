package recorder

import (
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/roce"
)

const pairGroups = 1 << 12

// steering gives each pair of addresses a shard. Nothing else is the same in both directions of every connection.
type steering struct {
	// shards has 1 + the index for each group of pairs, from its first frame on. Taking turns parts even a few pairs, which a hash would not.
	shards [pairGroups]uint8
	turn   int
}

func groupOf(route *flow.Route) int { return int(route.PairHash() % pairGroups) }

func (r *Recorder) shardOf(p *roce.Packet) *shard {
	if len(r.shards) == 1 {
		return r.shards[0]
	}
	return r.shardOfGroup(int(flow.PairHashOf(p) % pairGroups))
}

func (r *Recorder) shardOfGroup(group int) *shard {
	s := &r.steering
	if s.shards[group] == 0 {
		s.shards[group], s.turn = uint8(1+s.turn), (s.turn+1)%len(r.shards)
	}
	return r.shards[s.shards[group]-1]
}
