package analysis

import (
	"fmt"

	"github.com/rocecap/rocecap/internal/capread"
	"github.com/rocecap/rocecap/roce"
)

// cutHeaders counts the frames that were captured without the part that would tell of a failure.
type cutHeaders struct {
	answers, messages uint64
	// longest is the snap length that would have kept them whole.
	longest uint32
}

func (c *cutHeaders) add(count *uint64, r *capread.Record) {
	*count++
	c.longest = max(c.longest, r.Length)
}

// addManagement counts a datagram that is cut, and is a CM message or too short to tell.
func (c *cutHeaders) addManagement(r *capread.Record, p *roce.Packet) {
	const throughClass = 2
	if kept, length := p.Payload(); len(kept) < length && p.QPN == 1 && (p.IsCM() || len(kept) < throughClass) {
		c.add(&c.messages, r)
	}
}

func (c *cutHeaders) remedy() string {
	return fmt.Sprintf("capture with a snap length of at least %d.", c.longest)
}
