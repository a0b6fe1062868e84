package html

import (
	"github.com/rocecap/rocecap/internal/analyze/peer"
)

func peerCards(c *peer.Comparison) []card {
	if c == nil {
		return nil
	}
	directions := newTable("", "Direction", "#In both captures", "#Lost by the network", "#Missed by a capture", "#Lost by either", "#Not compared")
	total := 0
	for _, d := range c.Directions {
		total += d.Lost
		directions.add(d.Src.String()+" → "+d.Dst.String(), count(d.Matched), count(d.Lost), count(d.CaptureMissed), count(d.Uncertain), count(d.NotCompared))
	}
	lost := newTable("Frames that the network lost", "Direction", "To QP", "#PSN", "Operation", "Seen as", "Remark")
	lost.room, lost.Omitted = largeTable/4, max(total-len(c.Lost), 0)
	for _, l := range c.Lost {
		seen, remark := "frame "+number(l.Frame), ""
		if l.Side == peer.Remote {
			seen += " of the peer's capture"
		}
		if l.AfterEnd {
			remark = "if the receiver's capture was still running"
		}
		lost.add(l.Src.String()+" → "+l.Dst.String(), qpn(l.QPN), number(l.PSN), l.Op, seen, remark)
	}
	out := card{Lead: arrows(c.Verdict), Tables: []*table{directions, lost.dropEmptyColumns()}}
	if c.Relation == peer.TwoEnds {
		out.Notes = append(out.Notes, c.Clocks())
	}
	out.Notes = append(out.Notes, c.Notes...)
	return []card{out}
}
