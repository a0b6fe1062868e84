package roce

import (
	"encoding/binary"
	"encoding/hex"

	"github.com/rocecap/rocecap/packet"
)

const (
	// Priorities is how many priorities Ethernet has.
	Priorities = 8
	// QuantumBits is the unit of a pause, in the time that the link takes to send one bit.
	QuantumBits = 512

	etherTypeMACControl = 0x8808
	opcodeLinkPause     = 0x0001
	opcodePriorityPause = 0x0101
	linkPauseLen        = 4
	priorityPauseLen    = linkPauseLen + 2*Priorities
	shortestEthernet    = 60
)

// MAC is an Ethernet address.
type MAC [6]byte

// pauseGroup is where pause frames are sent. No bridge forwards it.
var pauseGroup = MAC{0x01, 0x80, 0xc2, 0, 0, 0x01}

// String returns the form 00:00:5e:00:53:01.
func (m MAC) String() string { return string(m.Append(nil)) }

// Append appends what String returns.
func (m MAC) Append(dst []byte) []byte {
	for i := range m {
		if i > 0 {
			dst = append(dst, ':')
		}
		dst = hex.AppendEncode(dst, m[i:i+1])
	}
	return dst
}

// Pause is a frame that asks the other end of a link to stop sending for a time: some priorities (PFC, IEEE 802.1Qbb) or
// everything (IEEE 802.3x).
type Pause struct {
	// Src is the sender. It is zero if the link header has none, and some switches send zero.
	Src MAC
	// WholeLink marks 802.3x. ParsePause then enables every priority, with the same time.
	WholeLink bool
	// Enabled has bit i set if the frame speaks of priority i.
	Enabled uint8
	// Quanta has the time of each enabled priority, in units of QuantumBits. Zero lets the priority resume.
	Quanta [Priorities]uint16
	// VLANs and VLANCount are as in Packet. Only a mirror tags a pause frame.
	VLANs     [2]uint16
	VLANCount uint8
	// Wrapper is what the frame was found in. Its Kind is 0 if there is none.
	Wrapper Wrapper
	// End is the offset in the frame past the last time. The rest is padding.
	End int
}

// ParsePause reads a pause frame of any link type that [Packet.ParseLink] knows, also inside a mirror's wrappers. All its
// times must have been captured. It does not allocate.
func ParsePause(link packet.LinkType, frame []byte) (Pause, bool) {
	var outer Packet
	return parsePause(link, frame, &outer)
}

// parsePause leaves the wrappers in outer.
func parsePause(link packet.LinkType, frame []byte, outer *Packet) (Pause, bool) {
	var pause Pause
	at := afterLink(link, frame)
	if pause.parseAt(frame, at) {
		pause.Src = linkSource(link, frame, at)
		return pause, true
	}
	// No wrapper carries a frame without its padding, so both kinds need the same room.
	inside := func(frame []byte, at start) bool {
		return at.offset+priorityPauseLen <= len(frame) && pause.parseAt(frame, at)
	}
	if !outer.unwrap(frame, at, inside) {
		return Pause{}, false
	}
	pause.Wrapper = outer.wrapper
	pause.Src = MAC(frame[pause.Wrapper.Offset+len(MAC{}):])
	return pause, true
}

func (p *Pause) parseAt(frame []byte, at start) bool {
	var tags Packet
	if at = tags.afterTags(frame, at); at.protocol != etherTypeMACControl || at.offset+linkPauseLen > len(frame) {
		return false
	}
	body := frame[at.offset:]
	switch opcode := binary.BigEndian.Uint16(body); {
	case opcode == opcodeLinkPause:
		p.WholeLink, p.Enabled, p.End = true, 1<<Priorities-1, at.offset+linkPauseLen
		for i := range p.Quanta {
			p.Quanta[i] = binary.BigEndian.Uint16(body[2:])
		}
	case opcode == opcodePriorityPause && len(body) >= priorityPauseLen:
		p.Enabled, p.End = body[3], at.offset+priorityPauseLen
		for i := range p.Quanta {
			if p.Names(i) {
				p.Quanta[i] = binary.BigEndian.Uint16(body[linkPauseLen+2*i:])
			}
		}
	default:
		return false
	}
	p.VLANs, p.VLANCount = tags.VLANs, tags.VLANCount
	return true
}

// linkSource returns the sender's address from a link header that ends at at.
func linkSource(link packet.LinkType, frame []byte, at start) MAC {
	switch {
	case link == packet.LinkCooked && int(frame[5]) == len(MAC{}):
		return MAC(frame[6:])
	case link == packet.LinkCooked2 && int(frame[11]) == len(MAC{}):
		return MAC(frame[12:])
	case link == packet.LinkCooked || link == packet.LinkCooked2:
		return MAC{}
	}
	return MAC(frame[at.offset-ethernetLen+len(MAC{}):])
}

// Names reports whether the frame pauses or resumes a priority.
func (p *Pause) Names(priority int) bool { return p.Enabled>>priority&1 != 0 }

// Resumes reports whether the frame lets any priority resume.
func (p *Pause) Resumes() bool {
	for i, quanta := range p.Quanta {
		if quanta == 0 && p.Names(i) {
			return true
		}
	}
	return false
}

// PauseOf returns the PFC frame that pauses one priority, or with no quanta resumes it.
func PauseOf(src MAC, priority int, quanta uint16) Pause {
	p := Pause{Src: src, Enabled: 1 << priority}
	p.Quanta[priority] = quanta
	return p
}

// Append appends the Ethernet frame to dst, padded, and without a wrapper or a frame check sequence. The time of a
// WholeLink pause is the first of Quanta.
func (p *Pause) Append(dst []byte) []byte {
	end := len(dst) + shortestEthernet + vlanLen*int(p.VLANCount)
	header := Builder{SrcMAC: p.Src, DstMAC: pauseGroup, VLANs: p.VLANs[:p.VLANCount]}
	words := append([]uint16{etherTypeMACControl, opcodePriorityPause, uint16(p.Enabled)}, p.Quanta[:]...)
	if p.WholeLink {
		words = []uint16{etherTypeMACControl, opcodeLinkPause, p.Quanta[0]}
	}
	dst = header.appendEthernet(dst)
	for _, word := range words {
		dst = binary.BigEndian.AppendUint16(dst, word)
	}
	return append(dst, make([]byte, end-len(dst))...)
}

// MACs returns the Ethernet addresses of the packet's own frame, if it has an Ethernet header.
func (p *Packet) MACs(link packet.LinkType) (src, dst MAC, ok bool) {
	if p.frame == nil || p.Version == IB || p.wrapped && p.wrapper.BareIP || !p.wrapped && link != packet.LinkEthernet && link != packet.LinkERF {
		return MAC{}, MAC{}, false
	}
	header := p.frame[p.network-vlanLen*int(p.VLANCount)-ethernetLen:]
	return MAC(header[len(MAC{}):]), MAC(header), true
}

// Priority returns the Ethernet priority that the packet most likely has: that of its outer VLAN tag, or else its DSCP
// divided by 8, which is the default mapping. A tag of priority 0 yields to the DSCP, as a port that trusts DSCP leaves it so.
func (p *Packet) Priority() (priority uint8, tagged bool) {
	if pcp := uint8(p.VLANs[0] >> 13); pcp != 0 {
		return pcp, true
	}
	return p.DSCP() >> 3, false
}
