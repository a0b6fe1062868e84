package roce

import (
	"encoding/binary"

	"github.com/rocecap/rocecap/packet"
)

// publicParts has the bytes of each extension header that neither show memory nor grant access to it. The other headers have none.
var publicParts = [headerCount]struct{ from, to uint8 }{
	headerXRCETH: {0, 4}, headerDETH: {4, 8}, headerFETH: {0, 4}, headerRETH: {12, 16}, headerAETH: {0, 4},
}

// madClassLen takes in a MAD's versions, class and method, which show that it is no CM message.
const madClassLen = 4

// AppendPublicHeaders appends what was captured of the extension headers, with zeros for all that a [Redactor] removes.
func (p *Packet) AppendPublicHeaders(dst []byte) []byte {
	headers := p.capturedPart(p.bth+bthLen, p.HeaderEnd())
	start := len(dst)
	dst = append(dst, zeros[:len(headers)]...)
	for h, offset := range &opcodes[p.Opcode].offsets {
		if offset != 0 {
			at := int(offset) - bthLen
			copyRange(dst[start:], headers, at+int(publicParts[h].from), at+int(publicParts[h].to))
		}
	}
	if deth, ok := p.DETH(); ok && deth.QKey == cmQKey { // Everybody knows this one.
		binary.BigEndian.PutUint32(dst[start:], cmQKey)
	}
	return dst
}

// copyRange copies as much of a range as src has, to the same place in dst.
func copyRange(dst, src []byte, from, to int) {
	if to = min(to, len(src)); from < to {
		copy(dst[from:], src[from:to])
	}
}

// Redactor makes frames fit to share. It removes payload, memory addresses, R_Keys, Q_Keys, atomic operands and results,
// immediate data, and the CM private data that this package does not decode. It copies only what is known to be harmless.
// Its zero value is ready. Give it a capture's CM messages in their order.
type Redactor struct {
	frame []byte
	// nvme has the REQs that asked for an NVMe queue. A REP alone is too easily mistaken: a small R_Key looks the same.
	nvme map[cmRequest]bool
}

// cmRequest names a REQ by its sender and its communication id.
type cmRequest struct {
	gid GID
	lid uint16
	id  uint32
}

// RedactedLen returns the length of the frame that a [Redactor] makes. A CM message keeps its length, as it has to be
// whole to be decoded. So does a frame with a bad ICRC, which would otherwise pass for sound.
func (p *Packet) RedactedLen() int { return p.redactedLen(p.CheckICRC()) }

func (p *Packet) redactedLen(icrc ICRCStatus) int {
	switch {
	case p.IsCM() || icrc == ICRCBad:
		return len(p.frame)
	case p.isMAD():
		return min(len(p.frame), p.HeaderEnd()+madClassLen)
	default:
		return min(len(p.frame), p.HeaderEnd())
	}
}

func (p *Packet) isMAD() bool {
	return p.QPN == cmQPN && p.Opcode.HasDETH() && p.PayloadLen() >= madClassLen
}

// Redact returns the packet's frame without its secrets, and makes p describe that. It is valid until the next call.
// A good ICRC stays good and a bad one bad, and no checksum depends on what was removed.
func (r *Redactor) Redact(p *Packet) []byte {
	icrc := p.CheckICRC()
	frame := p.AppendPublicHeaders(append(r.frame[:0], p.frame[:p.bth+bthLen]...))
	frame = append(frame, make([]byte, p.redactedLen(icrc)-len(frame))...)
	switch mad := p.HeaderEnd(); {
	case p.IsCM():
		r.copyCM(frame[mad:], p)
	case p.isMAD():
		copyRange(frame, p.frame, mad, mad+madClassLen)
	}
	r.frame, p.frame = frame, frame
	p.replaceOwnChecksums(icrc == ICRCGood)
	p.replaceOuterChecksums(frame)
	return frame
}

// RedactPause is Redact for a pause frame, whose padding may show memory. It keeps the frame through the last time.
func (r *Redactor) RedactPause(link packet.LinkType, frame []byte) []byte {
	var outer Packet
	pause, _ := parsePause(link, frame, &outer)
	r.frame = append(r.frame[:0], frame[:pause.End]...)
	if outer.wrapped { // A wrapped frame is not read with less.
		r.frame = append(r.frame, zeros[:max(0, pause.Wrapper.Offset+ethernetLen+priorityPauseLen-pause.End)]...)
	}
	outer.replaceOuterChecksums(r.frame)
	return r.frame
}

