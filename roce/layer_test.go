package roce_test

import (
	"bytes"
	"fmt"
	"net/netip"
	"testing"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"

	"github.com/rocecap/rocecap/roce"
	"github.com/rocecap/rocecap/roce/register"
)

func ExampleBTHLayer() {
	register.Layers()

	b := roce.Builder{
		Src: roce.GIDFrom(netip.MustParseAddr("192.0.2.1")), Dst: roce.GIDFrom(netip.MustParseAddr("192.0.2.2")),
		Opcode: roce.OpWriteOnly, QPN: 0x12, PSN: 7, RETH: roce.RETH{Length: 5}, Payload: []byte("hello"),
	}
	decoded := gopacket.NewPacket(b.Append(nil), layers.LayerTypeEthernet, gopacket.Default)
	bth, ok := decoded.Layer(roce.LayerTypeBTH).(*roce.BTHLayer)
	if !ok {
		return
	}
	fmt.Printf("%v %v PSN %d %q\n", decoded.NetworkLayer().NetworkFlow(), bth.Opcode, bth.PSN, bth.LayerPayload())

	bth.PSN++
	buffer := gopacket.NewSerializeBuffer()
	if err := gopacket.SerializePacket(buffer, gopacket.SerializeOptions{FixLengths: true}, decoded); err != nil {
		return
	}
	roce.FixICRC(buffer.Bytes())
	var p roce.Packet
	fmt.Println(p.Parse(buffer.Bytes()), p.PSN, p.CheckICRC())
	// Output:
	// 192.0.2.1->192.0.2.2 RC_WRITE_ONLY PSN 7 "hello"
	// true 8 good
}

func TestLayersGiveBackTheFrameThatTheyDecoded(t *testing.T) {
	register.Layers()
	var cms, grhs int
	for _, frame := range append(everyKindOfFrame(seeded()), softRoCEFrames(t)...) {
		var p roce.Packet
		if !p.Parse(frame) {
			continue
		}
		decoded := gopacket.NewPacket(frame, layers.LayerTypeEthernet, gopacket.Default)
		bth, ok := decoded.Layer(roce.LayerTypeBTH).(*roce.BTHLayer)
		payload, _ := p.Payload()
		if !ok || bth.Opcode != p.Opcode || bth.QPN != p.QPN || bth.PSN != p.PSN || !bytes.Equal(bth.LayerPayload(), payload) {
			t.Fatalf("%x decodes as %v", frame, decoded)
		}
		cms += found(0, decoded.Layer(roce.LayerTypeCM) != nil)
		grhs += found(0, decoded.Layer(roce.LayerTypeGRH) != nil)
		bth.ICRC, bth.Pad = 0, 0
		buffer := gopacket.NewSerializeBuffer()
		if err := gopacket.SerializePacket(buffer, gopacket.SerializeOptions{FixLengths: true}, decoded); err != nil {
			t.Fatal(err)
		}
		// gopacket pads a short Ethernet frame.
		if again := buffer.Bytes(); !roce.FixICRC(again) || !bytes.HasPrefix(again, frame) {
			t.Fatalf("%v:\n%x became\n%x", p.Opcode, frame, again)
		}
	}
	if cms == 0 || grhs == 0 {
		t.Errorf("%d CM layers and %d GRH layers", cms, grhs)
	}
}

func TestLayersTakeAnyCut(t *testing.T) {
	var b roce.Builder
	b.SetCM(roce.CM{Kind: roce.CMReq})
	b.Version = roce.V1
	whole := b.Append(nil)[14:]
	for n := 1; n < len(whole); n++ {
		decoded := gopacket.NewPacket(whole[:n], roce.LayerTypeGRH, gopacket.DecodeOptions{SkipDecodeRecovery: true})
		if !decoded.Metadata().Truncated {
			t.Fatalf("%d of %d bytes pass for whole", n, len(whole))
		}
	}
}
