// Package decap takes mirrored frames out of their wrappers.
package decap

import (
	"encoding/binary"

	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

const ethernetLen = 14

// Stripper keeps the memory of the frames that it had to rebuild, until Reset.
type Stripper struct{ rebuilt []byte }

// Reset takes that memory back.
func (s *Stripper) Reset() { s.rebuilt = s.rebuilt[:0] }

// Cut takes off all that comes before the inner frame.
func Cut(f *packet.Frame, w roce.Wrapper) {
	f.Data, f.Length = f.Data[w.Offset:], f.Length-min(f.Length, uint32(w.Offset))
}

// Strip makes f, which p has parsed, its inner Ethernet frame. A bare IP packet
// is given a header with zero addresses. A frame with no wrapper stays as it is.
func (s *Stripper) Strip(f *packet.Frame, p *roce.Packet) {
	w, ok := p.Wrapper()
	if !ok {
		return
	}
	if Cut(f, w); !w.BareIP {
		return
	}
	etherType := uint16(0x0800)
	if f.Data[0]>>4 == 6 {
		etherType = 0x86dd
	}
	start := len(s.rebuilt)
	s.rebuilt = binary.BigEndian.AppendUint16(append(s.rebuilt, make([]byte, ethernetLen-2)...), etherType)
	s.rebuilt = append(s.rebuilt, f.Data...)
	f.Data, f.Length = s.rebuilt[start:], f.Length+ethernetLen
}
