package fleet

import (
	"strings"
	"testing"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

func TestThinningKeepsTheLastFrameOfManyFlowsOrSaysSo(t *testing.T) {
	var p roce.Packet
	data := (&roce.Builder{Opcode: roce.OpSendOnly}).Append(nil)
	if !p.Parse(data) {
		t.Fatal("the frame is not RoCE")
	}
	for _, test := range []struct {
		flows, kept int
		room        int64
		reason      string
	}{
		{200_000, 200_000, 100 << 20, "each flow's last frames"},
		{maxFlows + 1000, maxFlows, 100 << 20, "none of later flows"},
		{200_000, 0, 1 << 20, "only the frames around the fault"},
	} {
		frames := func(visit func(*capfile.Record, *roce.Packet)) {
			r := capfile.Record{Frame: packet.Frame{Data: data}}
			for p.QPN = range uint32(test.flows) {
				visit(&r, &p)
			}
		}
		counts := newFrameCounts(1e9)
		frames(counts.add)
		thinning := counts.thin(test.room)
		thinning.reach = 0
		pass, kept := thinning.pass(), 0
		frames(func(r *capfile.Record, p *roce.Packet) {
			if pass.Keep(r, p) {
				kept++
			}
		})
		if gaps := pass.Gaps(); kept != test.kept || len(gaps) != 1 || !strings.Contains(gaps[0].Reason, test.reason) {
			t.Errorf("%+v: kept %d, with the gaps %v", test, kept, gaps)
		}
	}
}
