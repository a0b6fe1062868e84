package offload

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/source/verbs"
	"github.com/rocecap/rocecap/packet"
)

const (
	// eventInterval is how often a queue that never sleeps looks for events.
	eventInterval = 20 * time.Millisecond
	// lookInterval bounds a sleep on a device that cannot be trusted to tell what happened meanwhile.
	lookInterval = time.Second
	// shortFramesChecked of each batch are enough to notice a device that gives wrong lengths.
	shortFramesChecked = 8
)

func (s *sniffer) Read(batch *packet.Batch) error {
	batch.Reset()
	s.mu.Lock()
	defer s.mu.Unlock()
	deadline := time.Now().Add(packet.MaxWait)
	// However late it is, an empty batch must mean that the queue was looked at.
	for waits := true; waits && !s.finished(); waits = len(batch.Frames) == 0 && time.Until(deadline) >= time.Millisecond {
		switch {
		case s.queue == nil:
			s.reopen(deadline)
		case s.queue.draining():
			s.readRest(batch)
		default:
			s.readOrWait(batch, deadline)
		}
	}
	if s.finished() {
		s.outage.end(&s.loss)
		s.standby.pause.end(&s.loss)
	} else if s.outageWanted.Swap(false) {
		s.outage.record(&s.loss)
		s.standby.pause.record(&s.loss)
	}
	batch.Gaps = s.loss.takeGaps(batch.Gaps)
	if s.finished() && len(batch.Gaps) == 0 {
		return io.EOF
	}
	return nil
}

// Await works as in packet.Awaiter.
func (s *sniffer) Await(ctx context.Context) {
	defer context.AfterFunc(ctx, s.sleeper.Wake)()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped || s.outageWanted.Load() || s.loss.hasGaps() {
		return
	}
	q := s.queue
	switch {
	case q == nil:
		s.sleep(s.outage.retry)
	case q.draining() || q.busy || !q.Armed():
		// There may be frames that will raise no interrupt.
	case q.clock == nil || !s.announcesRemoval():
		// Without a clock, only a look shows since when frames may have been lost.
		s.sleep(time.Now().Add(lookInterval))
	default:
		q.asleep = true
		s.sleep(time.Time{})
		q.asleep, q.woke = false, time.Now()
	}
}

// announcesRemoval is true of the drivers that are known to raise an event. With others, a removal may hang until
// the device is closed.
func (s *sniffer) announcesRemoval() bool {
	p := portState{Device: s.options.Device}
	return p.mlx4() || p.mlx5()
}

func (s *sniffer) sleep(deadline time.Time) { s.unlocked(func() { s.sleeper.Sleep(deadline) }) }

func (s *sniffer) finished() bool { return s.stopped && s.queue == nil }

// unlocked releases the lock while Read sleeps, so that Stop can run.
func (s *sniffer) unlocked(sleep func()) {
	s.mu.Unlock()
	defer s.mu.Lock()
	sleep()
}

func (s *sniffer) readOrWait(batch *packet.Batch, deadline time.Time) {
	q := s.queue
	if now := time.Now(); now.After(q.nextEvents) {
		q.nextEvents = now.Add(eventInterval)
		s.handle(q.Events())
	}
	wasBusy := q.busy
	if s.poll(batch) || q.draining() {
		return
	}
	if wasBusy {
		// More is likely to follow, and a nap is cheaper than an interrupt for each frame.
		s.unlocked(func() { verbs.Nap(q.napTime()) })
		return
	}
	if err := q.Arm(); err != nil {
		s.fail(queueFailed, err.Error())
		return
	}
	// A frame that came just before the interrupt was armed raises none, so poll once more.
	if s.poll(batch) || q.draining() {
		return
	}
	s.sleep(deadline)
	s.handle(q.Events())
}

// readRest empties a queue that has lost its flow, and then closes it.
func (s *sniffer) readRest(batch *packet.Batch) {
	q := s.queue
	if wait := time.Until(q.drained); wait > 0 {
		s.unlocked(func() { time.Sleep(wait) })
	}
	if s.poll(batch) {
		return
	}
	// A reset shows first as flushed receives, and only then as the event that names it.
	for q.fault == queueFailed {
		events := q.Events()
		if events == 0 {
			break
		}
		s.handle(events)
	}
	if q.fault == queueFailed && q.head > 0 {
		s.scatter.queueFailed(time.Since(q.opened))
	}
	// A device that has failed is expected to refuse.
	if err := s.closeQueue(); err != nil && q.fault == "" {
		s.notify("closing the device: %v", err)
	}
}

