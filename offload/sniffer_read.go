package offload

import (
	"encoding/binary"
	"fmt"
	"io"
	"time"

	"github.com/rocecap/rocecap/internal/source/verbs"
	"github.com/rocecap/rocecap/packet"
)

// eventInterval is how often a queue that never sleeps looks for events.
const eventInterval = 20 * time.Millisecond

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
	} else if s.outageWanted.Swap(false) && s.outage.reason != "" {
		s.outage.record(&s.loss)
	}
	batch.Gaps = s.loss.takeGaps(batch.Gaps)
	if s.finished() && len(batch.Gaps) == 0 {
		return io.EOF
	}
	return nil
}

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
		s.handle(q.Wait(0))
		s.keepClock()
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
	var events verbs.Events
	s.unlocked(func() { events = q.Wait(time.Until(deadline)) })
	s.handle(events)
}

// readRest empties a queue that has lost its flow, and then closes it.
func (s *sniffer) readRest(batch *packet.Batch) {
	q := s.queue
	if wait := time.Until(q.drained); wait > 0 {
		s.unlocked(func() { time.Sleep(wait) })
	}
	s.keepClock()
	if s.poll(batch) {
		return
	}
	// A reset shows first as flushed receives, and only then as the event that names it.
	for q.fault == queueFailed {
		events := q.Wait(0)
		if events == 0 {
			break
		}
		s.handle(events)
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
	if q.busy {
		s.appendFrames(batch, completions, now)
	}
	if err != nil {
		s.fail(queueFailed, err.Error())
	}
	// A failed queue hands back all its buffers, which says nothing of the traffic.
	if q.fault == "" {
		if since, full := q.backlog.took(len(completions), len(completions) < q.Batch, began); full {
			s.loss.suspect(since.UnixNano(), now.UnixNano())
		}
	}
	return q.busy
}

func (s *sniffer) appendFrames(batch *packet.Batch, completions []verbs.Completion, now time.Time) {
	q, own := s.queue, s.addresses.Load()
	polled := s.timeline.Observe(now)
	earliest := s.timeline.At(q.backlog.emptied) - clockTolerance
	oversize := 0
	for _, c := range completions {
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
		arrived := polled
		if q.clock != nil {
			if t := q.clock.convert(c.Ticks); t >= earliest && t <= polled+clockTolerance {
				arrived = min(max(t, 0), polled)
			} else {
				s.distrustClock("the device's timestamps disagree with its clock")
			}
		}
		buffer := q.Buffer(c)
		batch.Frames = append(batch.Frames, packet.Frame{})
		frame := &batch.Frames[len(batch.Frames)-1]
		frame.Data, frame.Time = buffer[verbs.Headroom:], s.timeline.Stamp(arrived)
		if s.options.Port.InfiniBand {
			frame.Direction = own.infiniBandDirection(frame.Data, q.LMC)
			frame.Data = buffer
			putERFHeader(buffer, frame.Time)
		} else {
			frame.Direction = own.ethernetDirection(frame.Data)
		}
		frame.Length = uint32(len(frame.Data))
	}
	if oversize > 0 {
		s.lostOversize(oversize, now)
	}
}

// putERFHeader fills the 16 bytes that precede an InfiniBand frame in record.
func putERFHeader(record []byte, unixNano int64) {
	const size, typeInfiniBand, varyingLength = verbs.Headroom, 21, 4
	seconds, nanoseconds := uint64(unixNano/1e9), uint64(unixNano%1e9)
	binary.LittleEndian.PutUint64(record, seconds<<32+(nanoseconds<<32+5e8)/1e9)
	record[8], record[9] = typeInfiniBand, varyingLength
	binary.BigEndian.PutUint16(record[10:], uint16(len(record)))
	binary.BigEndian.PutUint16(record[12:], 0)
	binary.BigEndian.PutUint16(record[14:], uint16(len(record)-size))
}

func (s *sniffer) keepClock() {
	q := s.queue
	if q.clock == nil || q.fault != "" || s.timeline.Now()-q.clock.time < calibrationInterval {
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
