package afpacket

import (
	"encoding/binary"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rocecap/rocecap/packet"
)

const (
	tagSize       = 4
	addressesSize = 12 // the two MAC addresses, which come before a VLAN tag
	// A batch is kept small, as the kernel cannot fill the blocks that it borrows.
	maxBatchBlocks = 4
)

// ring is the memory shared with the kernel: blocks that it hands over in turn.
type ring struct {
	memory   []byte
	next     int // the block to read next
	borrowed int // how many blocks before it the last batch points into
	clock    clock
}

func (r *ring) blocks() int { return len(r.memory) / blockSize }

func (r *ring) block(i int) []byte {
	start := (i + r.blocks()) % r.blocks() * blockSize
	return r.memory[start : start+blockSize]
}

func (r *ring) header(i int) *unix.TpacketHdrV1 {
	return (*unix.TpacketHdrV1)(unsafe.Pointer(&r.block(i)[unsafe.Offsetof(unix.TpacketBlockDesc{}.Hdr)]))
}

// opened is when the kernel last began to fill a block, by its own wall clock.
func (r *ring) opened(i int) int64 {
	stamp := r.header(i).Ts_first_pkt
	return nanoseconds(stamp.Sec, stamp.Usec) // which holds nanoseconds
}

func nanoseconds(sec, nsec uint32) int64 { return int64(sec)*int64(time.Second) + int64(nsec) }

func (r *ring) giveBack() {
	for ; r.borrowed > 0; r.borrowed-- {
		atomic.StoreUint32(&r.header(r.next-r.borrowed).Block_status, unix.TP_STATUS_KERNEL)
	}
}

// take appends the frames of the blocks that are ready.
func (r *ring) take(frames []packet.Frame) []packet.Frame {
	for r.borrowed < min(maxBatchBlocks, r.blocks()/4) {
		header := r.header(r.next)
		if atomic.LoadUint32(&header.Block_status)&unix.TP_STATUS_USER == 0 {
			break
		}
		first, rest := len(frames), r.block(r.next)[header.Offset_to_first_pkt:]
		for range header.Num_pkts {
			frame, next := decode(rest)
			frames, rest = append(frames, frame), rest[next:]
		}
		r.clock.correct(frames[first:], r.opened(r.next), r.opened(r.next+1), now())
		r.next = (r.next + 1) % r.blocks()
		r.borrowed++
	}
	return frames
}

// decode reads the frame at the start of slot, and the offset of the next.
func decode(slot []byte) (frame packet.Frame, next uint32) {
	header := (*unix.Tpacket3Hdr)(unsafe.Pointer(&slot[0]))
	link := (*unix.RawSockaddrLinklayer)(unsafe.Pointer(&slot[unix.SizeofTpacket3Hdr]))
	frame = packet.Frame{Time: nanoseconds(header.Sec, header.Nsec), Length: header.Len, Direction: packet.DirectionIn}
	if link.Pkttype == unix.PACKET_OUTGOING {
		frame.Direction = packet.DirectionOut
	}
	start, end := uint32(header.Mac), uint32(header.Mac)+header.Snaplen
	if header.Status&unix.TP_STATUS_VLAN_VALID != 0 && header.Snaplen >= addressesSize {
		tpid := uint16(unix.ETH_P_8021Q) // before Linux 3.14 the kernel does not say
		if header.Status&unix.TP_STATUS_VLAN_TPID_VALID != 0 {
			tpid = header.Hv1.Vlan_tpid
		}
		start -= tagSize // into the room that PACKET_RESERVE left
		copy(slot[start:], slot[header.Mac:header.Mac+addressesSize])
		binary.BigEndian.PutUint16(slot[start+addressesSize:], tpid)
		binary.BigEndian.PutUint16(slot[start+addressesSize+2:], uint16(header.Hv1.Vlan_tci))
		frame.Length += tagSize
	}
	frame.Data = slot[start:end:end]
	return frame, header.Next_offset
}