// poll appends the frames that have arrived, and reports whether anything had completed.
func (s *sniffer) poll(batch *packet.Batch) bool {
	q := s.queue
	began := time.Now()
	completions, err := q.Receive(!q.draining())
	now := time.Now()
	q.busy = len(completions) > 0
	emptied, load := len(completions) < q.Batch, load{}
	if q.busy {
		s.keepClock(now)
		first := len(batch.Frames)
		load = s.appendFrames(batch, completions, now)
		if !q.woke.IsZero() && q.clock != nil && len(batch.Frames) > first {
			// The queue was empty through the sleep, until its first frame came.
			q.backlog.wasEmptyAt(now.Add(time.Duration(batch.Frames[first].Time-now.UnixNano()) - packet.MaxWait))
		}
		s.loss.took(len(completions), q.backlog.since.UnixNano())
	}
	q.woke = time.Time{}
	if err != nil {
		s.fail(queueFailed, err.Error())
	}
	// A failed queue hands back all its buffers, which says nothing of the traffic.
	if q.fault == "" {
		if since, full := q.backlog.took(len(completions), emptied, began); full {
			s.loss.suspect(since.UnixNano(), now.UnixNano())
		}
		s.charge(load, emptied, now)
	}
	return q.busy
}

func (s *sniffer) appendFrames(batch *packet.Batch, completions []verbs.Completion, now time.Time) (took load) {
	q, own := s.queue, s.addresses.Load()
	polled := s.timeline.Observe(now)
	earliest := s.timeline.At(q.backlog.emptied) - clockTolerance
	oversize := 0
	frames := slices.Grow(batch.Frames, len(completions))
	for i := range completions {
		c := &completions[i]
		if c.Status == verbs.Oversize {
			oversize++
			continue
		}
		if c.Status != verbs.Success {
			if q.fault == "" {
				s.fail(queueFailed, fmt.Sprintf("a receive completed with status %d", c.Status))
			}
			continue
		}
		buffer, length := q.Buffer(*c), int(c.Length)
		took.copied += len(buffer) - verbs.Headroom
		if q.head > 0 && (length >= q.head || !s.scatter.proven && i < shortFramesChecked) {
			if length = s.checkCut(buffer, length); q.outgrown && length > q.head {
				continue // It lies in the gap that the new queue will end.
			}
		}
		arrived := polled
		if q.clock != nil {
			if t := q.clock.convert(c.Ticks); t >= earliest && t <= polled+clockTolerance {
				arrived = min(max(t, 0), polled)
			} else {
				s.distrustClock("the device's timestamps disagree with its clock")
			}
		}
		frames = frames[:len(frames)+1]
		frame := &frames[len(frames)-1]
		frame.Data, frame.Time = buffer[verbs.Headroom:], s.timeline.Stamp(arrived)
		frame.Dropped, frame.Filters, frame.Interface = 0, 0, 0
		if s.options.Port.InfiniBand {
			frame.Direction = own.infiniBandDirection(frame.Data, q.LMC)
			frame.Data, length = buffer, verbs.Headroom+length
			putERFHeader(buffer, length, frame.Time)
		} else {
			frame.Direction = own.ethernetDirection(frame.Data)
		}
		frame.Length = uint32(length)
	}
	if batch.Frames = frames; oversize > 0 {
		s.lostOversize(oversize, now)
	}
	took.frames = len(completions)
	took.copied += took.frames * pcieOverhead(q.head)
	return took
}

// putERFHeader fills the 16 bytes that precede an InfiniBand frame in record, which has that length unless it was cut.
func putERFHeader(record []byte, length int, unixNano int64) {
	const size, typeInfiniBand, varyingLength = verbs.Headroom, 21, 4
	seconds, nanoseconds := uint64(unixNano/1e9), uint64(unixNano%1e9)
	binary.LittleEndian.PutUint64(record, seconds<<32+(nanoseconds<<32+5e8)/1e9)
	record[8], record[9] = typeInfiniBand, varyingLength
	binary.BigEndian.PutUint16(record[10:], uint16(length))
	binary.BigEndian.PutUint16(record[12:], 0)
	binary.BigEndian.PutUint16(record[14:], uint16(length-size))
}

// keepClock is called only when frames have come, so that a quiet port costs nothing.
func (s *sniffer) keepClock(now time.Time) {
	q := s.queue
	if q.clock == nil || q.hasFailed() || s.timeline.At(now)-q.clock.time < calibrationInterval {
		return
	}
	if err := q.clock.calibrate(q.Ticks, s.timeline.Now); err != nil {
		s.distrustClock(err.Error())
	}
}

func (s *sniffer) distrustClock(why string) {
	s.queue.clock = nil
	s.notify("%s; using software timestamps from here on", why)
}
