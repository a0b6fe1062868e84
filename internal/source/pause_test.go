package source

import (
	"testing"
	"time"

	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

func TestEvidenceIsThinnedWithoutLengtheningAPause(t *testing.T) {
	m := newMatcher([]packet.Interface{{Link: packet.LinkEthernet}}, []Selection{{Filter: new(filter.Filter), Pauses: true}})
	var batch packet.Batch
	for i := range int64(1000) {
		// Each millisecond begins with a frame that resumes, so its fourth pauses.
		p := roce.PauseOf(roce.MAC{2}, 3, uint16(i%2))
		batch.Frames = append(batch.Frames, packet.Frame{Data: p.Append(nil), Time: 1e18 + i*int64(10*time.Microsecond), Filters: 1})
	}
	m.apply(&batch)
	if len(batch.Frames) != 50 || m.stats[0] != (packet.Stats{Seen: 1000}) {
		t.Fatalf("%d frames passed in 10 ms, counted as %+v", len(batch.Frames), m.stats[0])
	}
	for i, f := range batch.Frames {
		if p, _ := roce.ParsePause(packet.LinkEthernet, f.Data); f.Filters != 0 || i%5 == 4 && !p.Resumes() {
			t.Errorf("frame %d has filters %#x: %+v", i, f.Filters, p)
		}
	}
}
