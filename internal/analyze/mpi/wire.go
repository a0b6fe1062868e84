package mpi

import "encoding/binary"

var le = binary.LittleEndian

// UCX starts each send with an active message id in five bits. The other three are for flow control.
const (
	idMask      = 0x1f
	creditGrant = 0xe0 // all three, and nothing else

	idWireup      = 1
	idEagerOnly   = 2
	idEagerFirst  = 3
	idEagerMiddle = 4
	idSyncOnly    = 6
	idSyncFirst   = 7
	idSyncAck     = 8
	idReadyToSend = 9
	idReadDone    = 10
	idReadyToRecv = 11
	idBulkData    = 12
	idWriteDone   = 16
)

// headerSizes has the length of the header that follows each id that is known.
var headerSizes = [idMask + 1]int{
	idWireup:      20, // type, error mode, sequence number, two endpoints
	idEagerOnly:   8,  // tag
	idEagerFirst:  24, // tag, size, message
	idEagerMiddle: 16, // message, offset
	idSyncOnly:    24, // tag, endpoint, request
	idSyncFirst:   40, // tag, size, message, endpoint, request
	idSyncAck:     9,  // request, status
	idReadyToSend: 41, // tag, endpoint, request, address, size, API
	idReadDone:    9,  // request, status
	idReadyToRecv: 40, // two requests, address, size, offset
	idBulkData:    16, // request, offset
	idWriteDone:   9,  // request, status
}

// maxMessage is more than any host could hold: a larger size is not a size.
const maxMessage = 1 << 44

// activeMessage is the start of one send.
type activeMessage struct {
	// id is 0 in a grant of credits.
	id     uint8
	header []byte
	// data is the length of what follows the header in this frame.
	data uint64
}

type verdict uint8

const (
	fits verdict = iota
	misfit
	cutShort
)

func parse(payload []byte, length int) (activeMessage, verdict) {
	// The mlx5 transport puts a zero in front, for "no hardware tag matching".
	if len(payload) > 0 && payload[0] == 0 {
		payload, length = payload[1:], length-1
	}
	switch {
	case length == 0:
		return activeMessage{}, misfit
	case len(payload) == 0:
		return activeMessage{}, cutShort
	case payload[0] == creditGrant && length == 1:
		return activeMessage{}, fits
	}
	id := payload[0] & idMask
	end := 1 + headerSizes[id]
	switch {
	case end == 1 || length < end:
		return activeMessage{}, misfit
	case len(payload) < end:
		return activeMessage{}, cutShort
	}
	m := activeMessage{id: id, header: payload[1:end], data: uint64(length - end)}
	if !m.plausible() {
		return activeMessage{}, misfit
	}
	return m, fits
}

func (m *activeMessage) word(i int) uint64 { return le.Uint64(m.header[8*i:]) }

func (m *activeMessage) plausible() bool {
	switch m.id {
	case idWireup:
		return m.header[0] <= 5 && m.header[1] <= 1
	case idEagerFirst, idSyncFirst:
		return m.word(1) >= m.data && m.word(1) < maxMessage
	case idEagerMiddle, idBulkData:
		return m.word(1) < maxMessage
	case idReadyToSend:
		const tagAPI = 0
		return m.word(4) < maxMessage && m.header[40] == tagAPI
	}
	return true
}

// envelope splits the word in which Open MPI packs a signed tag, the sender's rank and the communicator.
func (m *activeMessage) envelope() (tag int32, from Rank, communicator uint32) {
	const mask = 1<<20 - 1
	word := m.word(0)
	return int32(int64(word) >> 40), Rank(word >> 20 & mask), uint32(word & mask)
}
