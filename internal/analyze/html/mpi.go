package html

import (
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/rocecap/rocecap/internal/analyze/mpi"
)

// mostMatrices are drawn, for the busiest communicators.
const mostMatrices = 4

func mpiCards(s *mpi.Summary) []card {
	if s == nil {
		return nil
	}
	pairs := newTable("Rank to rank", "#Communicator", "#From rank", "#To rank", "Hosts", "Over", "#Messages", "#Bytes")
	for _, p := range s.Pairs {
		pairs.add(number(p.Communicator), p.From.String(), p.To.String(), p.Src.String()+" → "+p.Dst.String(), p.Over(), p.MessagesText(), size(p.Bytes))
	}
	first := newTable("First messages", "#Frame", "#Communicator", "#From rank", "#To rank", "#Tag", "#Bytes", "Protocol")
	for _, m := range s.First {
		first.add(number(m.Frame), number(m.Communicator), m.From.String(), m.To.String(), number(int(m.Tag)), count(m.Bytes), m.Protocol)
	}
	undecoded := newTable("Undecoded", "Reason", "#Count", "#First frame")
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
			{Name: "Control", Value: count(s.Control)},
		},
		Matrices: rankMatrices(s.Pairs),
		Tables:   []*table{pairs, first, undecoded},
		Notes:    append(slices.Clone(s.Notes), "This wire format is unpublished. The decoder was checked on "+s.CheckedOn+"."),
	}}
}

// rankMatrices has one for each communicator, since ranks mean nothing across them. The pairs come busiest first.
func rankMatrices(pairs []mpi.Pair) (views []*matrixView) {
	var order []uint32
	of := map[uint32][]mpi.Pair{}
	for _, p := range pairs {
		if of[p.Communicator] == nil {
			order = append(order, p.Communicator)
		}
		of[p.Communicator] = append(of[p.Communicator], p)
	}
	for _, communicator := range order[:min(len(order), mostMatrices)] {
		views = append(views, rankMatrix(communicator, of[communicator]).view())
	}
	return views
}

func rankMatrix(communicator uint32, pairs []mpi.Pair) *Matrix {
	places, sums, most := map[mpi.Rank]int{}, map[[2]mpi.Rank]mpi.Pair{}, uint64(1)
	var order [][2]mpi.Rank
	for _, p := range pairs {
		key := [2]mpi.Rank{p.From, p.To}
		if _, ok := sums[key]; !ok {
			order = append(order, key)
		}
		p.Messages, p.Bytes = p.Messages+sums[key].Messages, p.Bytes+sums[key].Bytes
		places[p.From], places[p.To], sums[key], most = 0, 0, p, max(most, p.Bytes)
	}
	m := &Matrix{Title: fmt.Sprintf("Bytes from rank to rank in communicator %d", communicator), Noun: "rank",
		Classes: []MatrixClass{{Name: "none", Meaning: "in this capture", Symbol: "·", Shade: ShadeNone}}}
	shades := []Shade{ShadeLeast, ShadeLess, ShadeMore, ShadeMost}
	for i, shade := range shades {
		m.Classes = append(m.Classes, MatrixClass{Name: "up to " + size(max(most*uint64(i+1)/uint64(len(shades)), 1)), Symbol: number(i + 1), Shade: shade})
	}
	for place, rank := range slices.Sorted(maps.Keys(places)) {
		places[rank], m.Labels = place, append(m.Labels, rank.String())
	}
	for _, key := range order {
		p, hint := sums[key], size(sums[key].Bytes)
		if p.Messages > 0 {
			hint += " in " + plural(p.Messages, "message")
		}
		class := max(int(math.Ceil(float64(len(shades))*float64(p.Bytes)/float64(most))), 1)
		m.Cells = append(m.Cells, MatrixCell{From: places[p.From], To: places[p.To], Class: class, Text: size(p.Bytes), Hint: hint})
	}
	return m
}
