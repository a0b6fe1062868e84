package roce

import (
	"encoding/binary"
	"net/netip"

	"github.com/rocecap/rocecap/packet"
)

// AddressMap gives each address its stand-in. That of an IPv4 address must be one too.
type AddressMap interface {
	GID(GID) GID
	MAC(MAC) MAC
	GUID(uint64) uint64
}

// Readdresser replaces every address in the frames that a [Redactor] has made. Of the headers ahead of the BTH it copies
// only the fields that it knows, so an address cannot hide in an option or in a vendor's bytes.
type Readdresser struct {
	Map AddressMap
	// in is the frame that is being read, and out its copy, which starts as zeros.
	in, out []byte
}

// vxlanSourcePort replaces a port that is a hash of the inner addresses.
const vxlanSourcePort = 49152

// Readdress returns the frame with stand-ins for its addresses, and with checksums that tell nothing of the real ones.
// It is valid until the next call. It reports false for a frame that is neither RoCE, InfiniBand nor a pause.
func (r *Readdresser) Readdress(link packet.LinkType, frame []byte) ([]byte, bool) {
	var p Packet
	isPacket := p.ParseWrapped(link, frame)
	if !isPacket {
		p = Packet{}
		if _, isPause := parsePause(link, frame, &p); !isPause {
			return nil, false
		}
	}
	r.in, r.out = frame, append(r.out[:0], make([]byte, len(frame))...)
	at := r.tags(r.link(link))
	for i := 0; p.wrapped && i < p.depth; i++ {
		at = r.tags(r.wrapper(p.carriers[i]))
	}
	if isPacket {
		r.packet(&p)
	} else {
		r.keep(at.offset, at.offset+priorityPauseLen)
	}
	p.replaceOuterChecksums(r.out)
	return r.out, true
}

func (r *Readdresser) keep(from, to int) { copyRange(r.out, r.in, from, to) }

// wantChecksum has a UDP checksum computed over IPv6. RoCE and tunnels leave it out, which Wireshark calls illegal there.
func (r *Readdresser) wantChecksum(ip, udp int) {
	if r.in[ip]>>4 != 4 {
		r.out[udp+udpLen-1] = 1
	}
}

func (r *Readdresser) link(link packet.LinkType) start {
	at := afterLink(link, r.in)
	switch link {
	case packet.LinkEthernet:
		r.ethernet(0)
	case packet.LinkCooked:
		r.keep(0, 6)
		r.keep(cookedLen-2, cookedLen)
		r.cookedAddress(6, int(binary.BigEndian.Uint16(r.in[4:])))
	case packet.LinkCooked2:
		r.keep(0, 2)
		r.keep(4, 12)
		r.cookedAddress(12, int(r.in[11]))
	case packet.LinkERF:
		r.erf(at)
	default: // The others have no link header.
	}
	return at
}

// cookedAddress leaves out any address but a MAC, such as a tunnel's or the start of IPoIB's.
func (r *Readdresser) cookedAddress(at, length int) {
	if length == len(MAC{}) {
		r.mac(at)
	}
}

// erf keeps only the types of the extension headers, one of which names the capturing host.
func (r *Readdresser) erf(next start) {
	end := next.offset
	if next.protocol != protocolLRH {
		r.ethernet(end - ethernetLen)
		end -= ethernetLen + erfEthernetPad
	}
	r.keep(0, erfLen)
	for at := erfLen; at < end; at += erfExtensionLen {
		r.keep(at, at+1)
	}
}

func (r *Readdresser) ethernet(at int) {
	r.mac(at)
	r.mac(at + len(MAC{}))
	r.keep(at+ethernetLen-2, at+ethernetLen)
}

func (r *Readdresser) tags(at start) start {
	var tags Packet
	next := tags.afterTags(r.in, at)
	r.keep(at.offset, next.offset)
	return next
}

// wrapper returns where the frame inside starts.
func (r *Readdresser) wrapper(c carrier) start {
	if r.in[c.ip]>>4 == 4 {
		r.ipv4(c.ip, c.transport)
	} else {
		r.grh(c.ip)
		r.out[c.ip+1] &= 0xf0 // A tunnel's flow label is a hash of the inner addresses.
		clear(r.out[c.ip+2:][:2])
	}
	var w Wrapper
	var next start
	if c.protocol == protocolUDP {
		w, next = afterVXLAN(r.in, c.transport)
		binary.BigEndian.PutUint16(r.out[c.transport:], vxlanSourcePort)
		r.keep(c.transport+2, c.transport+udpLen+1)
		r.wantChecksum(c.ip, c.transport)
		r.keep(w.Offset-4, w.Offset-1)
	} else {
		w, next = afterGRE(r.in, c.transport)
		r.gre(c.transport, w)
	}
	if next.offset != w.Offset {
		r.ethernet(w.Offset)
	}
	return next
}

