package recording

import (
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/cmcontext"
	"github.com/rocecap/rocecap/internal/store"
	"github.com/rocecap/rocecap/packet"
)

const (
	// frameAllowance covers a frame's block, its CM context, and the statistics that may follow.
	frameAllowance = 4 << 10
	// headerAllowance covers a header without its filter and QPs.
	headerAllowance = 4 << 10
	// reserveStep spares most frames a call to the store.
	reserveStep = 256 << 10
)

// file is the capture file being written.
type file struct {
	pending *store.Pending
	out     *capfile.Writer
	context *cmcontext.File
	counts  []capfile.Counts
	// limit and due are when to rotate; zero is never.
	limit                int64
	due                  time.Time
	headerSize, reserved int64
	last                 int64 // the newest frame's time
}

// openFile starts a file at a frame's time, with room for need bytes after its header.
func (w *writer) openFile(at, need int64) error {
	h, record := w.settings.header, w.settings.record
	h.Start = time.Unix(0, at)
	pending, err := w.options.Store.Begin(w.options.Policy, h.Start)
	if err != nil {
		return err
	}
	if w.options.QPs != nil {
		h.QPs = w.options.QPs()
	}
	f := &file{pending: pending, limit: record.RotateSize, counts: make([]capfile.Counts, len(h.Interfaces))}
	f.reserved = need + int64(len(h.Interfaces)*(headerAllowance+3*len(h.Filter))+len(h.QPs)*qpBytes)
	if err = pending.Reserve(f.reserved); err == nil {
		f.out, err = capfile.Create(pending.Path(), capfile.Pcapng, h)
	}
	if err != nil {
		pending.Discard()
		return err
	}
	if record.RotateEvery > 0 {
		f.due = time.Now().Add(record.RotateEvery)
	}
	f.headerSize, f.context = f.out.Size(), w.memory.NewFile()
	w.file = f
	return nil
}

// fits is true until the file has twice its header's size, lest a large QP table leave one frame to a file.
func (f *file) fits(need int64) bool {
	size := f.out.Size()
	return f.limit == 0 || size+need <= f.limit || size < 2*f.headerSize
}

func (f *file) reserve(need int64) error {
	total := f.out.Size() + need
	if total <= f.reserved {
		return nil
	}
	total += min(reserveStep, total/8)
	err := f.pending.Reserve(total)
	if err == nil {
		f.reserved = total
	}
	return err
}

func (f *file) tell(n *news) {
	for i, l := range n.losses {
		f.out.AddDropped(uint16(i), l.dropped)
		f.counts[i].Matched += l.dropped
		f.counts[i].ContextDropped += l.contextDropped
		for _, gap := range l.gaps {
			f.out.AddGap(gap)
		}
	}
	f.out.AddQPs(n.qps)
	f.out.OmitQPs(n.qpsOmitted)
}

func (f *file) write(frame *packet.Frame) {
	if f.context.Concerns(frame) {
		for _, message := range f.context.Before(frame) {
			if int(message.Interface) >= len(f.counts) {
				message.Interface = frame.Interface
			}
			f.out.WriteContext(message, frame.Time)
		}
	}
	f.counts[frame.Interface].Matched += 1 + uint64(frame.Dropped)
	f.last = frame.Time
	f.out.WriteFrames([]packet.Frame{*frame})
}

// closeFile ends the file, if there is one, and hands it to the publisher.
func (w *writer) closeFile() {
	f := w.file
	if f == nil {
		return
	}
	w.file = nil
	f.context.Close()
	missedBefore, missed := w.missed, w.missedSinceLast()
	for i := range f.counts {
		f.counts[i].Missed, f.counts[i].ContextEvicted = missed, w.memory.Evicted()-w.evicted
		missed.N = 0 // the first interface tells of them all
	}
	if err := f.out.Close(time.Unix(0, max(f.last, time.Now().UnixNano())), f.counts); err != nil {
		w.fail(err)
	}
	written, _ := f.out.Written()
	if written > 0 && f.out.Complete() {
		w.evicted = w.memory.Evicted()
	} else {
		w.missed = missedBefore
		w.takeBackLoss(f)
	}
	if written == 0 {
		f.pending.Discard()
		return
	}
	w.filed += written
	w.publisher.add(f.pending, w.settings.record.Compress)
}

// takeBackLoss leaves to the next file what this one has no statistics to tell.
func (w *writer) takeBackLoss(f *file) {
	losses := make([]loss, len(f.counts))
	for i, c := range f.counts {
		losses[i] = loss{c.Matched - f.out.WrittenOn(uint16(i)), c.ContextDropped, f.out.WaitingGaps(uint16(i))}
	}
	w.owed.addLosses(losses, len(losses))
	w.owes = true
}

func (w *writer) missedSinceLast() packet.Count {
	if w.options.Missed == nil {
		return packet.Count{}
	}
	total := w.options.Missed()
	if !total.Known {
		return total
	}
	before := w.missed
	if w.missed = total.N; total.N < before {
		return packet.Count{} // a new source counts from 0, and the old one's last count is lost
	}
	return packet.Exactly(total.N - before)
}
