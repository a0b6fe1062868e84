package roce

import (
	"errors"

	"github.com/google/gopacket"
)

// CMLayer is the gopacket layer of a connection management message. It is a
// packet's last: the application's part is in PrivateData.
type CMLayer struct {
	layerBytes
	CM
}

// LayerType returns [LayerTypeCM].
func (*CMLayer) LayerType() gopacket.LayerType { return LayerTypeCM }

// CanDecode returns [LayerTypeCM].
func (*CMLayer) CanDecode() gopacket.LayerClass { return LayerTypeCM }

// NextLayerType returns gopacket's zero layer type.
func (*CMLayer) NextLayerType() gopacket.LayerType { return gopacket.LayerTypeZero }

// DecodeFromBytes reads a message from its MAD header on.
func (l *CMLayer) DecodeFromBytes(data []byte, feedback gopacket.DecodeFeedback) error {
	if len(data) < madLen {
		feedback.SetTruncated()
	}
	end := min(len(data), madLen)
	cm, ok := decodeMAD(data[:end:end])
	if !ok || data[1] != cmClass {
		return errors.New("roce: not a whole CM message")
	}
	*l = CMLayer{layerBytes{contents: data[:end]}, cm}
	return nil
}

// SerializeTo puts the message ahead of what buffer holds. After decoding, the
// fields that [CM] does not name, such as an alternate path, are written as they came.
func (l *CMLayer) SerializeTo(buffer gopacket.SerializeBuffer, _ gopacket.SerializeOptions) error {
	fresh := encodeMAD(l.CM)
	if old, ok := decodeMAD(l.contents); ok && old.Kind == l.Kind && len(l.contents) == madLen {
		// The bits that differ after decoding and encoding the old message are those that CM has no field for.
		for i, named := range encodeMAD(old) {
			fresh[i] ^= named ^ l.contents[i]
		}
	}
	mad, err := buffer.PrependBytes(madLen)
	copy(mad, fresh)
	return err
}

func decodeCM(data []byte, builder gopacket.PacketBuilder) error {
	l := new(CMLayer)
	if err := l.DecodeFromBytes(data, builder); err != nil {
		return err
	}
	builder.AddLayer(l)
	return nil
}
