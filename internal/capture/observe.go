package capture

import (
	"github.com/rocecap/rocecap/internal/sink"
	"github.com/rocecap/rocecap/packet"
)

// Observe shows each batch to see before it is written. Call it before Run.
func (s *Session) Observe(see func(*packet.Batch)) { s.sink = observedSink{s.sink, see} }

type observedSink struct {
	sink.Sink
	see func(*packet.Batch)
}

func (o observedSink) Write(batch *packet.Batch) error {
	o.see(batch)
	return o.Sink.Write(batch)
}
