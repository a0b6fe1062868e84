package capfile

import (
	"encoding/binary"
	"math"

	"github.com/rocecap/rocecap/packet"
)

// linkTypeOf also knows the numbers that old versions of libpcap wrote for raw IP.
func linkTypeOf(number uint16) packet.LinkType {
	if number == 12 || number == 14 {
		return packet.LinkRaw
	}
	return packet.LinkType(number)
}

func supported(link packet.LinkType) bool {
	switch link {
	case packet.LinkEthernet, packet.LinkERF, packet.LinkRaw, packet.LinkCooked, packet.LinkIPv4, packet.LinkIPv6, packet.LinkInfiniBand, packet.LinkCooked2:
		return true
	}
	return false
}

// link is an interface as one section of one file has it.
type link struct {
	// index is its place in Info.Interfaces.
	index    uint16
	linkType packet.LinkType
	clock    clock
	snap     uint32
	// fcs is the length of the checksum that ends each frame.
	fcs     uint32
	sniffed bool
	frames  uint64
	loss    loss
}

// snapOf takes the snap lengths that programs write by default to mean whole frames.
func snapOf(length uint32) packet.Snap {
	if length >= 65535 {
		return packet.SnapFull
	}
	return packet.Snap(length)
}

// rankOf is higher for a snap length that keeps more.
func rankOf(snap packet.Snap) int64 {
	switch snap {
	case packet.SnapFull:
		return math.MaxInt64
	case packet.SnapHeaders:
		return 0
	}
	return int64(snap)
}

// setFrame starts the record afresh.
func (f *file) setFrame(l *link, data []byte, length uint32, time int64) {
	f.frames++
	l.frames++
	if f.frames == 1 {
		f.earliest, f.latest = time, time
	}
	f.earliest, f.latest = min(f.earliest, time), max(f.latest, time)
	f.input.frameBytes += int64(len(data))
	r := &f.record
	r.Data, r.Time, r.Length = data[:len(data):len(data)], time, max(length, uint32(len(data)))
	r.Dropped, r.Filters, r.Interface, r.Direction = 0, 0, l.index, packet.DirectionUnknown
	r.sniffed = l.sniffed
	r.File, r.Link, r.Context, r.ContextTime, r.Comments = f.index, l.linkType, false, 0, nil
}

// applyLink takes off an FCS, and reads the direction from a link header that has it.
func (r *Record) applyLink(fcs uint32) {
	switch {
	case r.Link == packet.LinkEthernet:
		if fcs != 0 && r.Length >= fcs {
			r.Length -= fcs
			r.Data = r.Data[:min(uint32(len(r.Data)), r.Length)]
		}
	case r.Direction != packet.DirectionUnknown:
	case r.Link == packet.LinkCooked && len(r.Data) >= 2:
		r.Direction = cookedDirection(binary.BigEndian.Uint16(r.Data))
	case r.Link == packet.LinkCooked2 && len(r.Data) > 10:
		r.Direction = cookedDirection(uint16(r.Data[10]))
	}
}

func cookedDirection(packetType uint16) packet.Direction {
	const outgoing = 4 // the lower values are all kinds of incoming
	switch {
	case packetType < outgoing:
		return packet.DirectionIn
	case packetType == outgoing:
		return packet.DirectionOut
	}
	return packet.DirectionUnknown
}
