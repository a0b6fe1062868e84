package roce

import "fmt"

// Opcode is the first byte of the BTH: a transport in the high three bits, and
// an operation in the low five.
type Opcode uint8

// The transports. Combine one with an operation, as in UD | OpSendOnly.
const (
	RC  Opcode = 0x00 // reliable connection
	UC  Opcode = 0x20 // unreliable connection
	UD  Opcode = 0x60 // unreliable datagram
	XRC Opcode = 0xa0 // extended reliable connection
)

// The operations. By themselves, they are the opcodes of [RC].
const (
	OpSendFirst          Opcode = 0x00
	OpSendMiddle         Opcode = 0x01
	OpSendLast           Opcode = 0x02
	OpSendLastImmediate  Opcode = 0x03
	OpSendOnly           Opcode = 0x04
	OpSendOnlyImmediate  Opcode = 0x05
	OpWriteFirst         Opcode = 0x06
	OpWriteMiddle        Opcode = 0x07
	OpWriteLast          Opcode = 0x08
	OpWriteLastImmediate Opcode = 0x09
	OpWriteOnly          Opcode = 0x0a
	OpWriteOnlyImmediate Opcode = 0x0b
	OpReadRequest        Opcode = 0x0c
	OpReadResponseFirst  Opcode = 0x0d
	OpReadResponseMiddle Opcode = 0x0e
	OpReadResponseLast   Opcode = 0x0f
	OpReadResponseOnly   Opcode = 0x10
	OpAck                Opcode = 0x11
	OpAtomicAck          Opcode = 0x12
	OpCompareSwap        Opcode = 0x13
	OpFetchAdd           Opcode = 0x14
	OpSendLastInvalidate Opcode = 0x16
	OpSendOnlyInvalidate Opcode = 0x17
	OpFlush              Opcode = 0x1c
	OpAtomicWrite        Opcode = 0x1d
)

// DC is the range that NVIDIA's dynamically connected transport takes from reliable datagrams.
// Its operations are those of [RC], but its headers are not public, so none of its opcodes is [Opcode.Known].
const DC Opcode = 0x40

// opDCConnect opens or closes a DC connection, and is the last of that range.
const opDCConnect Opcode = 0x55

// OpCNP is the congestion notification packet of RoCEv2. It is a whole opcode,
// with no transport to add.
const OpCNP Opcode = 0x81

const (
	opInfiniBandCNP Opcode = 0x80
	operationMask   Opcode = 0x1f
)

// Family is a group of related operations.
type Family uint8

// The families. Reads and atomics include their responses, and FamilyAck
// includes NAKs. CNPs, FLUSH and unknown opcodes have FamilyNone.
const (
	FamilyNone Family = iota
	FamilySend
	FamilyWrite
	FamilyRead
	FamilyAtomic
	FamilyAck
)

// String returns "send", "write", "read", "atomic", "ack" or "none".
func (f Family) String() string {
	if f > FamilyAck {
		f = FamilyNone
	}
	return [...]string{"none", "send", "write", "read", "atomic", "ack"}[f]
}

// String returns one word, such as "RC_WRITE_FIRST", "CNP" or "OPCODE_0xe0".
func (o Opcode) String() string { return opcodes[o].name }

// Known reports whether the opcode's headers are known. Those of vendor
// opcodes are not, nor those of the reliable datagram range, which some
// hardware uses for a transport of its own.
func (o Opcode) Known() bool { return opcodes[o].known }

// Transport returns the high three bits, to compare with [RC], [UC], [UD] or [XRC].
func (o Opcode) Transport() Opcode { return o &^ operationMask }

// Operation returns the low five bits, to compare with [OpSendFirst] and the
// like. They have that meaning only in a known opcode that is not a CNP.
func (o Opcode) Operation() Opcode { return o & operationMask }

// Family returns the group that the operation belongs to.
func (o Opcode) Family() Family { return opcodes[o].family }

// HeaderLen returns how many bytes of extension headers follow the BTH. It
// counts the 16 reserved bytes of a CNP, and is 0 for an unknown opcode.
func (o Opcode) HeaderLen() int { return int(opcodes[o].headerLen) }

// HasAETH reports whether the packet carries an acknowledgement header.
func (o Opcode) HasAETH() bool { return o.has(headerAETH) }

// HasDETH reports whether the packet carries a datagram header.
func (o Opcode) HasDETH() bool { return o.has(headerDETH) }

// IsCNP reports whether this is a congestion notification: 0x81, or InfiniBand's 0x80.
func (o Opcode) IsCNP() bool { return o == OpCNP || o == opInfiniBandCNP }

// IsDC reports whether the opcode is one of [DC].
func (o Opcode) IsDC() bool { return o >= DC && o <= opDCConnect }

// IsMRC reports whether the opcode is one that implementations of the multipath reliable connection use.
func (o Opcode) IsMRC() bool {
	return o >= 0xc6 && o <= 0xcb || o == 0xd1 || o == 0xd8 || o == 0xd9 || o >= 0xdc && o <= 0xde
}

