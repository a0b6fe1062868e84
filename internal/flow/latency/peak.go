package latency

import "github.com/rocecap/rocecap/internal/flow"

// stretch is consecutive slow timings. sum adds up their levels, so that a stray one moves the mean little.
type stretch struct{ from, to, sum, n int64 }

func (s *stretch) mean() level { return level(s.sum / max(s.n, 1)) }

// peak finds the worst stretch of a change, which the median over all of it can hide.
type peak struct {
	// window gathers timings until they are enough to judge. It then joins the present stretch, or begins the next.
	window, present, worst stretch
}

func (p *peak) add(latency level, s *flow.Sample) {
	w := &p.window
	if w.n == 0 {
		w.from = s.Sent.Time
	}
	if w.to, w.sum, w.n = s.Answered.Time, w.sum+int64(latency), w.n+1; w.n < enoughVotes || w.to-w.from < shortLasting {
		return
	}
	if !p.join() {
		p.worst, p.present = p.higher(), *w
	}
	*w = stretch{}
}

// join adds the window to the present stretch, if their latencies are alike.
func (p *peak) join() bool {
	w, s := &p.window, &p.present
	if apart := w.mean() - s.mean(); w.n == 0 || s.n == 0 || max(apart, -apart) > twice/2 {
		return false
	}
	s.to, s.sum, s.n = w.to, s.sum+w.sum, s.n+w.n
	return true
}

func (p *peak) higher() stretch {
	if p.present.mean() > p.worst.mean() {
		return p.present
	}
	return p.worst
}

// highest returns the worst stretch so far, which is empty if no window has filled.
func (p *peak) highest() stretch {
	ended := *p
	ended.join()
	return ended.higher()
}
