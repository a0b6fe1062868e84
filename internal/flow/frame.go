package flow

import "github.com/rocecap/rocecap/roce"

// UnknownLength is the length of a READ whose RETH was not captured.
const UnknownLength = 1<<32 - 1

// Moment is a frame's place in the stream. Its Time is on a clock that does not jump back.
// Frames are numbered from 1, so the zero Moment means never.
type Moment struct {
	Time  int64
	Frame uint64
}

// stamp is a Moment in 12 bytes. The high bits of its frame number are taken from the current frame's.
type stamp struct{ low, high, frame uint32 }

func stampOf(m Moment) stamp { return stamp{uint32(m.Time), uint32(m.Time >> 32), uint32(m.Frame)} }

func (s stamp) time() int64 { return int64(s.high)<<32 | int64(s.low) }

func (t *Tracker) moment(s stamp) Moment {
	return Moment{s.time(), t.now.Frame - uint64(uint32(t.now.Frame)-s.frame)}
}

// Frame is what the model needs of a packet.
type Frame struct {
	Moment
	PSN uint32
	// Size is that of the payload, and Length that of the message, from a RETH.
	Size, Length uint32
	RKey, MSN    uint32
	Opcode       roce.Opcode
	Role         Role
	Syndrome     roce.Syndrome
	// Cut is set on an acknowledgement whose AETH was not captured. It may as well be a NAK, so its Role is Other.
	Cut bool
	// asks is set if the frame, as a request, must be answered. corrupt is Input.Corrupt.
	asks, corrupt bool
	ipID          uint16
	// again is set on the first frame of a READ response that was sent before.
	again bool
}

// read fills a zero Frame. On a frame's path, fields are set one by one: a large struct literal
// is built aside and then copied, and that copy waits for all earlier writes to reach the cache.
func (fr *Frame) read(p *roce.Packet, at Moment) {
	fr.Moment, fr.PSN, fr.Size, fr.Opcode, fr.Role = at, p.PSN, uint32(p.PayloadLen()), p.Opcode, roles[p.Opcode]
	if fr.asks = p.AsksForAnswer(); p.Opcode.HeaderLen() == 0 {
		return
	}
	switch fr.Role {
	case Request:
		if reth, ok := p.RETH(); ok {
			fr.Length, fr.RKey = reth.Length, reth.RKey
		} else if isRead(fr.Opcode) {
			fr.Length = UnknownLength
		}
	case Answer:
		if aeth, ok := p.AETH(); ok {
			fr.Syndrome, fr.MSN = aeth.Syndrome, aeth.MSN
		} else if fr.Opcode.Operation() == roce.OpAck {
			fr.Role, fr.Cut = Other, true
		}
	default:
	}
}

// Refuses reports whether the frame is a NAK of any kind.
func (fr *Frame) Refuses() bool { return fr.Syndrome.IsNAK() || fr.Syndrome.IsRNR() }

// Fatal reports whether the frame is a NAK that ends the connection.
func (fr *Frame) Fatal() bool { return fr.Syndrome.IsFatal() }

// IsReadResponse reports whether the frame carries the data of a READ.
func (fr *Frame) IsReadResponse() bool {
	return fr.Opcode.Operation() >= roce.OpReadResponseFirst && fr.Opcode.Operation() <= roce.OpReadResponseOnly
}

// fetches reports whether only a response with the request's own PSN completes it.
func fetches(op roce.Opcode) bool { return isRead(op) || op.Family() == roce.FamilyAtomic }

// endsMessage reports whether a request is the last frame of its message.
func endsMessage(op roce.Opcode) bool {
	const earlier = 1<<roce.OpSendFirst | 1<<roce.OpSendMiddle | 1<<roce.OpWriteFirst | 1<<roce.OpWriteMiddle
	return uint32(earlier)>>op.Operation()&1 == 0
}

// opensMessage reports whether a request is the first frame of its message.
func opensMessage(op roce.Opcode) bool {
	const later = 1<<roce.OpSendMiddle | 1<<roce.OpSendLast | 1<<roce.OpSendLastImmediate | 1<<roce.OpSendLastInvalidate |
		1<<roce.OpWriteMiddle | 1<<roce.OpWriteLast | 1<<roce.OpWriteLastImmediate
	return uint32(later)>>op.Operation()&1 == 0
}

func isRead(op roce.Opcode) bool { return op.Operation() == roce.OpReadRequest }

// fillsMTU reports whether the frame is one that must carry a whole path MTU.
func (fr *Frame) fillsMTU() bool {
	const full = 1<<roce.OpSendFirst | 1<<roce.OpSendMiddle | 1<<roce.OpWriteFirst | 1<<roce.OpWriteMiddle |
		1<<roce.OpReadResponseFirst | 1<<roce.OpReadResponseMiddle
	return uint32(full)>>fr.Opcode.Operation()&1 != 0 && fr.Size >= minMTU && fr.Size <= maxMTU && fr.Size&(fr.Size-1) == 0
}

// Sent is one transmission of a request. Its Frame is 0 if none is known.
type Sent struct {
	Moment
	psn int32
	// Size is that of the payload, or of all that a READ asks for.
	Size   uint32
	RKey   uint32
	Opcode roce.Opcode
	// corrupt is set if it had a bad ICRC, and asks if it must be answered.
	corrupt, asks bool
}

func (fr *Frame) asSent(psn int32) Sent {
	return Sent{Moment: fr.Moment, psn: psn, Size: fr.requestSize(), RKey: fr.RKey, Opcode: fr.Opcode, corrupt: fr.corrupt, asks: fr.asks}
}

func (fr *Frame) requestSize() uint32 {
	if isRead(fr.Opcode) {
		return fr.Length
	}
	return fr.Size
}

// PSN returns the request's PSN.
func (s *Sent) PSN() uint32 { return Wire(s.psn) }

// IsRead reports whether the request is a READ.
func (s *Sent) IsRead() bool { return isRead(s.Opcode) }

// covers reports whether the request has the PSN, or is a READ that may span it.
func (s *Sent) covers(psn int32) bool {
	return s.psn == psn || s.IsRead() && s.psn < psn && psn < s.psn+framesFor(s.Size, minMTU)
}

// Frames holds the numbers of the first frames of something, and of the last.
type Frames []uint64

// Add appends a frame, in place of the last one if the list is full.
func (l *Frames) Add(frame uint64) {
	const most = 32
	*l = append((*l)[:min(len(*l), most-1)], frame)
}
