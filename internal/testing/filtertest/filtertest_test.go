package filtertest

import (
	"math/rand/v2"
	"testing"

	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/roce"
)

// A property test proves little about a test that never holds, or always does.
func TestFramesHitAndMissEveryTest(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	const frames = 5000
	var packets []roce.Packet
	for range frames {
		frame := Frame(r)
		if len(frame) < ethernetLen {
			t.Fatalf("a frame of %d bytes", len(frame))
		}
		if p := new(roce.Packet); p.Parse(frame) {
			packets = append(packets, *p)
		}
	}
	for _, text := range []string{
		"", "qpn 0x12", "src gid 192.0.2.1", "dst gid fe80::1", "op send", "op write", "op read", "op atomic", "op ack",
		"nak", "rnr", "cnp", "cm", "ce", "v1", "v2", "vlan 100", "dscp 26", "pkey 0xffff", "psn 0x12", "psn 0xfffffe-1",
	} {
		f, err := filter.Parse(text)
		if err != nil {
			t.Fatal(err)
		}
		hits := 0
		for i := range packets {
			if f.Match(&packets[i]) {
				hits++
			}
		}
		if hits < frames/100 || hits > frames*9/10 {
			t.Errorf("%q holds for %d of %d frames", text, hits, frames)
		}
	}
}
