package rcsim

import "github.com/rocecap/rocecap/roce"

// framesFor returns how many frames carry size bytes.
func framesFor(size, mtu int) int { return max(1, (size+mtu-1)/mtu) }

// sequence names the frames of one kind of message.
type sequence struct{ first, middle, last, only roce.Opcode }

var (
	sends           = sequence{roce.OpSendFirst, roce.OpSendMiddle, roce.OpSendLast, roce.OpSendOnly}
	writes          = sequence{roce.OpWriteFirst, roce.OpWriteMiddle, roce.OpWriteLast, roce.OpWriteOnly}
	immediateWrites = sequence{roce.OpWriteFirst, roce.OpWriteMiddle, roce.OpWriteLastImmediate, roce.OpWriteOnlyImmediate}
	readResponses   = sequence{roce.OpReadResponseFirst, roce.OpReadResponseMiddle, roce.OpReadResponseLast, roce.OpReadResponseOnly}
)

// part returns frame i of a message of size bytes.
func (s sequence) part(i, size, mtu int) frame {
	f := frame{opcode: s.middle, payload: min(mtu, size-i*mtu), length: size, continues: i > 0, more: i < framesFor(size, mtu)-1}
	switch {
	case !f.continues && !f.more:
		f.opcode = s.only
	case !f.continues:
		f.opcode = s.first
	case !f.more:
		f.opcode = s.last
	}
	return f
}

// fits reports whether the frame's payload has a size that an MTU allows. Only a message's last frame may be short.
func (f frame) fits(mtu int) bool { return f.payload == mtu || f.payload < mtu && !f.more }
