package excerpt_test

import (
	"net/netip"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/internal/analyze"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/capfile/excerpt"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

func TestAFilterLeavesOutThePeersOfOtherTriggers(t *testing.T) {
	host := func(n byte) roce.GID { return roce.GIDFrom(netip.AddrFrom4([4]byte{192, 0, 2, n})) }
	now, path := time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC), filepath.Join(t.TempDir(), "incident.pcapng")
	in := capfile.Incident{ID: now.Format(capfile.IDTimeLayout) + "-00000000", Triggers: []capfile.Trigger{{Time: now, Text: "a counter rose"}}}
	timeline := capfile.Timeline{Port: "mlx5_0:1", Start: now.Add(-2 * time.Second), Seconds: 2}
	w := must(capfile.Create(path, capfile.Pcapng, capfile.Header{
		Interfaces: []packet.Interface{{Name: "mlx5_0:1", Link: packet.LinkEthernet}}, Comments: []string{in.Title()},
	}))
	// The peers 2 and 3 fired, and only 2 and 4 have a frame.
	for peer := byte(2); peer <= 5; peer++ {
		route := flow.Route{Src: flow.Addr(host(1)), Dst: flow.Addr(host(peer))}
		timeline.Peers = append(timeline.Peers, capfile.PeerSeries{Src: route.Src, Dst: route.Dst, Bytes: capfile.Trimmed([]packet.Count{packet.Exactly(9)})})
		timeline.Slowdowns = append(timeline.Slowdowns, capfile.Slowdown{Src: route.Src, Dst: route.Dst, From: timeline.Start, To: now, Usual: 5, During: 500})
		if peer <= 3 {
			in.Triggers = append(in.Triggers, capfile.Trigger{Time: now, Text: "latency rose", Flow: flow.Key{Route: route}})
		}
		if peer%2 == 0 {
			data := (&roce.Builder{Src: host(1), Dst: host(peer), Opcode: roce.OpSendOnly, QPN: 17}).Append(nil)
			w.WriteFrames([]packet.Frame{{Data: data, Length: uint32(len(data)), Time: now.UnixNano()}})
		}
	}
	w.AddIncident(&in)
	w.AddTimelines(timeline)
	if err := w.Close(now, make([]capfile.Counts, 1)); err != nil {
		t.Fatal(err)
	}
	for expression, want := range map[string][]byte{"gid 192.0.2.4": {4}, "gid 192.0.2.2": {2}, "": {2, 3, 4}} {
		shared := copied(t, path, excerpt.Selection{Filter: must(filter.Parse(expression)), HeadersOnly: true})
		got := must(analyze.Run(analyze.Options{Paths: []string{shared}})).Timelines[0]
		var peers, slow []byte
		for _, p := range got.Peers {
			peers = append(peers, p.Dst[15])
		}
		for _, s := range got.Slowdowns {
			slow = append(slow, s.Dst[15])
		}
		if !slices.Equal(peers, want) || !slices.Equal(slow, want) {
			t.Errorf("%q keeps the traffic of %v and the slowdowns of %v, want %v", expression, peers, slow, want)
		}
	}
}
