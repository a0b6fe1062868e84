package daemon

import (
	"cmp"
	"math/bits"
	"time"

	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// lateFrames is a margin for frames that a busy kernel delivers after the source has passed their time.
const lateFrames = int64(packet.MaxWait)

// Consume takes the source's batches.
func (t *tap) Consume(batch *packet.Batch) error {
	t.dispatchBeat.Store(int64(sinceStart()))
	if t.dispatch(batch); len(batch.Frames) > 0 && t.dozing.Swap(false) {
		t.wake()
	}
	return nil
}

// dispatch hands frames and gaps to the rails. While no source is being read, the control loop calls it with empty
// batches, so that stalls are still found and incidents still end.
func (t *tap) dispatch(batch *packet.Batch) {
	if t.wantsDropCount(batch) {
		t.countDrops()
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	var active uint32
	for slot, r := range t.rails() {
		r.wire.BeginBatch(batch.QPs, t.qps.Current)
		if r.active {
			active |= 1 << slot
			r.takeGaps(batch.Gaps)
		}
	}
	var parsed roce.Packet
	var last int64
	for i := range batch.Frames {
		f := &batch.Frames[i]
		t.dispatchFrame(f, &parsed, active)
		last, t.lastFrames[f.Interface] = f.Time, f.Time
	}

	now := time.Now()
	t.horizon = cmp.Or(last, batch.Horizon-lateFrames)
	for _, r := range t.rails() {
		r.loss.lastFrame = cmp.Or(last, r.loss.lastFrame)
		r.noteDropsTold(last)
		r.endBatch(batch.QPs, now)
	}
}

func (t *tap) wantsDropCount(batch *packet.Batch) bool {
	var lastDrop int64
	for i := range batch.Frames {
		if f := &batch.Frames[i]; f.Dropped != 0 {
			lastDrop = f.Time
		}
	}
	now := time.Now().UnixNano()
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, r := range t.rails() {
		if r.loss.wantsCount(batch, lastDrop, now) {
			return true
		}
	}
	return false
}

func (t *tap) dispatchFrame(f *packet.Frame, parsed *roce.Packet, active uint32) {
	var wanted uint32
	// The source selected it as RoCE, and keeps at least its headers.
	if parsed.ParseWrapped(t.interfaces[f.Interface].Link, f.Data) {
		if wanted = f.Filters; parsed.IsCM() {
			t.handshakes.Observe(f, parsed)
			wanted |= active
		}
	}
	if f.Dropped != 0 {
		t.dispatchAfterDrops(f, parsed, wanted)
		return
	}
	for ; wanted != 0; wanted &= wanted - 1 {
		slot := bits.TrailingZeros32(wanted)
		if r := t.slots[slot]; r != nil {
			r.add(f, parsed, f.Filters>>slot&1, 0)
		}
	}
}

// dispatchAfterDrops visits every policy, since the drops may have been those of one that does not want the frame.
func (t *tap) dispatchAfterDrops(f *packet.Frame, parsed *roce.Packet, wanted uint32) {
	for slot, r := range t.rails() {
		gets := wanted>>slot&1 != 0
		if dropped := r.takeDrops(f, t.lastFrames[f.Interface], gets); gets {
			r.add(f, parsed, f.Filters>>slot&1, dropped)
		}
	}
}
