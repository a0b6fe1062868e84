package source

import (
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/internal/host/netlab"
	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// slowConsumer counts frames, but takes none until it is released.
type slowConsumer struct {
	released chan struct{}
	frames   uint64
}

func (*slowConsumer) Opened(*Live) error { return nil }

func (c *slowConsumer) Consume(batch *packet.Batch) error {
	<-c.released
	c.frames += uint64(len(batch.Frames))
	return nil
}

func TestSupervisorAccountsForEveryFrameSentAcrossAnOutage(t *testing.T) {
	testenv.Root(t)
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	network, err := netlab.New(netlab.Options{})
	must(err)
	defer network.Close()
	var sent uint64
	send := func(count int) {
		sender, err := network.Sender(netlab.Far)
		must(err)
		defer sender.Close()
		frame := (&roce.Builder{Version: roce.V1, Payload: make([]byte, 1024)}).Append(nil)
		for range count {
			must(sender.Send(frame))
			sent++
		}
	}
	consumer := &slowConsumer{released: make(chan struct{})}
	s := NewSupervisor(consumer)
	defer s.Close("")
	open := func() error {
		request := Request{Targets: []string{netlab.Near}, Kind: Packet, BufferSize: 1 << 20, Selections: []Selection{{Filter: &filter.Filter{}}}}
		return network.Do(func() error { return s.Open(request) })
	}
	must(open())
	working := time.Now()
	send(5000) // more than the buffer holds
	close(consumer.released)

	// A packet socket loses its netdev when that is removed.
	removed := time.Now()
	must(network.Do(func() error { return netlink.LinkDel(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: netlab.Near}}) }))
	<-s.Ended()
	if failure, _ := s.Close("lost"); failure == nil || s.Live() != nil {
		t.Fatalf("after the removal the failure is %v, and the source %v", failure, s.Live())
	}
	if outage := s.Outage(); outage.Reason != "lost" || outage.Since.Before(working) || outage.Since.After(removed) {
		t.Errorf("the outage is %+v, want it to begin between %v and %v", outage, working, removed)
	}
	for _, wait := range []time.Duration{time.Second, 2 * time.Second, 4 * time.Second} {
		before := time.Now()
		if open() == nil || s.Due(before.Add(wait-time.Millisecond)) || !s.Due(time.Now().Add(wait)) {
			t.Fatalf("a failure to open is not followed by a wait of %v", wait)
		}
	}

	if network, err = netlab.New(netlab.Options{}); err != nil {
		t.Fatal(err)
	}
	defer network.Close()
	must(open())
	send(10)
	s.Stop()
	if failure, err := s.Close(""); failure != nil || err != nil || s.Due(time.Now().Add(time.Hour)) {
		t.Errorf("a stop gave %v and %v, or another source is due", failure, err)
	}
	counts, err := s.TakeCounts()
	must(err)
	if counts.Missed.N == 0 || consumer.frames+counts.Missed.N != sent || counts.Matched[0] != consumer.frames {
		t.Errorf("of %d frames sent, %d came, %d matched and %v were missed", sent, consumer.frames, counts.Matched[0], counts.Missed)
	}
}
