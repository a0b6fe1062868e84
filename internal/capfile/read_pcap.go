package capfile

import (
	"encoding/binary"
	"fmt"

	"github.com/rocecap/rocecap/packet"
)

const (
	pcapHeader       = 24
	pcapRecordHeader = 16
	// pcapHasFCS in the link type says that its top four bits are the FCS's length in 16-bit words.
	pcapHasFCS = 1 << 26

	erfHeader     = 16
	erfEthernet   = 2
	erfInfiniBand = 21
)

// pcapVariant is what a pcap file's magic number says.
type pcapVariant struct {
	recordHeader int
	// tick is the nanoseconds in a unit of a time's fraction.
	tick int64
}

var pcapVariants = map[uint32]pcapVariant{
	pcapMagicMicroseconds: {pcapRecordHeader, 1000},
	pcapMagicNanoseconds:  {pcapRecordHeader, 1},
	0xa1b2cd34:            {24, 1000}, // "modified" pcap, which some routers still write
}

func (f *file) recognizePcap() bool {
	for _, order := range []byteOrder{false, true} {
		if variant, ok := pcapVariants[order.u32(f.bytes())]; ok {
			f.order, f.pcap = order, variant
			return true
		}
	}
	return false
}

func (f *file) firstPcapRecord() error {
	if err := f.need(pcapHeader); err != nil {
		return err
	}
	b := f.bytes()
	if major := f.order.u16(b[4:]); major != 2 {
		return corruption(fmt.Sprintf("the header gives pcap version %d, not 2", major))
	}
	word := f.order.u32(b[20:])
	var l link
	if word&pcapHasFCS != 0 {
		l.fcs = word >> 28 * 2
	}
	described := Interface{Interface: packet.Interface{Link: linkTypeOf(uint16(word))}, Snap: snapOf(f.order.u32(b[16:]))}
	if err := f.addLink(l, described); err != nil {
		return err
	}
	f.start += pcapHeader
	f.next = f.nextPcapRecord
	return f.next()
}

func (f *file) nextPcapRecord() error {
	f.at = f.offset()
	header := f.pcap.recordHeader
	if err := f.need(header); err != nil {
		return err
	}
	l := &f.links[0]
	captured := f.order.u32(f.buf[f.start+8:])
	// Other link types, such as USB, have longer frames.
	if captured > packet.MaxLength && (supported(l.linkType) || captured > maxBlock) {
		return corruption(fmt.Sprintf("a frame claims %d bytes, more than any can have", captured))
	}
	size := header + int(captured)
	if err := f.need(size); err != nil {
		return err
	}
	b := f.buf[f.start : f.start+size]
	f.start += size
	f.setFrame(l, b[header:], f.order.u32(b[12:]), int64(f.order.u32(b))*second+int64(f.order.u32(b[4:]))*f.pcap.tick)
	if l.linkType == packet.LinkERF {
		f.record.applyERF()
	} else if l.linkType != packet.LinkEthernet || l.fcs != 0 {
		f.record.applyLink(l.fcs)
	}
	return nil
}

// applyERF prefers the ERF header's finer time, as Wireshark does in a pcap file, and takes its loss count.
func (r *Record) applyERF() {
	if len(r.Data) < erfHeader {
		return
	}
	if fixed := le.Uint64(r.Data); fixed != 0 {
		r.Time = int64(fixed>>32)*second + int64((fixed&0xffffffff*second+1<<31)>>32)
	}
	if kind := r.Data[8] & 0x7f; kind == erfInfiniBand || kind == erfEthernet {
		r.Dropped = uint32(binary.BigEndian.Uint16(r.Data[12:]))
	}
}
