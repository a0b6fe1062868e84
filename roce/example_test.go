package roce_test

import (
	"fmt"
	"net/netip"

	"github.com/rocecap/rocecap/roce"
)

func Example() {
	nak := roce.Builder{
		Src:    roce.GIDFrom(netip.MustParseAddr("192.0.2.2")),
		Dst:    roce.GIDFrom(netip.MustParseAddr("192.0.2.1")),
		Opcode: roce.RC | roce.OpAck,
		QPN:    0x12,
		PSN:    1003,
		AETH:   roce.AETH{Syndrome: roce.NAKSequence},
	}
	frame := nak.Append(nil)

	var p roce.Packet
	if !p.Parse(frame) {
		return
	}
	fmt.Println(p.Version, p.Src, p.Dst, p.Opcode, p.PSN, p.CheckICRC())
	if aeth, ok := p.AETH(); ok {
		fmt.Println(aeth.Syndrome)
	}
	// Output:
	// v2 192.0.2.2 192.0.2.1 RC_ACK 1003 good
	// NAK sequence error
}
