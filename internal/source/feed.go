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

// feed is one open source, with its filter and the sniffer flags or mirror ports that it holds.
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

// mirrorPort is a *mirror.Port, which exists only on Linux.
type mirrorPort interface {
	Sample(explained func() uint64) packet.Count
	Gaps() []packet.Gap
	Warning(seen uint64) string
	Close() error
}

// progress reads a source, and tells how far in time it has got.
type progress struct {
	source interface{ Read(*packet.Batch) error }
	// pin, unless nil, moves the reading goroutine to the NIC's NUMA node. It is called once.
	pin func()
}

// read always sets the batch's Horizon.
func (p *progress) read(batch *packet.Batch) error {
	if p.pin != nil {
		p.pin()
		p.pin = nil
	}
	delivered := time.Now().Add(-deliveryDelay).UnixNano()
	err := p.source.Read(batch)
	if n := len(batch.Frames); n > 0 {
		batch.Horizon = batch.Frames[n-1].Time
	} else if batch.Horizon == 0 || batch.Horizon > delivered {
		batch.Horizon = delivered
	}
	return err
}

// copyingPort is a netdev with the sniffer flag on. Its NIC delivers both directions as received frames.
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

func (f *feed) read(batch *packet.Batch) error {
	f.progress.source = f.source
	err := f.progress.read(batch)
	if errors.Is(err, io.EOF) && len(f.copies)+len(f.mirrors) > 0 && !f.flagsReleased {
		// One more batch, for a gap that lasted until the end.
		batch.Reset()
		err = f.releaseFlags()
	}
	if err != nil {
		return err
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
	return nil
}

// complete tells sent frames by their source MAC, and adds the flag's gaps.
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
	f.copyEnough(selections)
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
		stats[index].Missed = stats[index].Missed.Plus(port.Sample(func() uint64 { return f.dropsByKernel(index) }))
	}
	return stats, nil
}

// dropsByKernel counts the frames that the capture has seen, and that may have raised the netdev's rx_dropped afterwards.
func (f *feed) dropsByKernel(index uint16) (n uint64) {
	stats, err := f.source.Stats()
	if err != nil {
		return 0
	}
	if f.matcher != nil {
		stats = f.matcher.complete(stats)
	}
	if sockets, ok := f.source.(interface{ refused() []uint64 }); ok {
		n = sockets.refused()[index]
	}
	return n + stats[index].Seen - min(stats[index].Seen, stats[index].RoCE)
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
		for index, port := range f.mirrors {
			port.Sample(func() uint64 { return f.dropsByKernel(index) })
			_ = port.Close() // a socket that holds no data
		}
	})
}
