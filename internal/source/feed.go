package source

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"net"
	"slices"
	"sync"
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

	// mirrors has the interfaces that are mirror ports, by index.
	mirrors       map[uint16]mirrorPort
	portsReleased sync.Once
	progress      progress
}

// mirrorPort is as in package mirror.
type mirrorPort interface {
	Sample() packet.Count
	Gaps() []packet.Gap
	Warning(seen uint64) string
	Close() error
}

// progress reads a source, and tells how far in time it has got.
type progress struct {
	source interface{ Read(*packet.Batch) error }
	// settle, unless nil, is called once by the goroutine that reads.
	settle func()
}

// read returns a time before which every frame has been read.
func (p *progress) read(batch *packet.Batch) (horizon int64, err error) {
	if p.settle != nil {
		p.settle()
		p.settle = nil
	}
	start := time.Now()
	err = p.source.Read(batch)
	if n := len(batch.Frames); n > 0 {
		return batch.Frames[n-1].Time, err
	}
	return start.Add(-deliveryDelay).UnixNano(), err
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

func (f *feed) read(batch *packet.Batch) (int64, error) {
	f.progress.source = f.source
	horizon, err := f.progress.read(batch)
	if errors.Is(err, io.EOF) && len(f.copies)+len(f.mirrors) > 0 && !f.flagsReleased {
		// One more batch, for a gap that lasted until the end.
		batch.Reset()
		err = f.releaseFlags()
	}
	if err != nil {
		return 0, err
	}
	if f.matcher != nil {
		f.matcher.apply(batch)
	}
	for index, port := range f.copies {
		port.complete(index, batch)
	}
	for index, port := range f.mirrors {
		addGaps(batch, index, port.Gaps())
	}
	return horizon, nil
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
	addGaps(batch, index, p.flag.Gaps())
}

func addGaps(batch *packet.Batch, index uint16, gaps []packet.Gap) {
	for _, gap := range gaps {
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
	for index, port := range f.mirrors {
		stats[index].Missed = stats[index].Missed.Plus(port.Sample())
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

func (f *feed) close() error {
	f.releasePorts()
	return cmp.Or(f.releaseFlags(), f.source.Close())
}

func (f *feed) stop() error {
	f.releasePorts()
	return f.source.Stop()
}

// Promiscuous mode goes before XDP does, or the copies would flood the kernel.
func (f *feed) releasePorts() {
	f.portsReleased.Do(func() {
		for _, port := range f.mirrors {
			_ = port.Close() // a socket that holds no data
		}
	})
}
