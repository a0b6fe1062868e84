package source

import (
	"context"
	"errors"
	"io"
	"strings"
	"sync/atomic"
	"time"

	"github.com/rocecap/rocecap/packet"
)

// noFrames is the source None. Its whole life is a gap, so that nothing made from it can pass for a quiet port.
type noFrames struct {
	interfaces []packet.Interface
	// cause is why nothing can capture, or nil if None was asked for.
	cause error

	// reported is where the last gap ended, and ended whether that was the final one. Both belong to the reader.
	reported time.Time
	ended    bool

	gapWanted atomic.Bool
	stoppedAt atomic.Pointer[time.Time]
	// changed is signalled after either of those is set.
	changed chan struct{}
}

func newNoFrames(name string, link packet.LinkType, cause error) *noFrames {
	note := "source none takes no frames, so only counters and QPs tell of this port"
	if cause != nil {
		note = "nothing can capture here, so only counters and QPs tell of this port: " + strings.TrimPrefix(cause.Error(), name+": ")
	}
	return &noFrames{
		interfaces: []packet.Interface{{Name: name, Source: string(None), Link: link, Notes: []string{note}}},
		cause:      cause, reported: time.Now(), changed: make(chan struct{}, 1),
	}
}

// FellBack returns why a request with FallBack settled for None, with the remedy, or nil if it did not.
func (l *Live) FellBack() error {
	var causes []error
	for _, f := range l.feeds {
		if none, ok := f.source.(*noFrames); ok {
			causes = append(causes, none.cause)
		}
	}
	return errors.Join(causes...)
}

func (n *noFrames) Interfaces() []packet.Interface { return n.interfaces }

func (n *noFrames) Read(batch *packet.Batch) error {
	batch.Reset()
	if n.ended {
		return io.EOF
	}
	ctx, cancel := context.WithTimeout(context.Background(), packet.MaxWait)
	defer cancel()
	n.Await(ctx)
	until := time.Now()
	if at := n.stoppedAt.Load(); at != nil {
		until, n.ended = *at, true
	}
	if n.gapWanted.Swap(false) || n.ended {
		batch.Gaps = append(batch.Gaps, Outage{n.reported, packet.NoSourceReason}.Gap(until))
		n.reported = until
	}
	return nil
}

// Await works as in packet.Awaiter.
func (n *noFrames) Await(ctx context.Context) {
	for !n.gapWanted.Load() && n.stoppedAt.Load() == nil {
		select {
		case <-n.changed:
		case <-ctx.Done():
			return
		}
	}
}

// ReportOutage has the next Read report the time since the last gap.
func (n *noFrames) ReportOutage() {
	n.gapWanted.Store(true)
	n.signal()
}

func (n *noFrames) signal() {
	select {
	case n.changed <- struct{}{}:
	default:
	}
}

func (n *noFrames) Stop() error {
	n.stoppedAt.CompareAndSwap(nil, new(time.Now()))
	n.signal()
	return nil
}

// Stats leaves Missed unknown: it is all that the port carried.
func (n *noFrames) Stats() ([]packet.Stats, error) { return make([]packet.Stats, 1), nil }

func (n *noFrames) Close() error { return n.Stop() }
