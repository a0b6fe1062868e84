package loader

import (
	"fmt"
	"slices"

	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/roce"
)

// maxFlows is the most flows that the lqpn, pid and comm tests of one probe can
// select. A queue pair has two, however many GIDs its port has and however many
// tests select it, unless its port shares only some of its GIDs with another.
const maxFlows = 1 << 19

// These mirror bpf/src/flows.h.
type (
	scope    struct{ ID, Forms uint32 }
	localGID struct{ Own, Shared scope }
	flowKey  struct {
		Scope, FormAndQPN uint32
		Peer              roce.GID
	}
)

const (
	flowBitmapBits = 1 << 20
	formOutToPeer  = 3
)

// scopes numbers the local GIDs, from 1. A list of one GID uses that GID's own
// scope, and GIDs that are in exactly the same longer lists share another.
type scopes struct {
	own, shared map[roce.GID]uint32
	last        uint32
}

func newScopes(tests []filter.Test) *scopes {
	s := &scopes{own: map[roce.GID]uint32{}, shared: map[roce.GID]uint32{}}
	for _, test := range tests {
		for _, list := range test.Locals {
			if len(list) != 1 {
				s.separate(list)
			} else if s.own[list[0]] == 0 {
				s.last++
				s.own[list[0]] = s.last
			}
		}
	}
	return s
}

// separate moves the list's part of each shared scope to a new one.
func (s *scopes) separate(list []roce.GID) {
	moved := map[uint32]uint32{}
	for _, gid := range list {
		old := s.shared[gid]
		if moved[old] == 0 {
			s.last++
			moved[old] = s.last
		}
		s.shared[gid] = moved[old]
	}
}

// of returns the scopes that together are the list.
func (s *scopes) of(list []roce.GID) []uint32 {
	if len(list) == 1 {
		return []uint32{s.own[list[0]]}
	}
	ids := make([]uint32, len(list))
	for i, gid := range list {
		ids[i] = s.shared[gid]
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

func (t *tables) addFlows(tests []filter.Test) error {
	s := newScopes(tests)
	if s.last == 0 {
		return nil
	}
	t.flows = map[flowKey]uint32{}
	forms := make([]uint32, s.last+1)
	listed := newBitmap(flowBitmapBits)
	for i, test := range tests {
		scopesOf := make([][]uint32, len(test.Locals))
		for local, list := range test.Locals {
			scopesOf[local] = s.of(list)
		}
		for _, flow := range test.Flows {
			form := uint32(flow.Role)
			if flow.Peer != (roce.GID{}) {
				form = formOutToPeer
			}
			if flow.Role == filter.RoleDatagram {
				t.plan.TestsDatagrams = 1
			}
			listed.set(flow.QPN % flowBitmapBits)
			for _, id := range scopesOf[flow.Local] {
				forms[id] |= 1 << form
				key := flowKey{id, form<<24 | flow.QPN, flow.Peer}
				set := t.sets.list[t.flows[key]]
				set.add(setOf(i))
				t.flows[key] = t.sets.index(set)
			}
			if len(t.flows) > maxFlows {
				return fmt.Errorf("lqpn, pid and comm select more than the limit of %d flows, two for each queue pair: select fewer, or filter by gid", maxFlows)
			}
		}
	}
	t.plan.ListedFlows = t.addAdjacent(listed)
	t.locals = map[roce.GID]localGID{}
	for _, gids := range []map[roce.GID]uint32{s.own, s.shared} {
		for gid := range gids {
			own, shared := s.own[gid], s.shared[gid]
			t.locals[gid] = localGID{scope{own, forms[own]}, scope{shared, forms[shared]}}
		}
	}
	return nil
}
