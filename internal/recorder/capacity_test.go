package recorder

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

func TestCapacityIsAboutWhatARecorderHolds(t *testing.T) {
	for _, c := range []struct {
		memory  int64
		payload int
	}{{16 << 20, 0}, {4 << 20, 74}, {5e6, 1028}, {64 << 20, 4100}} {
		g, promised, random := newRig(t, c.memory), Capacity(c.memory, 1, c.payload), rand.NewChaCha8([32]byte{})
		b := build(hostA, hostB, roce.OpWriteMiddle, 0, 0)
		b.Payload = make([]byte, max(c.payload-4, 0))
		for i := range uint32(3 * promised / 2) {
			g.pause(time.Microsecond + time.Duration(random.Uint64()%100) - 50)
			_, _ = random.Read(b.Payload)
			b.QPN, b.PSN = 2+i%100, i/100
			data := b.Append(nil)
			g.feed(&packet.Frame{Data: data[:54+c.payload], Time: g.now, Length: uint32(len(data)), Filters: 1})
		}
		s := g.Stats()
		if held := (s.Newest - s.Oldest) / int64(time.Microsecond); held < promised*95/100 || c.payload > 0 && held > promised*11/10 {
			t.Errorf("%+v: it holds %d frames, and %d were promised", c, held, promised)
		}
	}
}
