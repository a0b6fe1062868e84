package capfile

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"

	"github.com/rocecap/rocecap/packet"
)

// fixedFields returns the least that a block's body holds, or 0 for a block that is skipped.
func fixedFields(kind uint32) uint32 {
	switch kind {
	case blockPacket, blockObsoletePacket:
		return packetFields
	case blockSection:
		return 16
	case blockStatistics:
		return 12
	case blockInterface:
		return 8
	case blockSimplePacket:
		return 4
	}
	return 0
}

// takesNumber reports whether Wireshark gives a frame number to a kind of block that holds no frame.
func takesNumber(kind uint32) bool {
	const journal, custom, customNoCopy, sysdig, sysdig2, sysdig2Large = 9, 0xbad, 0x40000bad, 0x204, 0x216, 0x221
	switch kind {
	case journal, custom, customNoCopy, sysdig, sysdig2, sysdig2Large:
		return true
	}
	return false
}

func (f *file) nextBlock() error {
	for {
		kind, body, err := f.readBlock()
		if err != nil {
			return err
		}
		switch kind {
		case blockPacket:
			return f.readPacket(f.order.u32(body), body)
		case blockObsoletePacket:
			return f.readObsoletePacket(body)
		case blockSimplePacket:
			return f.readSimplePacket(body)
		case blockSection:
			err = f.readSection(body)
		case blockInterface:
			err = f.readInterface(body)
		case blockStatistics:
			err = f.readStatistics(body)
		default:
			if takesNumber(kind) {
				f.unnumbered++
			}
		}
		if err != nil {
			return err
		}
	}
}

// readBlock gives no body for a block that is skipped.
func (f *file) readBlock() (kind uint32, body []byte, err error) {
	f.at = f.offset()
	if err := f.need(blockFrame); err != nil {
		return 0, nil, err
	}
	head := (*[blockFrame]byte)(f.buf[f.start:])
	if kind = f.order.u32(head[:]); kind == blockSection {
		if f.order = le.Uint32(head[8:]) != byteOrderMagic; f.order.u32(head[8:]) != byteOrderMagic {
			return 0, nil, corruption("a section header lacks the byte-order mark")
		}
	}
	length, fields := f.order.u32(head[4:]), fixedFields(kind)
	if length < blockFrame+fields || length%4 != 0 || length > maxBlock && fields != 0 {
		return 0, nil, corruption(fmt.Sprintf("a block of type %#x claims the impossible length %d", kind, length))
	}
	if fields == 0 {
		err = f.skip(int64(length)-4, 4)
	} else if err = f.need(int(length)); err == nil {
		body = f.buf[f.start+8 : f.start+int(length)-4]
		f.start += int(length) - 4
	}
	if err != nil {
		return 0, nil, err
	}
	if again := f.order.u32(f.buf[f.start:]); again != length {
		return 0, nil, corruption(fmt.Sprintf("a block starts with the length %d and ends with %d", length, again))
	}
	f.start += 4
	return kind, body, nil
}

func undescribed(id uint32) error {
	return corruption(fmt.Sprintf("a block belongs to interface %d, which the file has not described", id))
}

func (f *file) readPacket(id uint32, body []byte) error {
	if uint64(id) >= uint64(len(f.links)) {
		return undescribed(id)
	}
	l, order, head := &f.links[id], f.order, (*[packetFields]byte)(body)
	captured, rest := order.u32(head[12:]), body[packetFields:]
	if captured > uint32(len(rest)) {
		return corruption(fmt.Sprintf("a frame claims %d bytes in a block that has room for %d", captured, len(rest)))
	}
	ticks := uint64(order.u32(head[4:]))<<32 | uint64(order.u32(head[8:]))
	f.setFrame(l, rest[:captured], order.u32(head[16:]), l.clock.time(ticks))

	var flags uint32
	switch options := rest[padded(int(captured)):]; {
	case len(options) == 0:
	case len(options) == 12 && !bool(order) && le.Uint32(options) == optPacketFlags|4<<16 && le.Uint32(options[8:]) == 0:
		flags = le.Uint32(options[4:]) // nearly every frame that rocecap writes
	default:
		var err error
		if flags, err = f.readPacketOptions(l, options); err != nil {
			f.frames--
			return err
		}
	}
	if direction := packet.Direction(flags & 3); direction <= packet.DirectionOut {
		f.record.Direction = direction
	}
	fcs := flags >> 5 & 0xf
	if fcs == 0 {
		fcs = l.fcs
	}
	if fcs != 0 || l.linkType != packet.LinkEthernet {
		f.record.applyLink(fcs)
	}
	return nil
}

func (f *file) readPacketOptions(l *link, options []byte) (flags uint32, err error) {
	err = f.order.eachOption(options, func(code uint16, value []byte) {
		switch {
		case code == optPacketFlags && len(value) == 4:
			flags = f.order.u32(value)
		case code == optPacketDropCount && len(value) == 8:
			f.placeLoss(l, f.order.u64(value))
		case code == optComment:
			f.readPacketComment(l, value)
		}
	})
	return flags, err
}

// placeLoss records frames that were dropped just before the current one.
func (f *file) placeLoss(l *link, dropped uint64) {
	f.record.Dropped = uint32(min(dropped, math.MaxUint32))
	l.loss.placed = sum(l.loss.placed, dropped)
	l.loss.framesWithCount++
}

func (f *file) readObsoletePacket(body []byte) error {
	id := uint32(f.order.u16(body))
	if err := f.readPacket(id, body); err != nil {
		return err
	}
	// Writers put 0 here whether or not they know, and all ones if they admit that they do not.
	if dropped := f.order.u16(body[2:]); dropped != 0 && dropped != math.MaxUint16 {
		f.placeLoss(&f.links[id], uint64(dropped))
	}
	return nil
}

// readSimplePacket uses the previous frame's time, as this kind of block has none.
func (f *file) readSimplePacket(body []byte) error {
	if len(f.links) == 0 {
		return undescribed(0)
	}
	l, length, data := &f.links[0], f.order.u32(body), body[4:]
	captured := length
	if l.snap != 0 {
		captured = min(length, l.snap)
	}
	if captured > uint32(len(data)) {
		return corruption(fmt.Sprintf("a frame claims %d bytes in a block that has room for %d", captured, len(data)))
	}
	f.setFrame(l, data[:captured], length, f.record.Time)
	f.record.applyLink(l.fcs)
	return nil
}

// WholeBlocks returns where the last sound block of a pcapng file ends, and how many
// frames come before that. A file that was being written may end in part of a block, or in zeros.
func WholeBlocks(in io.Reader) (end int64, frames int, err error) {
	f := file{window: window{from: in, buf: make([]byte, largeBuffer)}}
	for {
		kind, _, err := f.readBlock()
		if _, unreadable := errors.AsType[*fs.PathError](err); unreadable {
			return 0, 0, err
		}
		if sound := err == nil && (end > 0 || kind == blockSection); !sound {
			return end, frames, nil
		}
		if end = f.offset(); kind == blockPacket {
			frames++
		}
	}
}
