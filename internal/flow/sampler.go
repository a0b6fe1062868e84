package flow

import (
	"time"

	"github.com/rocecap/rocecap/internal/flow/offheap"
	"github.com/rocecap/rocecap/roce"
)

const (
	// maxProbes bounds a Sampler's memory. Flows beyond it take turns.
	maxProbes = 1 << 16
	// probeLife is how long a request that gets no answer keeps another flow from its place.
	probeLife = int64(10 * time.Second)
	// mistrustLasts is how long guessed pairs are not timed after an answer has shown one of them to be wrong.
	mistrustLasts = int64(10 * time.Minute)
	// frameOverhead is about what a frame's headers take on the wire.
	frameOverhead = 80
)

// Sample is the timing of one request, with the work that it had to wait for.
type Sample struct {
	Timing
	// Flow sent the request.
	Flow           *Flow
	Sent, Answered Moment
	// Frames counts the request's own and those that were unanswered ahead of it. Bytes is about what they take on the wire.
	Frames, Bytes int64
}

// Sampler times one request of each flow at a time, and so needs no history. Its zero value is ready.
type Sampler struct {
	// probes is indexed by the low bits of a flow's ID.
	probes []probe
	// mistrusted has, by the low bits of a pair of ports, the time until which its guessed pairs are not timed.
	mistrusted [256]int64
	sample     Sample
}

// probe is the request that is being timed. Its PSNs are as on the wire.
type probe struct {
	sent stamp
	flow ID
	// psn is the request's while the probe is armed, and otherwise the lowest that may be next.
	psn uint32
	// answered is the PSN of the last answer.
	answered uint32
	// ahead counts the PSNs that were unanswered. size is the length of a READ, or else that of the message's largest payload.
	ahead, size uint32
	armed, read bool
	// asks is set once the flow has asked for an acknowledgement.
	asks bool
}

// Add takes the Step that the Tracker has just made of a packet. It returns the sample which that completes,
// or nil. The sample is valid until the next call.
func (m *Sampler) Add(t *Tracker, s *Step, p *roce.Packet) *Sample {
	switch f := s.Flow; {
	case !f.is(reliable) || f.paired == Unpaired:
	case s.Role == Request:
		m.request(s, p)
	case s.Role == Answer:
		return m.answer(t, s)
	}
	return nil
}

// Prefetch fetches what Add needs of a flow into the cache.
func (m *Sampler) Prefetch(id ID) {
	if i := int(id % maxProbes); i < len(m.probes) {
		offheap.Prefetch(&m.probes[i])
	}
}

// probeOf returns a flow's probe, or nil if another flow has its place.
func (m *Sampler) probeOf(id ID) *probe {
	if i := int(id % maxProbes); i < len(m.probes) && m.probes[i].flow == id {
		return &m.probes[i]
	}
	return nil
}

func (m *Sampler) request(s *Step, p *roce.Packet) {
	f, b := s.Flow, m.probeOf(s.ID)
	if b != nil && b.sent.time() < f.first.time() {
		b.flow, b.armed, b = 0, false, nil // It was that of an earlier flow with this ID.
	}
	if s.Retransmitted > 0 && b != nil {
		b.armed = false // Nothing shows which transmission the answer is for.
	}
	if !s.Fresh || s.Retransmitted != 0 || s.Reordered != 0 || s.Length == UnknownLength {
		return
	}
	if b != nil && (b.armed && s.Time-b.sent.time() < probeLife || !b.armed && uint32(Distance(s.PSN, b.psn)-1) < Window) {
		return
	}
	// A responder may put off the acknowledgement of a request that does not ask for one.
	read, asks := isRead(s.Opcode), p.Flags().AckRequest
	if !asks && !read && (s.fillsMTU() || b != nil && b.asks) {
		return
	}
	if b == nil {
		if b = m.take(s); b == nil {
			return
		}
	}
	b.sent, b.psn, b.armed, b.read, b.asks = stampOf(s.Moment), s.PSN, true, read, b.asks || asks
	b.ahead, b.size = uint32(max(Extend(f.next, s.PSN)-f.acked, 0)), s.requestSize()
	if endsMessage(s.Opcode) && !opensMessage(s.Opcode) {
		b.size = max(b.size, uint32(f.MTU()))
	}
}

// take gives a flow its place, unless another flow is timing a request there.
func (m *Sampler) take(s *Step) *probe {
	i := int(s.ID % maxProbes)
	if i >= len(m.probes) {
		m.probes = append(m.probes, make([]probe, i+1-len(m.probes))...)
	}
	b := &m.probes[i]
	if b.armed && s.Time-b.sent.time() < probeLife {
		return nil
	}
	*b = probe{flow: s.ID, answered: Wire(s.Flow.acked - 1)}
	return b
}

func (m *Sampler) answer(t *Tracker, s *Step) *Sample {
	op := s.Opcode.Operation()
	if op == roce.OpReadResponseFirst || op == roce.OpReadResponseMiddle {
		return nil
	}
	f, b := &t.table.flows[s.Flow.peer], m.probeOf(s.Flow.peer)
	if b == nil || s.Behind && !s.Refuses() {
		return nil
	}
	if s.Refuses() || f.is(guessed) && !m.trusts(f, s) || b.sent.time() < f.first.time() {
		b.armed = false
		return nil
	}
	stride, span, size := Distance(b.answered, s.PSN), int32(1), int64(b.size)
	b.answered = s.PSN
	if b.read {
		span = f.span(roce.OpReadRequest, b.size)
		size /= int64(span)
	}
	past := Distance(b.psn, s.PSN) - (span - 1)
	if b.armed && past < 0 {
		return nil
	}
	timed := b.armed && past == 0 && b.read == s.IsReadResponse()
	// A responder that coalesces names only every so many PSNs, so the next probe is aimed at one of those.
	if b.armed && past > 0 && stride > 0 {
		b.psn = (s.PSN + uint32(max(Distance(s.PSN, Wire(f.next))+stride-1, stride)/stride*stride)) & PSNMask
	}
	if b.armed = false; !timed || s.Time < b.sent.time() {
		return nil
	}
	out := &m.sample
	out.Flow, out.Read, out.Latency, out.Sent, out.Answered = f, b.read, s.Time-b.sent.time(), t.moment(b.sent), s.Moment
	out.Frames = int64(b.ahead) + int64(span)
	out.Bytes = out.Frames * (size + frameOverhead)
	return out
}

// trusts reports whether a flow whose other direction was guessed may be timed. If two are paired with each other's
// peers, the one that is ahead seems slow, and the other gets answers to what it has not sent.
func (m *Sampler) trusts(f *Flow, s *Step) bool {
	until := &m.mistrusted[uint8(f.route>>1)]
	if f.acked > f.next+f.slack {
		*until = s.Time + mistrustLasts
	}
	return *until == 0 || s.Time > *until
}
