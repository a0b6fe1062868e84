package mpi

import "encoding/binary"

var le = binary.LittleEndian

// maxMessage is more than any host could hold: a larger size is not a size.
const maxMessage = 1 << 44

// activeMessage is the start of one send.
type activeMessage struct {
	// id is 0 in a grant of credits.
	id uint8
	*layout
	// rest is what was captured after the header, and data the length of that in this frame.
	header, rest []byte
	data         uint64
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
		return activeMessage{layout: &ucxLayouts[0]}, fits
	}
	return parseHeader(payload[0]&idMask, payload[1:], length-1)
}

func parseHeader(id uint8, captured []byte, length int) (activeMessage, verdict) {
	l := &ucxLayouts[id]
	switch {
	case l.Size == 0 || length < l.Size:
		return activeMessage{}, misfit
	case len(captured) < l.Size:
		return activeMessage{}, cutShort
	}
	m := activeMessage{id: id, layout: l, header: captured[:l.Size], rest: captured[l.Size:], data: uint64(length - l.Size)}
	if !m.plausible() {
		return activeMessage{}, misfit
	}
	return m, fits
}

// size returns that of the message that m starts, as far as this frame shows it.
func (m *activeMessage) size() uint64 {
	if m.Length.Size == 0 {
		return m.data
	}
	return m.Length.in(m.header)
}

func (m *activeMessage) plausible() bool {
	const tagAPI = 0
	switch {
	case m.id == idWireup:
		return m.header[0] <= 5 && m.header[1] <= 1
	case m.id == idReadyToSend && m.header[m.Size-1] != tagAPI, m.Starts == fragmented && m.size() < m.data:
		return false
	}
	return m.Length.in(m.header) < maxMessage && m.Offset.in(m.header) < maxMessage
}

// envelope splits the word in which Open MPI packs a signed tag, the sender's rank and the communicator.
func (m *activeMessage) envelope() (tag int32, from Rank, communicator uint32) {
	word := m.Envelope.in(m.header)
	return int32(int64(word) >> (communicatorBits + rankBits)), Rank(word >> communicatorBits & (1<<rankBits - 1)), uint32(word & (1<<communicatorBits - 1))
}
