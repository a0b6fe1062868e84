package roce

import "encoding/binary"

// header names an extension header.
type header uint8

const (
	headerXRCETH header = iota
	headerDETH
	headerFETH
	headerRETH
	headerAtomic
	headerAETH
	headerAtomicAck
	headerImmediate
	headerIETH
	headerCount
)

var headerLens = [headerCount]uint8{
	headerXRCETH: 4, headerDETH: 8, headerFETH: 4, headerRETH: 16, headerAtomic: 28,
	headerAETH: 4, headerAtomicAck: 8, headerImmediate: 4, headerIETH: 4,
}

// extension returns a header's bytes, if the opcode has it and all were captured.
func (p *Packet) extension(h header) ([]byte, bool) {
	offset := opcodes[p.Opcode].offsets[h]
	if offset == 0 {
		return nil, false
	}
	return p.captured(p.bth+int(offset), int(headerLens[h]))
}

// word returns a header of four bytes as a number.
func (p *Packet) word(h header) (uint32, bool) {
	b, ok := p.extension(h)
	if !ok {
		return 0, false
	}
	return binary.BigEndian.Uint32(b), true
}

// AETH is the acknowledgement header.
type AETH struct {
	Syndrome Syndrome
	// MSN counts the messages that the responder has completed, modulo 2^24.
	MSN uint32
}

// AETH returns the acknowledgement header. As with every extension header, it
// is there only if the opcode has one and all its bytes were captured.
func (p *Packet) AETH() (AETH, bool) {
	word, ok := p.word(headerAETH)
	return AETH{Syndrome: Syndrome(word >> 24), MSN: word & mask24}, ok
}

// DETH is the header of a datagram.
type DETH struct {
	QKey      uint32
	SourceQPN uint32
}

// DETH returns the datagram header.
func (p *Packet) DETH() (DETH, bool) {
	b, ok := p.extension(headerDETH)
	if !ok {
		return DETH{}, false
	}
	return DETH{QKey: binary.BigEndian.Uint32(b), SourceQPN: binary.BigEndian.Uint32(b[4:]) & mask24}, true
}

// RETH names the remote memory of a read, write or flush.
type RETH struct {
	Address uint64
	RKey    uint32
	// Length is that of the whole message, which may take many packets.
	Length uint32
}

// RETH returns the RDMA header.
func (p *Packet) RETH() (RETH, bool) {
	b, ok := p.extension(headerRETH)
	if !ok {
		return RETH{}, false
	}
	return RETH{
		Address: binary.BigEndian.Uint64(b),
		RKey:    binary.BigEndian.Uint32(b[8:]),
		Length:  binary.BigEndian.Uint32(b[12:]),
	}, true
}

// AtomicETH holds the operands of an atomic request.
type AtomicETH struct {
	Address uint64
	RKey    uint32
	// SwapOrAdd is the new value of a compare-and-swap, or the addend of a fetch-and-add.
	SwapOrAdd uint64
	Compare   uint64
}

// AtomicETH returns the header of a compare-and-swap or fetch-and-add.
func (p *Packet) AtomicETH() (AtomicETH, bool) {
	b, ok := p.extension(headerAtomic)
	if !ok {
		return AtomicETH{}, false
	}
	return AtomicETH{
		Address:   binary.BigEndian.Uint64(b),
		RKey:      binary.BigEndian.Uint32(b[8:]),
		SwapOrAdd: binary.BigEndian.Uint64(b[12:]),
		Compare:   binary.BigEndian.Uint64(b[20:]),
	}, true
}

// AtomicAck returns the value that remote memory held before an atomic operation.
func (p *Packet) AtomicAck() (uint64, bool) {
	b, ok := p.extension(headerAtomicAck)
	if !ok {
		return 0, false
	}
	return binary.BigEndian.Uint64(b), true
}

// Immediate returns the immediate data of a send or write, read as big-endian.
func (p *Packet) Immediate() (uint32, bool) { return p.word(headerImmediate) }

// InvalidateKey returns the R_Key that a send with invalidate revokes (the IETH).
func (p *Packet) InvalidateKey() (uint32, bool) { return p.word(headerIETH) }

// SRQN returns the shared receive queue of an XRC request (the XRCETH).
func (p *Packet) SRQN() (uint32, bool) {
	word, ok := p.word(headerXRCETH)
	return word & mask24, ok
}

// FETH says what a flush covers.
type FETH struct {
	// Selectivity is 0 for the RETH's range, and 1 for the whole memory region.
	Selectivity uint8
	// Placement has bit 0 set for global visibility, and bit 1 for persistence.
	Placement uint8
}

// FETH returns the flush header.
func (p *Packet) FETH() (FETH, bool) {
	word, ok := p.word(headerFETH)
	return FETH{Selectivity: uint8(word >> 4 & 3), Placement: uint8(word & 0xf)}, ok
}
