package html

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/analyze"
	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/packet"
)

// counterCards list how far each counter rose. The figure at the top shows when.
func counterCards(r *analyze.Report) []card {
	tracks := slices.DeleteFunc(r.Tracks(), func(t *conn.Track) bool { return len(t.Known) == 0 })
	if len(tracks) == 0 {
		return nil
	}
	rank := func(t *conn.Track) int {
		if t.IsTrouble() {
			return 0
		}
		return 1
	}
	slices.SortStableFunc(tracks, func(a, b *conn.Track) int { return cmp.Compare(rank(a), rank(b)) })
	t, still := newTable("", "Of", "Counter", "Class", "#Rise", "Between"), 0
	for _, track := range tracks {
		if len(track.Rises) == 0 {
			still++
			continue
		}
		all := conn.Span{From: track.Rises[0].From, To: track.Rises[len(track.Rises)-1].To}
		t.add(track.Of, track.Name, track.Class, count(track.Within(all)), text.Span(time.Unix(0, all.From), time.Unix(0, all.To)))
	}
	out := card{Tables: []*table{t.dropEmptyColumns()}}
	if still > 0 {
		out.Notes = []string{"Read, and did not rise: " + plural(still, "counter") + "."}
	}
	return []card{out}
}

func ownerCards(qps []packet.QP) []card {
	if len(qps) == 0 {
		return nil
	}
	endpoint := func(a netip.AddrPort) string {
		if !a.IsValid() {
			return ""
		}
		return a.String()
	}
	t := newTable("", "Owner", "Device", "QP", "Peer's QP", "Type", "State", "Local", "Peer")
	t.room = largeTable / 2
	for _, qp := range qps {
		remote := ""
		if qp.RQPN != 0 {
			remote = qpn(qp.RQPN)
		}
		t.add(text.Owner(qp.Owner), qp.Device+":"+number(qp.Port), qpn(qp.LQPN), remote, qp.Type, qp.State, endpoint(qp.Local), endpoint(qp.Peer))
	}
	return []card{{Tables: []*table{t.dropEmptyColumns()}}}
}
