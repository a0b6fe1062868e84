// Package describe puts a RoCE or InfiniBand packet, or a pause frame, into one line of text, or of JSON.
//
// A line holds only numbers, addresses and fixed words, never bytes from the
// wire, so it is safe to print. Where the filter language has a word for a
// field, the line uses it, and the value can be pasted into a filter.
package describe

import (
	"strconv"
	"time"

	"github.com/rocecap/rocecap/roce"
)

const defaultPKey = 0xffff

// AppendLine appends the description of p, with no time and no newline. It
// does not allocate when dst has room.
func AppendLine(dst []byte, p *roce.Packet) []byte {
	l := line(append(dst, p.Version.String()...)).route(p)
	if p.IsCM() {
		l = l.cm(p)
	} else {
		l = l.transport(p)
	}
	if p.CE() && p.Version != roce.IB {
		l = l.word("CE")
	}
	if p.Version == roce.IB {
		l = l.congestionBits(p.Flags())
	}
	if wrapper, ok := p.Wrapper(); ok {
		return l.wrapper(wrapper)
	}
	return l
}

func (l line) congestionBits(flags roce.Flags) line {
	if flags.FECN {
		l = l.word("FECN")
	}
	if flags.BECN {
		l = l.word("BECN")
	}
	return l
}

func (l line) wrapper(w roce.Wrapper) line {
	if l = l.word("in"); w.HasID {
		return l.decimal(w.Kind.String(), uint64(w.ID))
	}
	return l.word(w.Kind.String())
}

func (l line) vlans(tags []uint16) line {
	for _, tag := range tags {
		l = l.decimal("vlan", uint64(tag&0xfff))
		if priority := tag >> 13; priority != 0 {
			l = l.decimal("prio", uint64(priority))
		}
	}
	return l
}

// line is text that grows by words, each with a space before it.
type line []byte

func (l line) route(p *roce.Packet) line {
	lrh, native := p.LRH()
	if native {
		l = l.decimal("lid", uint64(lrh.SLID)).word(">").decimal("lid", uint64(lrh.DLID))
	}
	if !native || lrh.Global {
		l = l.gid(p.Src).word(">").gid(p.Dst)
	}
	if lrh.SL != 0 {
		l = l.decimal("sl", uint64(lrh.SL))
	}
	if lrh.VL != 0 {
		l = l.decimal("vl", uint64(lrh.VL))
	}
	switch l = l.vlans(p.VLANs[:p.VLANCount]); {
	case native && p.TrafficClass != 0:
		l = l.decimal("tclass", uint64(p.TrafficClass))
	case p.DSCP() != 0:
		l = l.decimal("dscp", uint64(p.DSCP()))
	}
	if p.PKey != defaultPKey {
		l = l.hex("pkey", uint64(p.PKey))
	}
	return l
}

func (l line) transport(p *roce.Packet) line {
	l = l.word(p.Opcode.String()).queuePair(p).verdict(p).operands(p)
	if _, length := p.Payload(); length > 0 {
		l = l.decimal("payload", uint64(length))
	}
	return l
}

func (l line) queuePair(p *roce.Packet) line {
	return l.hex("qpn", uint64(p.QPN)).decimal("psn", uint64(p.PSN))
}

func (l line) verdict(p *roce.Packet) line {
	aeth, ok := p.AETH()
	if !ok {
		if p.Opcode.HasAETH() {
			// Without this, a NAK that was cut short would read as an ACK.
			return l.word("[syndrome not captured]")
		}
		return l
	}
	l = l.decimal("msn", uint64(aeth.MSN))
	switch s := aeth.Syndrome; {
	case s.IsACK():
		return l
	case s.IsRNR():
		return l.word(s.String()).duration("wait", s.RNRDelay())
	case s >= roce.NAKSequence && s <= roce.NAKRemoteOperation:
		return l.word(s.String())
	default:
		return l.word(s.String()).hex("syndrome", uint64(s))
	}
}

func (l line) operands(p *roce.Packet) line {
	if srqn, ok := p.SRQN(); ok {
		l = l.hex("srqn", uint64(srqn))
	}
	if deth, ok := p.DETH(); ok {
		l = l.hex("src-qpn", uint64(deth.SourceQPN)).hex("qkey", uint64(deth.QKey))
	}
	if feth, ok := p.FETH(); ok {
		l = l.decimal("selectivity", uint64(feth.Selectivity)).decimal("placement", uint64(feth.Placement))
	}
	if reth, ok := p.RETH(); ok {
		l = l.hex("addr", reth.Address).hex("rkey", uint64(reth.RKey)).decimal("length", uint64(reth.Length))
	}
	if atomic, ok := p.AtomicETH(); ok {
		l = l.hex("addr", atomic.Address).hex("rkey", uint64(atomic.RKey))
		if p.Opcode.Operation() == roce.OpFetchAdd {
			l = l.decimal("add", atomic.SwapOrAdd)
		} else {
			l = l.decimal("compare", atomic.Compare).decimal("swap", atomic.SwapOrAdd)
		}
	}
	if original, ok := p.AtomicAck(); ok {
		l = l.decimal("original", original)
	}
	if immediate, ok := p.Immediate(); ok {
		l = l.hex("imm", uint64(immediate))
	}
	if key, ok := p.InvalidateKey(); ok {
		l = l.hex("invalidate", uint64(key))
	}
	return l
}

func (l line) word(text string) line { return append(append(l, ' '), text...) }

func (l line) gid(gid roce.GID) line { return gid.Addr().AppendTo(append(l, ' ')) }

func (l line) decimal(name string, n uint64) line {
	return strconv.AppendUint(append(l.word(name), ' '), n, 10)
}

func (l line) hex(name string, n uint64) line {
	return strconv.AppendUint(l.word(name).word("0x"), n, 16)
}

// duration writes milliseconds, to the 0.01 ms that the RNR timer counts in.
func (l line) duration(name string, d time.Duration) line {
	ms := float64(d.Round(10*time.Microsecond)) / float64(time.Millisecond)
	return append(strconv.AppendFloat(append(l.word(name), ' '), ms, 'f', -1, 64), "ms"...)
}
