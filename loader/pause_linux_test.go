package loader

import (
	"bytes"
	"runtime"
	"testing"
	"time"

	"github.com/cilium/ebpf"

	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/ring"
	"github.com/rocecap/rocecap/roce"
)

func TestUnselectedPausesAreThinnedAndUncounted(t *testing.T) {
	testenv.Root(t)
	const storm = 20_000
	b := newBench(t, []Selection{{Filter: mustParse(t, "not qpn 5"), Snap: 1, Pauses: true}})
	pause := roce.PauseOf(roce.MAC{2}, 3, 0xffff)
	frame, began := pause.Append(nil), time.Now()
	if _, err := b.probe.ports[1].programs.in.Run(&ebpf.RunOptions{Data: frame, Repeat: storm}); err != nil {
		t.Fatal(err)
	}
	most := 4 * (int(time.Since(began).Milliseconds()) + runtime.NumCPU())

	reader, err := ring.NewReader(b.probe.Rings(), len(b.wantStats))
	if err != nil {
		t.Fatal(err)
	}
	defer reader.Close()
	reader.Finish()
	passed := 0
	for batch := new(packet.Batch); reader.Read(batch) == nil; passed += len(batch.Frames) {
		for _, f := range batch.Frames {
			if f.Filters != 0 || f.Dropped != 0 || !bytes.Equal(f.Data, frame) {
				t.Fatalf("got %+v", f)
			}
		}
	}
	if passed < 4 || passed > 2*most {
		t.Errorf("%d of %d passed, want 4 to about %d", passed, storm, most)
	}
	if stats, err := b.probe.Stats(); err != nil || stats[1] != (packet.Stats{Seen: storm}) {
		t.Errorf("counts are %+v, %v", stats, err)
	}
}
