package html

import (
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/rocecap/rocecap/internal/analyze/mpi"
)

// Beyond this many ranks only the list of pairs is shown.
const maxMatrixRanks = 32

// matrix is a square table whose cells are shaded by Heat, from 0 to 4.
type matrix struct {
	Title string
	Names []string
	Cells [][]cell
}

type cell struct {
	Text, Hint string
	Heat       int
}

func mpiCards(s *mpi.Summary) []card {
	if s == nil {
		return nil
	}
	pairs := newTable("Rank to rank", "#Communicator", "#From rank", "#To rank", "Hosts", "#Messages", "#Bytes")
	for _, p := range s.Pairs {
		pairs.add(number(p.Communicator), p.From.String(), p.To.String(), p.Src.String()+" → "+p.Dst.String(), count(p.Messages), size(p.Bytes))
	}
	first := newTable("First messages", "#Frame", "#Communicator", "#From rank", "#To rank", "#Tag", "#Bytes", "Protocol")
	for _, m := range s.First {
		first.add(number(m.Frame), number(m.Communicator), m.From.String(), m.To.String(), number(int(m.Tag)), count(m.Bytes), m.Protocol)
	}
	undecoded := newTable("Undecoded", "Reason", "#Operations", "#First frame")
	for _, u := range s.Undecoded {
		undecoded.add(u.Reason, count(u.Count), number(u.FirstFrame))
	}
	return []card{{
		Figures: []figure{
			{Name: "Messages", Value: count(s.Messages)},
			{Name: "Bytes", Value: size(s.Bytes)},
			{Name: "Eager", Value: count(s.Eager)},
			{Name: "Fragmented", Value: count(s.Fragmented)},
			{Name: "Rendezvous", Value: count(s.Rendezvous)},
			{Name: "UCX control", Value: count(s.Control)},
		},
		Matrix: rankMatrix(s.Pairs),
		Tables: []*table{pairs, first, undecoded},
		Notes:  append(slices.Clone(s.Notes), "This wire format is unpublished. The decoder was checked on "+s.CheckedOn+"."),
	}}
}

// rankMatrix shows the communicator of the busiest pair: ranks mean nothing across communicators.
func rankMatrix(pairs []mpi.Pair) *matrix {
	if len(pairs) == 0 {
		return nil
	}
	communicator := pairs[0].Communicator
	ranks := map[mpi.Rank]bool{}
	sums := map[[2]mpi.Rank]mpi.Pair{}
	most := uint64(1)
	for _, p := range pairs {
		if p.Communicator == communicator {
			ranks[p.From], ranks[p.To] = true, true
			key := [2]mpi.Rank{p.From, p.To}
			p.Messages, p.Bytes = p.Messages+sums[key].Messages, p.Bytes+sums[key].Bytes
			sums[key], most = p, max(most, p.Bytes)
		}
	}
	if len(ranks) > maxMatrixRanks {
		return nil
	}
	order := slices.Sorted(maps.Keys(ranks))
	m := &matrix{Title: fmt.Sprintf("Bytes from rank to rank in communicator %d", communicator)}
	for _, from := range order {
		row := make([]cell, len(order))
		for i, to := range order {
			if p, ok := sums[[2]mpi.Rank{from, to}]; ok {
				row[i] = cell{size(p.Bytes), plural(p.Messages, "message"), int(math.Ceil(4 * float64(p.Bytes) / float64(most)))}
			}
		}
		m.Names, m.Cells = append(m.Names, from.String()), append(m.Cells, row)
	}
	return m
}
