package filter

import (
	"encoding/binary"
	"net/netip"
	"sort"

	"github.com/rocecap/rocecap/roce"
)

func (n *node) match(p *roce.Packet) bool {
	if n.kind == leaf {
		return n.test.holds(p) != n.negated
	}
	decisive := n.kind == anyOf
	for _, operand := range n.operands {
		if operand.match(p) == decisive {
			return decisive != n.negated
		}
	}
	return decisive == n.negated
}

func (t *Test) holds(p *roce.Packet) bool {
	switch t.Field {
	case FieldQPN:
		return t.has(p.QPN)
	case FieldOpcode:
		return t.has(uint32(p.Opcode))
	case FieldSyndrome:
		aeth, ok := p.AETH()
		return ok && t.has(uint32(aeth.Syndrome))
	case FieldTrafficClass:
		return hasAddresses(p) && t.has(uint32(p.TrafficClass))
	case FieldVersion:
		return p.Version == roce.V1 && t.has(1) || p.Version == roce.V2 && t.has(2)
	case FieldVLAN:
		return p.VLANCount > 0 && t.has(uint32(p.VLANs[0]&maxVLAN)) || p.VLANCount > 1 && t.has(uint32(p.VLANs[1]&maxVLAN))
	case FieldPKey:
		return t.has(uint32(p.PKey))
	case FieldCM:
		if p.IsCM() {
			return t.has(1)
		}
		return t.has(0)
	case FieldSrcGID:
		return hasAddresses(p) && t.hasGID(&p.Src)
	case FieldDstGID:
		return hasAddresses(p) && t.hasGID(&p.Dst)
	case FieldGID:
		return hasAddresses(p) && (t.hasGID(&p.Src) || t.hasGID(&p.Dst))
	case FieldFlow:
		return t.hasFlow(p)
	case FieldPSN:
		return t.has(p.PSN)
	case FieldSrcLID, FieldDstLID, FieldLID:
		lrh, ok := p.LRH()
		return ok && (t.Field != FieldDstLID && t.has(uint32(lrh.SLID)) || t.Field != FieldSrcLID && t.has(uint32(lrh.DLID)))
	default:
		return false
	}
}

// hasAddresses is false for InfiniBand without a GRH, which has no GIDs and no traffic class.
func hasAddresses(p *roce.Packet) bool {
	return p.Version != roce.IB || p.Src != (roce.GID{}) || p.Dst != (roce.GID{})
}

func (t *Test) has(value uint32) bool { return inRanges(t.Ranges, value) }

func inRanges(ranges []Range, value uint32) bool {
	i := sort.Search(len(ranges), func(i int) bool { return ranges[i].Last >= value })
	return i < len(ranges) && ranges[i].First <= value
}

// wordPrefix is a prefix as words, which compare several times as fast as netip's types.
type wordPrefix struct{ high, low, highMask, lowMask uint64 }

func inWords(p netip.Prefix) wordPrefix {
	const ones = ^uint64(0)
	bytes := p.Addr().As16()
	return wordPrefix{
		high: binary.BigEndian.Uint64(bytes[:8]), highMask: ^(ones >> p.Bits()),
		low: binary.BigEndian.Uint64(bytes[8:]), lowMask: ones << (128 - p.Bits()),
	}
}

func (t *Test) hasGID(gid *roce.GID) bool {
	high, low := binary.BigEndian.Uint64(gid[:8]), binary.BigEndian.Uint64(gid[8:])
	for candidates := t.words; len(candidates) > 0; {
		middle := len(candidates) / 2
		switch p := &candidates[middle]; {
		case high&p.highMask == p.high && low&p.lowMask == p.low:
			return true
		case high < p.high || high == p.high && low < p.low:
			candidates = candidates[:middle]
		default:
			candidates = candidates[middle+1:]
		}
	}
	return false
}
