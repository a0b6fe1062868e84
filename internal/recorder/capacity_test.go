package recorder

import (
	"testing"
	"time"

	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

func TestCapacityIsWhatARecorderHolds(t *testing.T) {
	for _, c := range []struct {
		memory int64
		kept   int
	}{{MinMemory, 54}, {4 << 20, 128}, {5e6, 1082}, {64 << 20, 4154}} {
		g, promised := newRig(t, c.memory), Capacity(c.memory, c.kept)
		b := build(hostA, hostB, roce.OpSendOnly, 18, 0)
		b.Payload = make([]byte, c.kept)
		data := b.Append(nil)
		for range 3 * promised {
			g.pause(time.Microsecond)
			g.feed(&packet.Frame{Data: data[:c.kept], Time: g.now, Length: uint32(len(data)), Filters: 1})
		}
		s := g.Stats()
		if held := (s.Newest - s.Oldest) / int64(time.Microsecond); held < promised-2 || held > promised+promised/50 {
			t.Errorf("%+v: it holds %d frames, and %d were promised", c, held, promised)
		}
	}
}
