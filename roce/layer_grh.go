package roce

import (
	"encoding/binary"
	"errors"
	"math"

	"github.com/google/gopacket"
)

// GRHLayer is the gopacket layer of the global route header, RoCEv1's network layer.
type GRHLayer struct {
	layerBytes

	TrafficClass uint8
	FlowLabel    uint32
	// Length counts the bytes from the BTH through the ICRC. FixLengths sets it.
	Length   uint16
	HopLimit uint8
	Src, Dst GID
}

// LayerType returns [LayerTypeGRH].
func (*GRHLayer) LayerType() gopacket.LayerType { return LayerTypeGRH }

// CanDecode returns [LayerTypeGRH].
func (*GRHLayer) CanDecode() gopacket.LayerClass { return LayerTypeGRH }

// NextLayerType returns [LayerTypeBTH].
func (*GRHLayer) NextLayerType() gopacket.LayerType { return LayerTypeBTH }

var endpointGID = gopacket.RegisterEndpointType(47911, gopacket.EndpointTypeMetadata{
	Name: "GID",
	Formatter: func(raw []byte) string {
		var gid GID
		copy(gid[:], raw)
		return gid.String()
	},
})

// NetworkFlow returns the flow from Src to Dst.
func (l *GRHLayer) NetworkFlow() gopacket.Flow {
	return gopacket.NewFlow(endpointGID, l.Src[:], l.Dst[:])
}

// DecodeFromBytes reads a packet from its GRH on. The payload ends where Length says.
func (l *GRHLayer) DecodeFromBytes(data []byte, feedback gopacket.DecodeFeedback) error {
	if len(data) < grhLen {
		feedback.SetTruncated()
		return errors.New("roce: the packet ends within its GRH")
	}
	first := binary.BigEndian.Uint32(data)
	*l = GRHLayer{
		TrafficClass: uint8(first >> 20), FlowLabel: first & flowLabelMask, Length: binary.BigEndian.Uint16(data[4:]),
		HopLimit: data[7], Src: GID(data[8:24]), Dst: GID(data[24:40]),
	}
	end := grhLen + int(l.Length)
	if end > len(data) {
		feedback.SetTruncated()
	}
	l.contents, l.payload = data[:grhLen], data[grhLen:min(end, len(data))]
	return nil
}

const flowLabelMask = 1<<20 - 1

// SerializeTo puts the header ahead of what buffer holds.
func (l *GRHLayer) SerializeTo(buffer gopacket.SerializeBuffer, options gopacket.SerializeOptions) error {
	if options.FixLengths {
		if len(buffer.Bytes()) > math.MaxUint16 {
			return errors.New("roce: the payload is too long for one packet")
		}
		l.Length = uint16(len(buffer.Bytes()))
	}
	head, err := buffer.PrependBytes(grhLen)
	if err != nil {
		return err
	}
	b := Builder{TrafficClass: l.TrafficClass, Src: l.Src, Dst: l.Dst}
	b.appendGRH(head[:0], nextHeaderBTH, int(l.Length))
	binary.BigEndian.PutUint32(head, binary.BigEndian.Uint32(head)|l.FlowLabel&flowLabelMask)
	head[7] = l.HopLimit
	return nil
}

func decodeGRH(data []byte, builder gopacket.PacketBuilder) error {
	l := new(GRHLayer)
	if err := l.DecodeFromBytes(data, builder); err != nil {
		return err
	}
	builder.AddLayer(l)
	builder.SetNetworkLayer(l)
	return builder.NextDecoder(LayerTypeBTH)
}
