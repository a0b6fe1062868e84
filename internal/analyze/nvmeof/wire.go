package nvmeof

import (
	"bytes"
	"encoding/binary"

	"github.com/rocecap/rocecap/roce"
)

const (
	commandSize    = 64
	completionSize = 16
	// The handshake's private data follows RDMA-CM's addresses in a request.
	addressesSize, handshakeSize = 36, 32
	wellKnownPort                = roce.NVMePort

	opFabrics      = 0x7f
	opEventRequest = 0x0c
	opKeepAlive    = 0x18
	typeConnect    = 0x01

	// A Connect's data holds two names.
	subsystemNameAt, hostNameAt, nameSize = 256, 512, 256
)

var le = binary.LittleEndian

type commandSet uint8

const (
	fabricsSet commandSet = iota
	adminSet
	ioSet
)

// kind is an opcode within its set.
type kind struct {
	set    commandSet
	opcode uint8
}

// submission is what is kept of a command until it completes.
type submission struct {
	kind
	id                       uint16
	namespace, blocks, bytes uint32
	lba                      uint64
	dataAddress              uint64
	dataKey                  uint32

	psn         uint32
	frame       uint64
	time, clock int64
}

// isCommand checks the flags, in which a command over fabrics must choose SGLs.
func isCommand(entry []byte) bool {
	layout := entry[1] >> 6
	return layout == 1 || layout == 2
}

func parseCommand(entry []byte, admin bool) submission {
	s := submission{kind: kind{ioSet, entry[0]}, id: le.Uint16(entry[2:]), namespace: le.Uint32(entry[4:])}
	switch {
	case entry[0] == opFabrics:
		s.kind, s.namespace = kind{fabricsSet, entry[4]}, 0
	case admin:
		s.set = adminSet
	case hasBlockRange(s.opcode):
		s.lba, s.blocks = le.Uint64(entry[40:]), uint32(le.Uint16(entry[48:]))+1
	}
	const dataBlock, keyedDataBlock = 0, 4
	switch sgl := entry[24:40]; sgl[15] >> 4 {
	case dataBlock:
		s.bytes = le.Uint32(sgl[8:])
	case keyedDataBlock:
		s.dataAddress, s.bytes, s.dataKey = le.Uint64(sgl), le.Uint32(sgl[8:])&0xffffff, le.Uint32(sgl[11:])
	}
	return s
}

func parseCompletion(entry []byte) (id, status uint16) {
	return le.Uint16(entry[12:]), le.Uint16(entry[14:]) >> 1
}

// failed ignores the bits that only advise on retrying.
func failed(status uint16) bool { return status&statusMask != 0 }

// nameAt returns the NQN at an offset of a Connect's data, if all of it was captured.
func nameAt(data []byte, offset int) string {
	if len(data) < offset+nameSize {
		return ""
	}
	name, _, _ := bytes.Cut(data[offset:offset+nameSize], []byte{0})
	return string(name)
}