// AsksForAnswer reports whether a request must be answered: it has the AckReq bit, or is a READ or an atomic.
func (p *Packet) AsksForAnswer() bool {
	const fetches = 1<<OpReadRequest | 1<<OpCompareSwap | 1<<OpFetchAdd
	return p.frame[p.bth+8]&0x80 != 0 || uint32(fetches)>>p.Opcode.Operation()&1 != 0
}

func (o Opcode) has(h header) bool { return opcodes[o].offsets[h] != 0 }

// layout is all that follows from an opcode.
type layout struct {
	name      string
	known     bool
	family    Family
	headerLen uint8
	offsets   [headerCount]uint8 // from the start of the BTH; 0 when absent
}

type operation struct {
	name    string
	family  Family
	headers []header
}

var operations = map[Opcode]operation{
	OpSendFirst:          {"SEND_FIRST", FamilySend, nil},
	OpSendMiddle:         {"SEND_MIDDLE", FamilySend, nil},
	OpSendLast:           {"SEND_LAST", FamilySend, nil},
	OpSendLastImmediate:  {"SEND_LAST_IMM", FamilySend, []header{headerImmediate}},
	OpSendOnly:           {"SEND_ONLY", FamilySend, nil},
	OpSendOnlyImmediate:  {"SEND_ONLY_IMM", FamilySend, []header{headerImmediate}},
	OpWriteFirst:         {"WRITE_FIRST", FamilyWrite, []header{headerRETH}},
	OpWriteMiddle:        {"WRITE_MIDDLE", FamilyWrite, nil},
	OpWriteLast:          {"WRITE_LAST", FamilyWrite, nil},
	OpWriteLastImmediate: {"WRITE_LAST_IMM", FamilyWrite, []header{headerImmediate}},
	OpWriteOnly:          {"WRITE_ONLY", FamilyWrite, []header{headerRETH}},
	OpWriteOnlyImmediate: {"WRITE_ONLY_IMM", FamilyWrite, []header{headerRETH, headerImmediate}},
	OpReadRequest:        {"READ_REQUEST", FamilyRead, []header{headerRETH}},
	OpReadResponseFirst:  {"READ_RESPONSE_FIRST", FamilyRead, []header{headerAETH}},
	OpReadResponseMiddle: {"READ_RESPONSE_MIDDLE", FamilyRead, nil},
	OpReadResponseLast:   {"READ_RESPONSE_LAST", FamilyRead, []header{headerAETH}},
	OpReadResponseOnly:   {"READ_RESPONSE_ONLY", FamilyRead, []header{headerAETH}},
	OpAck:                {"ACK", FamilyAck, []header{headerAETH}},
	OpAtomicAck:          {"ATOMIC_ACK", FamilyAtomic, []header{headerAETH, headerAtomicAck}},
	OpCompareSwap:        {"COMPARE_SWAP", FamilyAtomic, []header{headerAtomic}},
	OpFetchAdd:           {"FETCH_ADD", FamilyAtomic, []header{headerAtomic}},
	OpSendLastInvalidate: {"SEND_LAST_INV", FamilySend, []header{headerIETH}},
	OpSendOnlyInvalidate: {"SEND_ONLY_INV", FamilySend, []header{headerIETH}},
	OpFlush:              {"FLUSH", FamilyNone, []header{headerFETH, headerRETH}},
	OpAtomicWrite:        {"ATOMIC_WRITE", FamilyWrite, []header{headerRETH}},
}

var opcodes = func() (table [256]layout) {
	for i := range table {
		table[i] = layoutOf(Opcode(i))
	}
	return table
}()

func layoutOf(o Opcode) layout {
	if o.IsCNP() {
		return layout{name: "CNP", known: true, headerLen: 16}
	}
	code := o.Operation()
	op, exists := operations[code]
	switch transport := o.Transport(); {
	case o == opDCConnect:
		return layout{name: "DC_CONNECT"}
	case !exists:
	case o.IsDC():
		return layout{name: "DC_" + op.name}
	case transport == RC:
		return op.layout("RC_")
	case transport == UC && code <= OpWriteOnlyImmediate:
		return op.layout("UC_")
	case transport == UD && (code == OpSendOnly || code == OpSendOnlyImmediate):
		return op.layout("UD_", headerDETH)
	case transport == XRC && code >= OpReadResponseFirst && code <= OpAtomicAck:
		return op.layout("XRC_")
	case transport == XRC && code <= OpSendOnlyInvalidate:
		return op.layout("XRC_", headerXRCETH)
	}
	return layout{name: fmt.Sprintf("OPCODE_0x%02x", uint8(o))}
}

func (op operation) layout(prefix string, transportHeaders ...header) layout {
	l := layout{name: prefix + op.name, known: true, family: op.family}
	for _, h := range append(transportHeaders, op.headers...) {
		l.offsets[h] = bthLen + l.headerLen
		l.headerLen += headerLens[h]
	}
	return l
}
