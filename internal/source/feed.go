package source

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"net"
	"slices"
	"time"

	"github.com/rocecap/rocecap/packet"
)

// deliveryDelay is how long a source may hold a frame that it has stamped.
const deliveryDelay = 20 * time.Millisecond

// feed is one open source, and what turns its frames into a capture's.
type feed struct {
	source     packet.Source
	interfaces []packet.Interface
	// Either the kernel filters, and selectInKernel is set, or matcher does.
	selectInKernel func([]Selection) error
	matcher        *matcher
	// copies has the interfaces on which the sniffer flag is held, by index.
	copies        map[uint16]*copyingPort
	flagsReleased bool

	// horizon is a time before which every frame has been read.
	horizon int64
}

// copyingPort is a netdev whose NIC hands it both directions as received frames.
type copyingPort struct {
	// macs are those of the netdev, and of the VLANs and macvlans that have GIDs on it.
	macs []net.HardwareAddr
	flag heldFlag
}

// heldFlag is a sniffer flag that is kept on until Close.
type heldFlag interface {
	Gaps() []packet.Gap
	Close() error
}

func rawFeed(source packet.Source, selections []Selection) *feed {
	return &feed{source: source, interfaces: source.Interfaces(), matcher: newMatcher(source.Interfaces(), selections)}
}

func (f *feed) read(batch *packet.Batch) error {
	start := time.Now()
	err := f.source.Read(batch)
	if errors.Is(err, io.EOF) && len(f.copies) > 0 && !f.flagsReleased {
		// One more batch, for an outage that lasted until the end.
		batch.Reset()
		err = f.releaseFlags()
	}
	if err != nil {
		return err
	}
	if n := len(batch.Frames); n > 0 {
		f.horizon = batch.Frames[n-1].Time
	} else {
		f.horizon = start.Add(-deliveryDelay).UnixNano()
	}
	if f.matcher != nil {
		f.matcher.apply(batch)
	}
	for index, port := range f.copies {
		port.complete(index, batch)
	}
	return nil
}

func (p *copyingPort) complete(index uint16, batch *packet.Batch) {
	for i := range batch.Frames {
		f := &batch.Frames[i]
		switch {
		case f.Interface != index:
		case len(f.Data) < 12:
			f.Direction = packet.DirectionUnknown
		case slices.ContainsFunc(p.macs, func(mac net.HardwareAddr) bool { return bytes.Equal(mac, f.Data[6:12]) }):
			f.Direction = packet.DirectionOut
		}
	}
	for _, gap := range p.flag.Gaps() {
		gap.Interface = index
		batch.Gaps = append(batch.Gaps, gap)
	}
}

func (f *feed) selectFrames(selections []Selection) error {
	if f.matcher == nil {
		return f.selectInKernel(selections)
	}
	f.matcher.replace(selections)
	return nil
}

func (f *feed) stats() ([]packet.Stats, error) {
	stats, err := f.source.Stats()
	if err != nil {
		return nil, err
	}
	if f.matcher != nil {
		stats = f.matcher.complete(stats)
	}
	// The NIC drops a copy without a count of its own when the netdev's queue is full.
	for index := range f.copies {
		stats[index].Missed = packet.Count{}
	}
	return stats, nil
}

func (f *feed) releaseFlags() (failure error) {
	if f.flagsReleased {
		return nil
	}
	f.flagsReleased = true
	for _, port := range f.copies {
		failure = cmp.Or(failure, port.flag.Close())
	}
	return failure
}

func (f *feed) close() error { return cmp.Or(f.releaseFlags(), f.source.Close()) }
