package roce

import (
	"encoding/binary"
	"errors"

	"github.com/google/gopacket"
)

// The gopacket layer types. Package [github.com/rocecap/rocecap/roce/register]
// makes gopacket's Ethernet and UDP decoders lead to them.
var (
	LayerTypeBTH = gopacket.RegisterLayerType(47910, gopacket.LayerTypeMetadata{Name: "BTH", Decoder: gopacket.DecodeFunc(decodeBTH)})
	LayerTypeGRH = gopacket.RegisterLayerType(47911, gopacket.LayerTypeMetadata{Name: "GRH", Decoder: gopacket.DecodeFunc(decodeGRH)})
	LayerTypeCM  = gopacket.RegisterLayerType(47912, gopacket.LayerTypeMetadata{Name: "CM", Decoder: gopacket.DecodeFunc(decodeCM)})
)

// layerBytes are a decoded layer's own bytes, and those that it carries.
type layerBytes struct{ contents, payload []byte }

// LayerContents returns the bytes of the layer's headers.
func (l *layerBytes) LayerContents() []byte { return l.contents }

// LayerPayload returns the bytes that the layer carries.
func (l *layerBytes) LayerPayload() []byte { return l.payload }

// BTHLayer is the gopacket layer of the base transport header, with its
// extension headers and the pad and ICRC that follow the payload.
//
// A layer sees only its own bytes, and takes the last four for the ICRC. For
// frames that may have been cut within the payload, use [Packet].
type BTHLayer struct {
	layerBytes

	Opcode Opcode
	Flags  Flags
	// Pad is how many bytes follow the payload, 0 to 3. FixLengths sets it.
	Pad      uint8
	PKey     uint16
	QPN, PSN uint32

	// Extension headers that the opcode lacks are zero, and are not written.
	AETH          AETH
	DETH          DETH
	RETH          RETH
	FETH          FETH
	AtomicETH     AtomicETH
	AtomicAck     uint64
	Immediate     uint32
	InvalidateKey uint32
	SRQN          uint32

	// ICRC is written as it is, since it covers headers that are serialised
	// later. Call [FixICRC] on the finished frame.
	ICRC uint32
}

// LayerType returns [LayerTypeBTH].
func (*BTHLayer) LayerType() gopacket.LayerType { return LayerTypeBTH }

// CanDecode returns [LayerTypeBTH].
func (*BTHLayer) CanDecode() gopacket.LayerClass { return LayerTypeBTH }

// NextLayerType returns [LayerTypeCM] for a CM message, and otherwise gopacket's payload.
func (l *BTHLayer) NextLayerType() gopacket.LayerType {
	if l.Opcode == UD|OpSendOnly && l.QPN == cmQPN && len(l.payload) > 1 && l.payload[1] == cmClass {
		return LayerTypeCM
	}
	return gopacket.LayerTypePayload
}

// DecodeFromBytes reads a packet from its BTH on. If that ends before a whole
// ICRC, the layer has the headers alone, and feedback is told of the cut.
func (l *BTHLayer) DecodeFromBytes(data []byte, feedback gopacket.DecodeFeedback) error {
	if len(data) < bthLen || len(data) < bthLen+Opcode(data[0]).HeaderLen() {
		feedback.SetTruncated()
		return errors.New("roce: the packet ends within its transport headers")
	}
	var p Packet
	p.parseBTH(data, 0, 0)
	*l = BTHLayer{Opcode: p.Opcode, Flags: p.Flags(), Pad: data[1] >> 4 & 3, PKey: p.PKey, QPN: p.QPN, PSN: p.PSN}
	l.AETH, _ = p.AETH()
	l.DETH, _ = p.DETH()
	l.RETH, _ = p.RETH()
	l.FETH, _ = p.FETH()
	l.AtomicETH, _ = p.AtomicETH()
	l.AtomicAck, _ = p.AtomicAck()
	l.Immediate, _ = p.Immediate()
	l.InvalidateKey, _ = p.InvalidateKey()
	l.SRQN, _ = p.SRQN()
	l.contents = data[:p.HeaderEnd()]
	end := len(data) - icrcLen - int(l.Pad)
	if end < p.HeaderEnd() {
		feedback.SetTruncated()
		return nil
	}
	l.payload, l.ICRC = p.capturedPart(p.HeaderEnd(), end), binary.LittleEndian.Uint32(data[len(data)-icrcLen:])
	return nil
}

// SerializeTo puts the headers ahead of what buffer holds, and the pad and ICRC after it.
func (l *BTHLayer) SerializeTo(buffer gopacket.SerializeBuffer, options gopacket.SerializeOptions) error {
	if options.FixLengths {
		l.Pad = uint8(-len(buffer.Bytes()) & 3)
	}
	b := Builder{
		Opcode: l.Opcode, Flags: l.Flags, PKey: l.PKey, QPN: l.QPN, PSN: l.PSN,
		AETH: l.AETH, DETH: l.DETH, RETH: l.RETH, FETH: l.FETH, AtomicETH: l.AtomicETH,
		AtomicAck: l.AtomicAck, Immediate: l.Immediate, InvalidateKey: l.InvalidateKey, SRQN: l.SRQN,
	}
	pad := int(l.Pad & 3)
	head, err := buffer.PrependBytes(bthLen + l.Opcode.HeaderLen())
	if err != nil {
		return err
	}
	b.appendExtensions(b.appendBTH(head[:0], pad))
	tail, err := buffer.AppendBytes(pad + icrcLen)
	if err != nil {
		return err
	}
	clear(tail)
	binary.LittleEndian.PutUint32(tail[pad:], l.ICRC)
	return nil
}

func decodeBTH(data []byte, builder gopacket.PacketBuilder) error {
	l := new(BTHLayer)
	if err := l.DecodeFromBytes(data, builder); err != nil {
		return err
	}
	builder.AddLayer(l)
	return builder.NextDecoder(l.NextLayerType())
}

// FixICRC gives a RoCE Ethernet frame its correct ICRC, and then its UDP
// checksum unless that is zero. It reports false, and changes nothing, if the
// frame is not a whole RoCE packet.
func FixICRC(frame []byte) bool {
	var p Packet
	if !p.Parse(frame) || p.CheckICRC() == ICRCUnchecked || p.end() < p.bth+bthLen+icrcLen {
		return false
	}
	end := p.end()
	binary.LittleEndian.PutUint32(frame[end-icrcLen:], p.icrc(end-icrcLen))
	if checksum := frame[p.bth-2 : p.bth]; p.Version == V2 && binary.BigEndian.Uint16(checksum) != 0 {
		clear(checksum)
		addresses := frame[p.network+8:][:32]
		if p.ipv4 {
			addresses = frame[p.network+12:][:8]
		}
		setUDPChecksum(addresses, frame[p.bth-udpLen:end])
	}
	return true
}
