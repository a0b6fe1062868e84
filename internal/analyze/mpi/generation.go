package mpi

// generations tells apart the communicators that have had one id over TCP. The processes agree on a new one's id by non-blocking
// collectives, whose tags count down alike in all of them. So the last such tag on MPI_COMM_WORLD dates what a process sends next.
type generations struct {
	present map[process]int32
	// spans has the first and the last generation in which a process sent under an id: to another, and with no receiver to any.
	spans map[sending][2]int32
	// named has the numbers that stand for a communicator with a global id, which is never used again.
	named map[uint32]bool
}

type sending struct {
	communicator uint32
	ends         [2]process
}

func (g *generations) add(m *Message) {
	if g.present == nil {
		g.present, g.spans = map[process]int32{}, map[sending][2]int32{}
	}
	if len(g.present)+len(g.spans) >= maxSenders {
		return
	}
	from := m.ends[0]
	if m.Communicator == world {
		if m.Tag <= firstNonBlockingTag {
			g.present[from] = m.Tag
		}
		return
	}
	for _, key := range []sending{{m.Communicator, m.ends}, {m.Communicator, [2]process{from}}} {
		span, seen := g.spans[key]
		if span[1] = g.present[from]; !seen {
			span[0] = span[1]
		}
		g.spans[key] = span
	}
}

// agree reports whether the receiver sent under a route's id as early and as late as the route's messages came.
func (g *generations) agree(r Route) bool {
	got, dated := g.spans[sending{r.Communicator, r.ends}]
	sent, ok := g.spans[sending{r.Communicator, [2]process{r.ends[1]}}]
	return !dated || g.named[r.Communicator] || ok && sent[0] >= got[0] && sent[1] <= got[1]
}