// gre leaves out the key, which is often an address, and all in a mirror's header that names a switch or its port.
func (r *Readdresser) gre(at int, w Wrapper) {
	flags := binary.BigEndian.Uint16(r.in[at:])
	r.keep(at, at+greLen)
	at += greLen
	for _, option := range [...]uint16{greChecksum, greKey, greSequence} {
		if flags&option == greSequence {
			r.keep(at, at+4)
		}
		if flags&option != 0 {
			at += 4
		}
	}
	switch w.Kind {
	case WrapperERSPAN2:
		r.keep(at, at+4)
	case WrapperERSPAN3:
		r.keep(at, at+8)
		r.out[at+10], r.out[at+11] = r.in[at+10]&0xfc, r.in[at+11]&0x0f
		if platform := at + erspan3Len; platform < w.Offset {
			r.out[platform] = r.in[platform] & 0xfc
		}
	default:
	}
}

// ipv4 leaves zeros, which end the list, in place of any options.
func (r *Readdresser) ipv4(at, end int) {
	r.keep(at, at+10)
	r.ipv4Address(at + 12)
	r.ipv4Address(at + 16)
	binary.BigEndian.PutUint16(r.out[at+10:], internetChecksum(0, r.out[at:end]))
}

func (r *Readdresser) grh(at int) {
	r.keep(at, at+8)
	r.gid(at + 8)
	r.gid(at + 24)
}

func (r *Readdresser) packet(p *Packet) {
	good := p.CheckICRC() == ICRCGood
	switch {
	case p.ipv4:
		r.ipv4(p.network, p.bth-udpLen)
	case p.bth != p.network:
		r.grh(p.network)
	}
	switch p.Version {
	case V2:
		r.keep(p.bth-udpLen, p.bth)
		r.wantChecksum(p.network, p.bth-udpLen)
	case IB:
		r.keep(p.network-lrhLen, p.network)
	default:
	}
	r.keep(p.bth, len(p.frame))
	if p.IsCM() {
		r.cm(p)
	}
	p.frame = r.out[:len(p.frame)]
	p.replaceOwnChecksums(good)
}

// cm takes each address by itself, as the message may be cut anywhere.
func (r *Readdresser) cm(p *Packet) {
	kind, _ := p.CMKind()
	if !kind.known() {
		return
	}
	body, places := p.HeaderEnd()+madHeaderLen, &cmAddresses[kind]
	for _, at := range places.gids {
		r.gid(body + at)
	}
	for _, at := range places.reserved {
		r.whole(body+at, 4)
	}
	if places.guid != 0 {
		r.guid(body + places.guid)
	}
	if places.service != 0 {
		r.service(body + places.service)
	}
	switch p.rejectedAddressLen() {
	case len(GID{}):
		r.gid(body + rejectInfo)
	case guidLen:
		r.guid(body + rejectInfo)
	}
	cm, _ := p.CM()
	if src, _, ok := cm.Addresses(); ok {
		for _, at := range [...]int{rdmaCMSrc, rdmaCMDst} {
			if at += body + cmKinds[kind].privateData; src.Addr().Is4() {
				r.ipv4Address(at + 12)
			} else {
				r.gid(at)
			}
		}
	}
}

// cmAddresses has where in its body each kind of message has addresses, and reserved words that may hold anything.
var cmAddresses = [len(cmKinds)]struct {
	gids, reserved []int
	guid, service  int
}{
	CMReq:     {gids: []int{56, 72, 100, 116}, reserved: []int{24}, guid: 16, service: 8},
	CMRep:     {guid: 28},
	CMLAP:     {gids: []int{24, 40}, reserved: []int{8, 16}},
	CMSIDRReq: {service: 8},
	CMSIDRRep: {service: 12},
}

// whole clears a field in the copy, and reports whether the frame has all of it. The start of a cut address stays zero.
func (r *Readdresser) whole(at, length int) bool {
	clear(r.out[min(at, len(r.out)):min(at+length, len(r.out))])
	return at+length <= len(r.in)
}

func (r *Readdresser) mac(at int) {
	mac := r.Map.MAC(MAC(r.in[at:]))
	copy(r.out[at:], mac[:])
}

func (r *Readdresser) ipv4Address(at int) {
	gid := r.Map.GID(GIDFrom(netip.AddrFrom4([4]byte(r.in[at:]))))
	copy(r.out[at:], gid[12:])
}

func (r *Readdresser) gid(at int) {
	if r.whole(at, len(GID{})) {
		gid := r.Map.GID(GID(r.in[at:]))
		copy(r.out[at:], gid[:])
	}
}

func (r *Readdresser) guid(at int) {
	if r.whole(at, guidLen) {
		binary.BigEndian.PutUint64(r.out[at:], r.Map.GUID(binary.BigEndian.Uint64(r.in[at:])))
	}
}

// service takes any service id but RDMA-CM's for a GUID, which is what SRP uses.
func (r *Readdresser) service(at int) {
	if at+guidLen <= len(r.in) {
		if _, ok := ServiceID(binary.BigEndian.Uint64(r.in[at:])).Port(); ok {
			return
		}
	}
	r.guid(at)
}
