package html

import (
	"cmp"
	"slices"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/text"
)

// pauseCards list who paused which priority, and for each the stretch with the most pause.
func pauseCards(pauses *conn.Pauses) []card {
	if len(pauses.Sources) == 0 {
		return nil
	}
	t := newTable("", "Port", "Sender or counter", "Side", "Priority", "#Frames", "#Paused", "Worst stretch", "#Paused then")
	for _, s := range pauses.Sources {
		who, priority, worst, share := cmp.Or(s.Sender, s.Counter), number(s.Priority), "", ""
		if s.Host != (flow.Addr{}) {
			who += " (" + s.Host.String() + ")"
		}
		if s.Priority == conn.WholeLink {
			priority = "all"
		}
		if len(s.Stretches) > 0 {
			most := slices.MaxFunc(s.Stretches, func(x, y conn.Stretch) int { return cmp.Compare(x.Paused, y.Paused) })
			worst, share = text.Span(most.From, most.To), text.Percent(most.Share())
		}
		t.add(s.Port, who, string(s.Side), priority, unlessZero(s.Frames), duration(s.Paused), worst, share)
	}
	return []card{{Tables: []*table{t.dropEmptyColumns()}}}
}
