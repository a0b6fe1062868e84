package rcsim

import (
	"github.com/rocecap/rocecap/internal/testing/ibframe"
	"github.com/rocecap/rocecap/roce"
)

func (c *connection) encode(dst []byte, from Side, f frame) []byte {
	const address, key = 0x7f00_0000_0000, 0x1234
	if f.pause != nil {
		return f.pause.Append(dst)
	}
	sender, receiver := c.hosts[from], c.hosts[from.Other()]
	b := roce.Builder{
		Version: c.version(from), SrcMAC: sender.mac(), DstMAC: receiver.mac(), TrafficClass: c.DSCP << 2,
		Src: roce.GIDFrom(c.ip(sender)), Dst: roce.GIDFrom(c.ip(c.peerOf(from))), SourcePort: c.sourcePort(from),
		Opcode: c.transport() | f.opcode, Flags: roce.Flags{Migrated: true, AckRequest: f.ackRequest},
		PKey: c.pkey(from), QPN: c.flows[from].QPN, PSN: uint32(f.psn), AETH: f.aeth,
		RETH:      roce.RETH{Address: address, RKey: key, Length: uint32(f.length)},
		AtomicETH: roce.AtomicETH{Address: address, RKey: key, SwapOrAdd: 1},
		Payload:   c.payload[:f.payload],
	}
	if c.VLAN != 0 {
		b.VLANs = []uint16{c.VLAN}
	}
	if f.cm != nil {
		b.SetCM(*f.cm)
	}
	if c.InfiniBand {
		dst = ibframe.ERF(ibframe.Packet(roce.LRH{SLID: uint16(sender), DLID: uint16(receiver)}, b))
	} else {
		dst = b.Append(dst)
	}
	if f.corrupt {
		dst[len(dst)-4] ^= 1 // This byte is in the ICRC, whether or not a VCRC follows.
	}
	return dst
}

func (c *connection) sourcePort(from Side) uint16 {
	own := c.flows[from.Other()].QPN
	if !c.LinuxPorts {
		return 0xc000 | uint16(own)
	}
	label := uint64(own) * uint64(c.flows[from].QPN)
	label ^= label >> 20
	label = (label ^ label>>40) & 0xfffff
	return 0xc000 | uint16(label^label>>14)&0x3fff
}
