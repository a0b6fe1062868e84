package offload

import (
	"context"
	"sync"

	"github.com/rocecap/rocecap/packet"
)

const (
	ibdumpBufferFull = "the buffer for ibdump's frames was full"
	// frameOverhead is about the size of a packet.Frame, which counts against the buffer too.
	frameOverhead = 56
	mostPerBatch  = 1024
)

// frameCopies is frames with their bytes, and the gaps that follow them.
type frameCopies struct {
	frames []packet.Frame
	data   []byte
	gaps   []packet.Gap
}

// ibdumpBacklog carries frames from the goroutine that empties ibdump's pipe to the source's reader. It never makes the
// first wait: ibdump would then lose frames uncounted, and could not obey a signal.
type ibdumpBacklog struct {
	arrived chan struct{}

	mu      sync.Mutex
	filling frameCopies
	ended   bool

	// taken belongs to the reader, which has handed out its frames before next.
	taken frameCopies
	next  int
}

func newIBDumpBacklog(size int) *ibdumpBacklog {
	b := &ibdumpBacklog{arrived: make(chan struct{}, 1)}
	b.filling.data, b.taken.data = make([]byte, 0, size/2), make([]byte, 0, size/2)
	return b
}

// add copies a frame, or records its loss.
func (b *ibdumpBacklog) add(frame packet.Frame) {
	b.mu.Lock()
	defer b.mu.Unlock()
	c := &b.filling
	if len(c.data)+len(frame.Data)+len(c.frames)*frameOverhead > cap(c.data) {
		c.addGap(packet.Gap{From: frame.Time, To: frame.Time, Frames: packet.Exactly(1), Reason: ibdumpBufferFull})
	} else {
		c.data = append(c.data, frame.Data...)
		frame.Data = c.data[len(c.data)-len(frame.Data):]
		c.frames = append(c.frames, frame)
	}
	signal(b.arrived)
}

func (b *ibdumpBacklog) addGap(gap packet.Gap) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.filling.addGap(gap)
	signal(b.arrived)
}

// addGap keeps one gap for each reason, so that a reader that never comes back costs no memory.
func (c *frameCopies) addGap(gap packet.Gap) {
	for i := range c.gaps {
		if g := &c.gaps[i]; g.Reason == gap.Reason {
			g.To, g.Frames = max(g.To, gap.To), g.Frames.Plus(gap.Frames)
			return
		}
	}
	c.gaps = append(c.gaps, gap)
}

func (b *ibdumpBacklog) end() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.ended = true
	signal(b.arrived)
}

// await returns when take has something to tell, or the context ends.
func (b *ibdumpBacklog) await(ctx context.Context) {
	for !b.ready() {
		select {
		case <-b.arrived:
		case <-ctx.Done():
			return
		}
	}
}

func (b *ibdumpBacklog) ready() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.next < len(b.taken.frames) || len(b.filling.frames)+len(b.filling.gaps) > 0 || b.ended
}

// take fills an empty batch, and takes back the memory of the last. It reports false once there will be no more.
func (b *ibdumpBacklog) take(batch *packet.Batch) (more bool) {
	if b.next == len(b.taken.frames) {
		b.mu.Lock()
		b.taken, b.filling, b.next = b.filling, frameCopies{b.taken.frames[:0], b.taken.data[:0], b.taken.gaps[:0]}, 0
		ended := b.ended
		b.mu.Unlock()
		if ended && len(b.taken.frames)+len(b.taken.gaps) == 0 {
			return false
		}
	}
	end := min(b.next+mostPerBatch, len(b.taken.frames))
	batch.Frames, b.next = append(batch.Frames, b.taken.frames[b.next:end]...), end
	if end == len(b.taken.frames) {
		batch.Gaps = append(batch.Gaps, b.taken.gaps...)
	}
	return true
}
