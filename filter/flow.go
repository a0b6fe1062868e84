package filter

import (
	"bytes"
	"cmp"
	"slices"
	"sort"

	"github.com/rocecap/rocecap/roce"
)

// Role says where a frame has a Flow's QPN and local GID.
type Role uint8

// The roles.
const (
	RoleIn       Role = iota // the BTH's QPN, and the destination GID
	RoleOut                  // the BTH's QPN, and the source GID
	RoleDatagram             // the source QPN of a whole DETH, and the source GID
)

// Flow is one direction of one of this host's queue pairs. On InfiniBand, which
// addresses by LID, only Role and QPN count.
type Flow struct {
	Role Role
	QPN  uint32
	// Peer is the destination GID, or zero for any. Only RoleOut has one.
	Peer roce.GID
	// Local is an index into the Test's Locals. Any GID of that list will do.
	Local int
}

func (f Flow) key() uint32 { return uint32(f.Role)<<24 | f.QPN }

func compareGIDs(a, b roce.GID) int { return bytes.Compare(a[:], b[:]) }

func compareFlows(a, b Flow) int {
	if a.key() != b.key() {
		return cmp.Compare(a.key(), b.key())
	}
	return cmp.Or(compareGIDs(a.Peer, b.Peer), cmp.Compare(a.Local, b.Local))
}

// flowIndex has the run of sorted flows for each key.
type flowIndex map[uint32][]Flow

func indexFlows(sorted []Flow) flowIndex {
	index := make(flowIndex, len(sorted))
	start := 0
	for i, f := range sorted {
		if i+1 == len(sorted) || sorted[i+1].key() != f.key() {
			index[f.key()], start = sorted[start:i+1], i+1
		}
	}
	return index
}

// withPeer narrows a run, which is long when many peers chose the same QPN.
func withPeer(run []Flow, peer roce.GID) []Flow {
	run = run[sort.Search(len(run), func(i int) bool { return compareGIDs(run[i].Peer, peer) >= 0 }):]
	end := 0
	for end < len(run) && run[end].Peer == peer {
		end++
	}
	return run[:end]
}

func (t *Test) hasFlow(p *roce.Packet) bool {
	if t.hasRole(p, RoleIn, p.QPN, &p.Dst) || t.hasRole(p, RoleOut, p.QPN, &p.Src) {
		return true
	}
	deth, ok := p.DETH()
	return ok && t.hasRole(p, RoleDatagram, deth.SourceQPN, &p.Src)
}

func (t *Test) hasRole(p *roce.Packet, role Role, qpn uint32, local *roce.GID) bool {
	if t.followed != nil {
		return t.followed.hasRole(p, role, qpn, local)
	}
	run := t.index[Flow{Role: role, QPN: qpn}.key()]
	if len(run) == 0 {
		return false
	}
	return p.Version == roce.IB || t.hasLocal(withPeer(run, roce.GID{}), *local) || t.hasLocal(withPeer(run, p.Dst), *local)
}

func (t *Test) hasLocal(flows []Flow, gid roce.GID) bool {
	for _, f := range flows {
		if _, found := slices.BinarySearchFunc(t.Locals[f.Local], gid, compareGIDs); found {
			return true
		}
	}
	return false
}
