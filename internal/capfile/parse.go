package capfile

import (
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// Parse reads the record into p, and reports whether it is RoCE or InfiniBand.
func (r *Record) Parse(p *roce.Packet) bool {
	if !p.ParseWrapped(r.Link, r.Data) {
		return false
	}
	// It is not known whether a NIC copies an outgoing frame before or after it fills the ICRC in.
	if r.sniffed && r.Direction == packet.DirectionOut {
		p.DoubtICRC()
	}
	return true
}