func (p *Packet) replaceOwnChecksums(goodICRC bool) {
	if p.replaceICRC(goodICRC); p.Version == V2 {
		carrier{p.network, p.bth - udpLen, p.end(), protocolUDP}.replaceChecksum(p.frame)
	}
}

func (p *Packet) replaceOuterChecksums(frame []byte) {
	for i := p.depth - 1; p.wrapped && i >= 0; i-- {
		p.carriers[i].replaceChecksum(frame)
	}
}

// copyCM fills in the harmless parts of a CM message.
func (r *Redactor) copyCM(mad []byte, p *Packet) {
	original := p.frame[p.HeaderEnd():]
	copyRange(mad, original, 0, madHeaderLen)
	kind, _ := p.CMKind()
	if !kind.known() {
		return
	}
	layout := &cmKinds[kind]
	copyRange(mad, original, madHeaderLen, madHeaderLen+layout.fields+p.rejectedAddressLen())
	if at := madHeaderLen + layout.qkey; layout.qkey != 0 && at < len(mad) {
		clear(mad[at:min(at+4, len(mad))])
	}
	cm, ok := p.CM()
	if !ok || cm.PrivateData == nil {
		return
	}
	private := mad[madHeaderLen+layout.privateData:]
	cm.copyAddresses(private)
	switch lrh, _ := p.LRH(); kind {
	case CMReq:
		keep := cm.isSurelyNVMe()
		if r.noteRequest(cmRequest{p.Src, lrh.SLID, cm.LocalID}, keep); keep {
			copyRange(private, cm.PrivateData, rdmaCMHeaderLen, rdmaCMHeaderLen+nvmeRequestFields)
		}
	case CMRep:
		if cm.AcceptsNVMeQueue() && r.nvme[cmRequest{p.Dst, lrh.DLID, cm.RemoteID}] {
			copyRange(private, cm.PrivateData, 0, nvmeReplyFields)
		}
	case CMRej:
		if r.nvme[cmRequest{p.Dst, lrh.DLID, cm.RemoteID}] && cm.NVMeRejectStatus(&CM{ServiceID: portSpaceTCP<<16 | NVMePort}) != 0 {
			copyRange(private, cm.PrivateData, 0, nvmeReplyFields)
		}
	default:
	}
}

func (r *Redactor) noteRequest(request cmRequest, nvme bool) {
	const mostRequests = 1 << 17
	if !nvme {
		delete(r.nvme, request)
		return
	}
	if r.nvme == nil || len(r.nvme) == mostRequests {
		r.nvme = map[cmRequest]bool{}
	}
	r.nvme[request] = true
}

// replaceICRC overwrites what there is of the ICRC, from which four removed bytes could be worked out.
func (p *Packet) replaceICRC(good bool) {
	at := p.end() - icrcLen
	if at < p.bth+bthLen || at >= len(p.frame) {
		return
	}
	crc := p.icrc(at)
	if !good {
		crc = ^crc
	}
	var word [icrcLen]byte
	binary.LittleEndian.PutUint32(word[:], crc)
	copy(p.frame[at:], word[:])
}

// replaceChecksum makes a UDP or GRE checksum that of the bytes that the frame has now. It leaves an absent one absent.
func (c carrier) replaceChecksum(frame []byte) {
	data := frame[c.transport:max(c.transport+udpLen, min(c.end, len(frame)))]
	switch {
	case c.protocol == protocolGRE:
		if binary.BigEndian.Uint16(data)&greChecksum != 0 {
			clear(data[greLen:][:2])
			binary.BigEndian.PutUint16(data[greLen:], internetChecksum(0, data))
		}
	case binary.BigEndian.Uint16(data[6:]) != 0:
		clear(data[6:8])
		if ip := frame[c.ip:]; ip[0]>>4 == 4 {
			setUDPChecksum(ip[12:20], data)
		} else {
			setUDPChecksum(ip[8:grhLen], data)
		}
	}
}
