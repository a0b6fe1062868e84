package daemon

import (
	"math/bits"
	"time"

	"github.com/rocecap/rocecap/internal/source"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

const tableInterval = 3 * time.Second

// pump moves a source's frames to the policies until the source ends.
func (t *tap) pump(live *source.Live) error {
	defer t.pumpBeat.Store(0)
	var batch packet.Batch
	noted := sinceStart()
	for {
		t.pumpBeat.Store(int64(sinceStart()))
		if err := live.Read(&batch); err != nil {
			return err
		}
		// The whole table is noted now and then, which is how a QP is known to have gone.
		if len(batch.QPs) > 0 || sinceStart()-noted > tableInterval {
			noted = sinceStart()
			t.noteQPs(batch.QPs, live.QPs())
		}
		t.dispatch(&batch)
	}
}

func (t *tap) noteQPs(changed, current []packet.QP) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.owners.Update(changed, time.Now())
	t.owners.Update(current, time.Now())
	t.currentQPs = current
}

func (t *tap) dispatch(batch *packet.Batch) {
	t.mu.Lock()
	defer t.mu.Unlock()
	var active uint32
	for slot, p := range t.policies() {
		if p.active {
			active |= 1 << slot
			for _, gap := range batch.Gaps {
				p.addGap(gap)
				p.loss.placed += gap.Frames.N
			}
		}
	}
	var parsed roce.Packet
	for i := range batch.Frames {
		t.dispatchFrame(&batch.Frames[i], &parsed, active)
	}

	now := time.Now()
	t.horizon = now.Add(-2 * packet.MaxWait).UnixNano()
	if n := len(batch.Frames); n > 0 {
		t.horizon = batch.Frames[n-1].Time
	}
	for _, p := range t.policies() {
		p.endBatch(batch.QPs, now)
	}
}

func (t *tap) dispatchFrame(f *packet.Frame, parsed *roce.Packet, active uint32) {
	if f.Dropped != 0 {
		for _, p := range t.policies() {
			if p.active {
				p.loss.observe(f)
			}
		}
	}
	// The source selected it as RoCE, and keeps at least its headers.
	if !parsed.ParseWrapped(t.interfaces[f.Interface].Link, f.Data) {
		return
	}
	wanted := f.Filters
	if parsed.IsCM() {
		t.handshakes.Observe(f, parsed)
		wanted |= active
	}
	for ; wanted != 0; wanted &= wanted - 1 {
		slot := bits.TrailingZeros32(wanted)
		if p := t.slots[slot]; p != nil {
			p.add(f, parsed, f.Filters>>slot&1)
		}
	}
}
