package source

import (
	"errors"
	"io"
	"testing"

	"github.com/rocecap/rocecap/packet"
)

func TestNoneIsOneGapFromStartToStop(t *testing.T) {
	none := newNoFrames("irdma0:1", packet.LinkEthernet, nil)
	reached := none.reported.UnixNano()
	var batch packet.Batch
	if err := none.Read(&batch); err != nil || len(batch.Frames)+len(batch.Gaps) > 0 {
		t.Fatalf("unasked, it gives %+v and %v", batch, err)
	}
	for _, news := range []func(){none.ReportOutage, func() { _ = none.Stop() }} {
		go news()
		none.Await(t.Context())
		err := none.Read(&batch)
		if err != nil || len(batch.Gaps) != 1 || batch.Gaps[0].From != reached || batch.Gaps[0].Frames.Known {
			t.Fatalf("want a gap of unknown frames from %d, got %+v and %v", reached, batch.Gaps, err)
		}
		reached = batch.Gaps[0].To
	}
	if stats, _ := none.Stats(); stats[0].Missed.Known || !errors.Is(none.Read(&batch), io.EOF) {
		t.Errorf("after Stop it has not ended, or knows what it missed: %+v", stats[0].Missed)
	}
}
