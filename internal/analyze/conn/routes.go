package conn

import "github.com/rocecap/rocecap/internal/flow"

// maxCountedPairs is how many pairs of ports have their frames counted. Loss between others gets no rate.
const maxCountedPairs = 1 << 14

// Sent counts the frames of one route, over all its flows.
type Sent struct {
	// Data are requests and READ responses, each PSN once. Answers are the ACKs and NAKs.
	Data, Answers uint64
}

// Progress is how much two ports had sent each other when a flow last sent a frame again. The difference between two
// is what passed between two losses, exactly, however short or long the time. Index 0 is the route from the lower address.
type Progress struct {
	Then [2]Sent
	// Retried is false, and Then zero, if the capture holds no such frame.
	Retried bool
	// Total goes on counting to the end of the capture. It is nil if nothing is known.
	Total *[2]Sent
}

// routes counts what a rate of loss is a share of.
type routes struct {
	totals  []*[2]Sent
	atRetry map[flow.ID][2]Sent
}

func (r *routes) add(s *flow.Step) {
	pair, way := s.Flow.Ports()
	if pair >= len(r.totals) && !r.grow(pair) {
		return
	}
	switch total := r.totals[pair]; {
	case s.Fresh:
		total[way].Data++
	case s.Role == flow.Answer && !s.IsReadResponse():
		total[way].Answers++
	}
	if s.Retransmitted > 0 {
		r.atRetry[s.ID] = *r.totals[pair]
	}
}

func (r *routes) grow(pair int) bool {
	if pair >= maxCountedPairs {
		return false
	}
	if r.atRetry == nil {
		r.atRetry = map[flow.ID][2]Sent{}
	}
	for len(r.totals) <= pair {
		r.totals = append(r.totals, new([2]Sent))
	}
	return true
}

// take returns the progress at a flow's last retry, and forgets it.
func (r *routes) take(f *flow.Flow, id flow.ID) (p Progress) {
	if pair, _ := f.Ports(); pair < len(r.totals) {
		p.Total = r.totals[pair]
	}
	p.Then, p.Retried = r.atRetry[id]
	delete(r.atRetry, id)
	return p
}
