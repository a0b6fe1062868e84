package conn

import "math/bits"

// LatencyPlot is latency against time: Steps[i] has the answers that came in the Step nanoseconds from Start + i*Step.
type LatencyPlot struct {
	Start, Step int64
	Steps       []LatencyStep
}

// LatencyStep sums latencies, in nanoseconds. It is narrow, as it is only for drawing.
type LatencyStep struct {
	Sum   float64
	Count uint32
	Max   float32
}

func (s *LatencyStep) add(other LatencyStep) {
	s.Sum, s.Count, s.Max = s.Sum+other.Sum, s.Count+other.Count, max(s.Max, other.Max)
}

// add doubles the steps whenever there would be more than limit.
func (p *LatencyPlot) add(at, latency int64, limit int) {
	if p.Step == 0 {
		p.Start, p.Step = at, 1<<10
	}
	i := uint64(max(at-p.Start, 0)) >> bits.TrailingZeros64(uint64(p.Step))
	for ; i >= uint64(limit); i, p.Step = i/2, p.Step*2 {
		for j, step := range p.Steps {
			p.Steps[j] = LatencyStep{}
			p.Steps[j/2].add(step)
		}
		p.Steps = p.Steps[:(len(p.Steps)+1)/2]
	}
	for uint64(len(p.Steps)) <= i {
		p.Steps = append(p.Steps, LatencyStep{})
	}
	p.Steps[i].add(LatencyStep{float64(latency), 1, float32(latency)})
}
