package describe

import (
	"strconv"

	"github.com/rocecap/rocecap/roce"
)

// AppendJSON appends the packet's fields as members of a JSON object, each with
// a comma before it unless it is the first. It does not allocate when dst has room.
func AppendJSON(dst []byte, p *roce.Packet) []byte {
	m := members(dst).text("version", p.Version.String()).addresses(p)
	m = m.number("opcode", uint64(p.Opcode)).text("op", p.Opcode.String())
	m = m.number("qpn", uint64(p.QPN)).number("psn", uint64(p.PSN)).number("pkey", uint64(p.PKey))
	_, length := p.Payload()
	m = m.number("payload_len", uint64(length)).text("icrc", p.CheckICRC().String())
	flags := p.Flags()
	m = m.flag("ack_request", flags.AckRequest).flag("solicited", flags.Solicited).flag("migrated", flags.Migrated)
	return m.flag("fecn", flags.FECN).flag("becn", flags.BECN).path(p).extensions(p).cm(p)
}

// members is a JSON object that grows. Its strings are fixed words, which need no escapes.
type members []byte

func (m members) addresses(p *roce.Packet) members {
	if lrh, native := p.LRH(); native && !lrh.Global {
		return m.lid("src", lrh.SLID).lid("dst", lrh.DLID)
	}
	m = m.gid("src", p.Src).gid("dst", p.Dst)
	return m.number("dscp", uint64(p.DSCP())).number("ecn", uint64(p.TrafficClass&3))
}

func (m members) path(p *roce.Packet) members {
	if port, ok := p.SourcePort(); ok {
		m = m.number("src_port", uint64(port))
	}
	m = m.vlans(p.VLANs[:p.VLANCount])
	if lrh, ok := p.LRH(); ok {
		m = m.begin("lrh").number("slid", uint64(lrh.SLID)).number("dlid", uint64(lrh.DLID))
		m = m.number("sl", uint64(lrh.SL)).number("vl", uint64(lrh.VL)).end()
		if lrh.Global {
			m = m.number("traffic_class", uint64(p.TrafficClass))
		}
	}
	if wrapper, ok := p.Wrapper(); ok {
		m = m.wrapper(wrapper)
	}
	return m
}

func (m members) vlans(tags []uint16) members {
	if len(tags) == 0 {
		return m
	}
	m = append(m.key("vlans"), '[')
	for _, tag := range tags {
		m = append(append(m, '{').number("id", uint64(tag&0xfff)).number("priority", uint64(tag>>13)), "},"...)
	}
	m[len(m)-1] = ']'
	return m
}

func (m members) wrapper(w roce.Wrapper) members {
	if m = m.begin("wrapper").text("kind", w.Kind.String()); w.HasID {
		m = m.number("id", uint64(w.ID))
	}
	return m.flag("truncated", w.Truncated).end()
}

func (m members) extensions(p *roce.Packet) members {
	if srqn, ok := p.SRQN(); ok {
		m = m.begin("xrceth").number("srqn", uint64(srqn)).end()
	}
	if deth, ok := p.DETH(); ok {
		m = m.begin("deth").number("qkey", uint64(deth.QKey)).number("src_qpn", uint64(deth.SourceQPN)).end()
	}
	if feth, ok := p.FETH(); ok {
		m = m.begin("feth").number("selectivity", uint64(feth.Selectivity)).number("placement", uint64(feth.Placement)).end()
	}
	if reth, ok := p.RETH(); ok {
		m = m.begin("reth").wide("addr", reth.Address).number("rkey", uint64(reth.RKey)).number("length", uint64(reth.Length)).end()
	}
	if atomic, ok := p.AtomicETH(); ok {
		m = m.begin("atomic_eth").wide("addr", atomic.Address).number("rkey", uint64(atomic.RKey))
		m = m.wide("swap_add", atomic.SwapOrAdd).wide("compare", atomic.Compare).end()
	}
	if aeth, ok := p.AETH(); ok {
		m = m.begin("aeth").number("syndrome", uint64(aeth.Syndrome)).text("meaning", aeth.Syndrome.String())
		if m = m.number("msn", uint64(aeth.MSN)); aeth.Syndrome.IsRNR() {
			m = m.number("rnr_wait_ns", uint64(aeth.Syndrome.RNRDelay()))
		}
		m = m.end()
	}
	if original, ok := p.AtomicAck(); ok {
		m = m.begin("atomic_ack_eth").wide("original", original).end()
	}
	if immediate, ok := p.Immediate(); ok {
		m = m.number("imm", uint64(immediate))
	}
	if key, ok := p.InvalidateKey(); ok {
		m = m.begin("ieth").number("rkey", uint64(key)).end()
	}
	return m
}

func (m members) key(name string) members {
	if len(m) == 0 || m[len(m)-1] != '{' {
		m = append(m, ',')
	}
	return append(append(append(m, '"'), name...), '"', ':')
}

func (m members) begin(name string) members { return append(m.key(name), '{') }

func (m members) end() members { return append(m, '}') }

func (m members) number(name string, n uint64) members { return strconv.AppendUint(m.key(name), n, 10) }

// wide writes 64 bits as a string, since many readers of JSON keep only 53.
func (m members) wide(name string, n uint64) members {
	return append(strconv.AppendUint(append(m.key(name), `"0x`...), n, 16), '"')
}

func (m members) text(name, word string) members {
	return append(append(append(m.key(name), '"'), word...), '"')
}

func (m members) gid(name string, gid roce.GID) members {
	return append(gid.Addr().AppendTo(append(m.key(name), '"')), '"')
}

func (m members) lid(name string, lid uint16) members {
	return append(strconv.AppendUint(append(m.key(name), `"lid `...), uint64(lid), 10), '"')
}

// flag writes nothing for false.
func (m members) flag(name string, set bool) members {
	if !set {
		return m
	}
	return append(m.key(name), "true"...)
}
