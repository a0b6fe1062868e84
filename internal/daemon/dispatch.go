package daemon

import (
	"cmp"
	"math/bits"
	"time"

	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// lateFrames is a margin for frames that a busy kernel delivers after the source has passed their time.
const lateFrames = int64(packet.MaxWait)

// Consume takes the source's batches.
func (t *tap) Consume(batch *packet.Batch) error {
	t.dispatchBeat.Store(int64(sinceStart()))
	if t.dispatch(batch, t.supervisor.Packets()); len(batch.Frames) > 0 && t.dozing.Swap(false) {
		t.wake()
	}
	return nil
}

// dispatch hands frames and gaps to the rails. While no source is being read, the control loop calls it with empty
// batches, so that stalls are still found and incidents still end. packets are the frames as the source has parsed them, or nil.
func (t *tap) dispatch(batch *packet.Batch, packets []roce.Packet) {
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
	var last int64
	for first := 0; first < len(batch.Frames); first += flow.PrefetchGroup {
		frames := batch.Frames[first:min(first+flow.PrefetchGroup, len(batch.Frames))]
		if packets != nil {
			t.dispatchGroup(frames, packets[first:][:len(frames)], active)
		} else {
			t.dispatchGroup(frames, t.parse(frames), active)
		}
		last = frames[len(frames)-1].Time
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

// parse returns a packet for each frame, with no Version if it is not RoCE. The source keeps at least the headers of what it selects.
func (t *tap) parse(frames []packet.Frame) []roce.Packet {
	for i := range frames {
		if f, p := &frames[i], &t.parsed[i]; !p.ParseWrapped(t.interfaces[f.Interface].Link, f.Data) {
			p.Version = 0
		}
	}
	return t.parsed[:len(frames)]
}

func (t *tap) dispatchGroup(frames []packet.Frame, packets []roce.Packet, active uint32) {
	for rest := active; rest != 0; rest &= rest - 1 {
		if r := t.slots[bits.TrailingZeros32(rest)]; r.recorder != nil {
			r.recorder.Prefetch(packets)
		}
	}
	for i := range frames {
		f := &frames[i]
		t.dispatchFrame(f, &packets[i], active)
		t.lastFrames[f.Interface] = f.Time
	}
}

func (t *tap) dispatchFrame(f *packet.Frame, parsed *roce.Packet, active uint32) {
	var wanted uint32
	if parsed.Version != 0 {
		if wanted = f.Filters; parsed.IsCM() {
			t.handshakes.Observe(f, parsed)
			wanted |= active
		}
	} else if pause, ok := roce.ParsePause(t.interfaces[f.Interface].Link, f.Data); ok {
		t.dispatchPause(f, pause, active)
		return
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

// dispatchPause lets only the policies that matched a pause frame put their drops on it, as the others may not keep it.
func (t *tap) dispatchPause(f *packet.Frame, pause roce.Pause, active uint32) {
	for slot, r := range t.rails() {
		var dropped uint32
		matched := f.Filters >> slot & 1
		if f.Dropped != 0 {
			dropped = r.takeDrops(f, t.lastFrames[f.Interface], matched != 0)
		}
		if matched|active>>slot&1 != 0 {
			r.addPause(f, &pause, matched, dropped)
		}
	}
}
