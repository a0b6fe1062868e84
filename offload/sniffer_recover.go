package offload

import (
	"cmp"
	"time"

	"github.com/rocecap/rocecap/internal/source/verbs"
	"github.com/rocecap/rocecap/packet"
)

// The reasons that gaps give.
const (
	queueFull      = "receive queue full"
	queueMaybeFull = "receive queue may have been full"
	queueFailed    = "receive queue failed"
	deviceFailed   = "device reset or removed"
	frameTooLarge  = "frame larger than the receive buffers"
	mtuRaised      = "receive buffers enlarged for a new MTU"
	snapChanged    = "receive buffers resized for a new snap length"
	scatterFailed  = "the device mishandled a copy of headers only"
)

const (
	firstBackOff = 50 * time.Millisecond
	maxBackOff   = 2 * time.Second
	// A long outage goes on the record in pieces, so that no file closed meanwhile lacks it.
	outagePiece = 5 * time.Second
)

// outage is a time without a working queue, or without its flow.
type outage struct {
	reason    string // empty if there is none
	since     time.Time
	retry     time.Time
	backOff   time.Duration
	lastError string
}

func (o *outage) record(loss *lossRecord) {
	if o.reason == "" {
		return
	}
	now := time.Now()
	loss.add(packet.Gap{From: o.since.UnixNano(), To: now.UnixNano(), Reason: o.reason})
	o.since = now
}

func (o *outage) end(loss *lossRecord) {
	o.record(loss)
	o.reason, o.lastError = "", ""
}

func (o *outage) postpone() {
	o.retry = time.Now().Add(o.backOff)
	o.backOff = min(max(2*o.backOff, firstBackOff), maxBackOff)
}

func (s *sniffer) handle(events verbs.Events) {
	if events&verbs.PortDown != 0 {
		s.notify("the link is down; the capture goes on when it is back")
	}
	if events&verbs.PortUp != 0 {
		s.notify("the link is up")
	}
	if events&(verbs.PortUp|verbs.AddressChanged) != 0 {
		s.refreshAddresses()
	}
	if events&verbs.DeviceFailed != 0 {
		s.fail(deviceFailed, "a fatal event")
	} else if events&verbs.QueueFailed != 0 {
		s.fail(queueFailed, "an error event")
	}
}

// fail has the queue replaced, once its remaining frames are read.
func (s *sniffer) fail(reason, detail string) {
	q := s.queue
	if q.fault == queueFailed && reason == deviceFailed {
		q.fault, s.outage.reason = reason, reason
		s.notify("%s (%s)", reason, detail)
	}
	if q.fault != "" {
		return
	}
	q.fault = reason
	_ = q.drain() // closing the queue removes a flow that this cannot
	s.sleeper.Wake()
	// Like a pause, a change that was asked for is a gap and no loss.
	if reason != snapChanged {
		s.loss.forgetCount()
	}
	s.outage.reason, s.outage.since = reason, q.lastEmpty()
	// A queue that fails as soon as it is built must not keep the firmware busy.
	if time.Since(q.opened) > maxBackOff || reason == snapChanged {
		s.outage.backOff = 0
	}
	s.outage.postpone()
	if s.stopped {
		s.notify("%s (%s)", reason, detail)
	} else {
		s.notify("%s (%s); frames are missed until the device is reopened", reason, detail)
	}
}

func (s *sniffer) reopen(deadline time.Time) {
	o := &s.outage
	if time.Since(o.since) > outagePiece {
		o.record(&s.loss)
	}
	if wait := time.Until(o.retry); wait > 0 {
		s.unlocked(func() { time.Sleep(min(wait, time.Until(deadline))) })
		return
	}
	if err := s.openQueue(); err != nil {
		o.postpone()
		if err.Error() != o.lastError {
			o.lastError = err.Error()
			s.notify("cannot reopen the device yet, and will keep trying: %v", err)
		}
		return
	}
	o.end(&s.loss)
	s.refreshAddresses()
	s.notify("reopened the device, with %s", s.queue.timeNote())
	s.notify("now with %s", cmp.Or(s.copyNote(), "whole frames across PCIe"))
	s.steerToBudget()
}

// lostOversize accounts for frames of which the device delivered nothing.
func (s *sniffer) lostOversize(frames int, now time.Time) {
	q := s.queue
	s.loss.add(packet.Gap{
		From: q.lastEmpty().UnixNano(), To: now.UnixNano(),
		Frames: packet.Exactly(uint64(frames)), Reason: frameTooLarge,
	})
	if q.head > 0 { // Its scatter list has room for any frame.
		s.distrustScatter("it calls a frame too long for its scatter list")
		return
	}
	if !q.sawOversize {
		q.sawOversize = true
		s.notify("missed an oversize frame: the buffers, sized for the MTU, hold %d bytes", q.slotSize-verbs.Headroom)
	}
	if q.draining() || now.Before(q.nextMTU) {
		return
	}
	q.nextMTU = now.Add(lossInterval)
	if slotSize(s.options.Port) > q.slotSize {
		s.fail(mtuRaised, "the MTU was raised")
	}
}
