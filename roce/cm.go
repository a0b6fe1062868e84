package roce

import (
	"encoding/binary"
	"net/netip"
)

// A CM message is a management datagram (MAD) of one class, sent to queue pair 1.
const (
	cmQPN        = 1
	cmQKey       = 0x80010000
	cmClass      = 0x07
	madOffset    = bthLen + 8 // past the DETH
	madHeaderLen = 24
	madLen       = 256
)

// CMKind is the kind of a connection management message: its MAD attribute id.
type CMKind uint16

// The kinds of message. A connection opens with REQ, REP and RTU, and closes
// with DREQ and DREP.
const (
	CMReq     CMKind = 0x10 // request
	CMMRA     CMKind = 0x11 // message received, the answer will take longer
	CMRej     CMKind = 0x12 // reject
	CMRep     CMKind = 0x13 // reply
	CMRTU     CMKind = 0x14 // ready to use
	CMDReq    CMKind = 0x15 // disconnect request
	CMDRep    CMKind = 0x16 // disconnect reply
	CMSIDRReq CMKind = 0x17 // which datagram queue pair has this service?
	CMSIDRRep CMKind = 0x18 // the answer to that
	CMLAP     CMKind = 0x19 // load an alternate path
	CMAPR     CMKind = 0x1a // the answer to that
)

// cmKinds has each kind's name, and where in its body the fields end, the private data starts and any Q_Key is.
// Between the fields and the private data lies "additional information", which has no fixed layout.
var cmKinds = [...]struct {
	name                      string
	fields, privateData, qkey int
}{
	CMReq: {"REQ", 140, 140, 28}, CMMRA: {"MRA", 10, 10, 0}, CMRej: {"REJ", 12, 84, 0}, CMRep: {"REP", 36, 36, 8}, CMRTU: {"RTU", 8, 8, 0},
	CMDReq: {"DREQ", 12, 12, 0}, CMDRep: {"DREP", 8, 8, 0},
	CMSIDRReq: {"SIDR_REQ", 16, 16, 0}, CMSIDRRep: {"SIDR_REP", 24, 96, 20},
	CMLAP: {"LAP", 64, 64, 0}, CMAPR: {"APR", 12, 84, 0},
}

func (k CMKind) known() bool { return CMReq <= k && k <= CMAPR }

// String returns the message's usual name, such as "REQ", or "unknown".
func (k CMKind) String() string {
	if !k.known() {
		return "unknown"
	}
	return cmKinds[k].name
}

// CM is a connection management message. "Local" means its sender. A field is
// zero in the kinds of message that do not carry it.
type CM struct {
	Kind          CMKind
	TransactionID uint64
	// LocalID and RemoteID are the two ends' names for the connection: a
	// REP's RemoteID is its REQ's LocalID. SIDR messages have their request
	// id in LocalID.
	LocalID, RemoteID uint32
	// QPN is the sender's queue pair in REQ, REP and SIDR_REP, and the
	// receiver's in DREQ and LAP.
	QPN uint32
	// PSN is the starting PSN of a REQ or REP: the one with which the
	// message's receiver begins its requests.
	PSN uint32
	// QKey is in REQ, REP and SIDR_REP.
	QKey uint32
	// ServiceID is in REQ, SIDR_REQ and SIDR_REP.
	ServiceID ServiceID
	// PKey is in REQ and SIDR_REQ.
	PKey uint16

	// In REQ and REP:

	// GUID identifies the sender's adapter.
	GUID uint64
	// ResponderResources and InitiatorDepth are how many reads and atomics
	// the sender can serve, and have outstanding, at a time.
	ResponderResources, InitiatorDepth uint8
	// RNRRetries is how often to try again after an RNR NAK; 7 is for ever.
	RNRRetries uint8

	// In REQ:

	// Transport is RC, UC or XRC, or 0x40 for reliable datagram.
	Transport Opcode
	MTU       MTU
	// Retries is how often to send a packet again when AckTimeout passes.
	Retries    uint8
	AckTimeout Timeout
	// CMRetries is how often the sender repeats an unanswered CM message.
	CMRetries uint8
	// LocalCMTimeout and RemoteCMTimeout are how long each end may take to answer one.
	LocalCMTimeout, RemoteCMTimeout Timeout
	LocalGID, RemoteGID             GID
	TrafficClass, HopLimit          uint8

	// Subject is what a REJ or MRA answers: 0 for a REQ, 1 for a REP, 2 for another message.
	Subject uint8
	// Reason is in REJ.
	Reason RejectReason
	// ServiceTimeout is the further time that an MRA asks for.
	ServiceTimeout Timeout
	// Status is in SIDR_REP and APR, where 0 is success.
	Status uint8

	// PrivateData is the application's part, as far as it was captured. It
	// has a fixed size in each kind, and borrows the frame.
	PrivateData []byte
}

// IsCM reports whether the packet is a connection management message.
func (p *Packet) IsCM() bool {
	class := p.bth + madOffset + 1
	return p.Opcode == UD|OpSendOnly && p.QPN == cmQPN && class < len(p.frame) && p.frame[class] == cmClass
}

