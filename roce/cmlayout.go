package roce

import "encoding/binary"

// cmCodec moves fields between a CM and the bytes that follow the MAD header,
// in either direction, so that each message's layout is written down once.
type cmCodec struct {
	body    []byte
	writing bool
	cut     bool // a field lay beyond body
}

func (c *cmCodec) message(cm *CM) {
	if !cm.Kind.known() {
		return
	}
	field(c, &cm.LocalID, 0, 0, 32)
	if cm.Kind != CMReq && cm.Kind != CMSIDRReq && cm.Kind != CMSIDRRep {
		field(c, &cm.RemoteID, 4, 0, 32)
	}
	switch cm.Kind {
	case CMReq:
		c.request(cm)
	case CMRep:
		field(c, &cm.QKey, 8, 0, 32)
		field(c, &cm.QPN, 12, 0, 24)
		field(c, &cm.PSN, 20, 0, 24)
		field(c, &cm.ResponderResources, 24, 0, 8)
		field(c, &cm.InitiatorDepth, 25, 0, 8)
		field(c, &cm.RNRRetries, 27, 0, 3)
		field(c, &cm.GUID, 28, 0, 64)
	case CMMRA:
		field(c, &cm.Subject, 8, 0, 2)
		field(c, &cm.ServiceTimeout, 9, 0, 5)
	case CMRej:
		field(c, &cm.Subject, 8, 0, 2)
		field(c, &cm.Reason, 10, 0, 16)
	case CMDReq:
		field(c, &cm.QPN, 8, 0, 24)
	case CMSIDRReq:
		field(c, &cm.PKey, 4, 0, 16)
		field(c, &cm.ServiceID, 8, 0, 64)
	case CMSIDRRep:
		field(c, &cm.Status, 4, 0, 8)
		field(c, &cm.QPN, 8, 0, 24)
		field(c, &cm.ServiceID, 12, 0, 64)
		field(c, &cm.QKey, 20, 0, 32)
	case CMLAP:
		field(c, &cm.QPN, 12, 0, 24)
	case CMAPR:
		field(c, &cm.Status, 9, 0, 8)
	case CMRTU, CMDRep: // only the two ids
	}
}

func (c *cmCodec) request(cm *CM) {
	field(c, &cm.ServiceID, 8, 0, 64)
	field(c, &cm.GUID, 16, 0, 64)
	field(c, &cm.QKey, 28, 0, 32)
	field(c, &cm.QPN, 32, 0, 24)
	field(c, &cm.ResponderResources, 35, 0, 8)
	field(c, &cm.InitiatorDepth, 39, 0, 8)
	field(c, &cm.RemoteCMTimeout, 43, 0, 5)
	field(c, &cm.PSN, 44, 0, 24)
	field(c, &cm.LocalCMTimeout, 47, 0, 5)
	field(c, &cm.Retries, 47, 5, 3)
	field(c, &cm.PKey, 48, 0, 16)
	field(c, &cm.MTU, 50, 0, 4)
	field(c, &cm.RNRRetries, 50, 5, 3)
	field(c, &cm.CMRetries, 51, 0, 4)
	c.gid(&cm.LocalGID, 56)
	c.gid(&cm.RemoteGID, 72)
	field(c, &cm.TrafficClass, 92, 0, 8)
	field(c, &cm.HopLimit, 93, 0, 8)
	field(c, &cm.AckTimeout, 95, 0, 5)
	c.transport(&cm.Transport)
}

// transport moves a REQ's two transport fields. The first is numbered like an
// opcode's high bits, but its last value defers to the second.
func (c *cmCodec) transport(transport *Opcode) {
	const serviceExtended, extendedXRC = 3, 1
	service, extended := uint8(*transport>>5), uint8(0)
	if *transport == XRC {
		service, extended = serviceExtended, extendedXRC
	}
	field(c, &service, 43, 5, 2)
	field(c, &extended, 51, 5, 3)
	*transport = Opcode(service << 5)
	if service == serviceExtended && extended == extendedXRC {
		*transport = XRC
	}
}

func (c *cmCodec) gid(gid *GID, offset int) {
	switch {
	case offset+len(gid) > len(c.body):
		c.cut = true
	case c.writing:
		copy(c.body[offset:], gid[:])
	default:
		copy(gid[:], c.body[offset:])
	}
}

// field moves a number of width bits, which starts skip bits below the top of
// the byte at offset.
func field[T ~uint8 | ~uint16 | ~uint32 | ~uint64](c *cmCodec, value *T, offset, skip, width int) {
	end := offset + (skip+width+7)/8
	if end > len(c.body) {
		c.cut = true
		return
	}
	var window [8]byte
	copy(window[:], c.body[offset:end])
	word := binary.BigEndian.Uint64(window[:])
	shift, mask := 64-skip-width, ^uint64(0)>>(64-width)
	if !c.writing {
		*value = T(word >> shift & mask)
		return
	}
	binary.BigEndian.PutUint64(window[:], word|uint64(*value)&mask<<shift)
	copy(c.body[offset:end], window[:])
}

// privateDataOffset says where in the body the private data starts. It runs to
// the end of the MAD.
func privateDataOffset(kind CMKind) int {
	if !kind.known() {
		return madLen - madHeaderLen
	}
	return cmKinds[kind].privateData
}

// encodeMAD returns the whole datagram of a message.
func encodeMAD(cm CM) []byte {
	const baseVersion, classVersion, methodSend = 1, 2, 3
	mad := make([]byte, madLen)
	copy(mad, []byte{baseVersion, cmClass, classVersion, methodSend})
	binary.BigEndian.PutUint64(mad[8:], cm.TransactionID)
	binary.BigEndian.PutUint16(mad[16:], uint16(cm.Kind))
	codec := cmCodec{body: mad[madHeaderLen:], writing: true}
	codec.message(&cm)
	copy(codec.body[privateDataOffset(cm.Kind):], cm.PrivateData)
	if cm.Kind == CMReq {
		// RoCE has no local identifiers: both are the permissive one.
		binary.BigEndian.PutUint32(codec.body[52:], 0xffffffff)
	}
	return mad
}