// CMKind returns the kind of a CM message. It needs fewer captured bytes than [Packet.CM].
func (p *Packet) CMKind() (CMKind, bool) {
	attribute, ok := p.captured(p.bth+madOffset+16, 2)
	if !ok || !p.IsCM() {
		return 0, false
	}
	return CMKind(binary.BigEndian.Uint16(attribute)), true
}

// CM decodes a connection management message, if the packet is one and all of
// its fields but the private data were captured. A message of unknown kind has
// only Kind and TransactionID.
func (p *Packet) CM() (CM, bool) {
	if !p.IsCM() {
		return CM{}, false
	}
	return decodeMAD(p.capturedPart(p.bth+madOffset, p.bth+madOffset+madLen))
}

func decodeMAD(mad []byte) (CM, bool) {
	const kindOffset = 16
	if len(mad) < kindOffset+2 {
		return CM{}, false
	}
	kind := CMKind(binary.BigEndian.Uint16(mad[kindOffset:]))
	cm := CM{Kind: kind, TransactionID: binary.BigEndian.Uint64(mad[8:])}
	codec := cmCodec{body: mad[min(madHeaderLen, len(mad)):]}
	codec.message(&cm)
	if codec.cut {
		return CM{}, false
	}
	if private := privateDataOffset(kind); private < len(codec.body) {
		cm.PrivateData = codec.body[private:]
	}
	return cm, true
}

const (
	guidLen = 8
	// rejectInfo is where in its body a REJ has its additional information.
	rejectInfo = 12
)

// rejectedAddressLen returns the length of the address that is a REJ's additional information, or 0. After a timeout
// that is the sender's GUID, and for an invalid GID it is one that would do.
func (p *Packet) rejectedAddressLen() int {
	const invalidAlternateGID = 18
	fields, ok := p.captured(p.bth+madOffset+madHeaderLen, rejectInfo)
	if kind, _ := p.CMKind(); !ok || kind != CMRej {
		return 0
	}
	switch length, reason := int(fields[9]>>1), RejectReason(binary.BigEndian.Uint16(fields[10:])); {
	case reason == RejectTimeout && length == guidLen,
		(reason == RejectInvalidGID || reason == invalidAlternateGID) && length == len(GID{}):
		return length
	default:
		return 0
	}
}

// The header that RDMA-CM puts ahead of the application's private data.
const (
	rdmaCMHeaderLen = 36
	rdmaCMSrc       = 4
	rdmaCMDst       = 20
)

// Addresses returns the IP addresses and ports of a REQ or SIDR_REQ made by
// RDMA-CM. They fill the first 36 bytes of the private data.
func (c *CM) Addresses() (src, dst netip.AddrPort, ok bool) {
	port, ok := c.ServiceID.Port()
	h := c.PrivateData
	if !ok || (c.Kind != CMReq && c.Kind != CMSIDRReq) || len(h) < rdmaCMHeaderLen || h[0] != 0 {
		return src, dst, false
	}
	var from, to netip.Addr
	switch h[1] >> 4 {
	case 4:
		from, to = netip.AddrFrom4([4]byte(h[rdmaCMSrc+12:])), netip.AddrFrom4([4]byte(h[rdmaCMDst+12:]))
	case 6:
		from, to = netip.AddrFrom16([16]byte(h[rdmaCMSrc:])), netip.AddrFrom16([16]byte(h[rdmaCMDst:]))
	default:
		return src, dst, false
	}
	return netip.AddrPortFrom(from, binary.BigEndian.Uint16(h[2:])), netip.AddrPortFrom(to, port), true
}

// copyAddresses copies the bytes that Addresses reads into other private data.
func (c *CM) copyAddresses(private []byte) {
	if _, _, ok := c.Addresses(); !ok {
		return
	}
	copy(private, c.PrivateData[:rdmaCMHeaderLen])
	if private[1] &= 0xf0; private[1]>>4 == 4 {
		clear(private[rdmaCMSrc:][:12])
		clear(private[rdmaCMDst:][:12])
	}
}

// SetAddresses gives a REQ the service id and private data with which RDMA-CM
// connects from src to dst, in the TCP port space. Append the application's
// own private data afterwards.
func (c *CM) SetAddresses(src, dst netip.AddrPort) {
	c.ServiceID = portSpaceTCP<<16 | ServiceID(dst.Port())
	h := make([]byte, rdmaCMHeaderLen)
	binary.BigEndian.PutUint16(h[2:], src.Port())
	from, to := src.Addr().As16(), dst.Addr().As16()
	skip := 0
	h[1] = 6 << 4
	if src.Addr().Is4() && dst.Addr().Is4() {
		h[1], skip = 4<<4, 12
	}
	copy(h[rdmaCMSrc+skip:], from[skip:])
	copy(h[rdmaCMDst+skip:], to[skip:])
	c.PrivateData = h
}
