package analyze

import (
	"cmp"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/google/gopacket/pcapgo"

	"github.com/rocecap/rocecap/internal/analyze"
	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/roce"
)

func TestARecordedDelayLeadsTheVerdict(t *testing.T) {
	whole, headers := filepath.Join(testenv.RepoDir(t), "testdata", "cases", "slow.pcapng"), filepath.Join(t.TempDir(), "headers.pcapng")
	says(t, []string{"read", whole, "--headers-only", "-w", headers}, 0)
	for _, path := range []string{whole, headers} {
		says(t, []string{"analyze", path}, 0,
			"\nwarning: 192.0.2.1 -> 192.0.2.2: latency rose from 0.2 ms to 44.0 ms for 13.9 s, from 04:40:57.8", " to 04:41:11.7", "PSN 8088")
	}
}

// slowPeers writes 12 s in which one host sends to four. The round trip to each is 20 µs, and 2 ms while slow says so.
// A slow peer also sends CNPs if notify is set.
func slowPeers(t *testing.T, notify bool, slow func(peer int, at time.Duration) bool) string {
	t.Helper()
	var routes []timedRoute
	for peer := 2; peer <= 5; peer++ {
		r := timedRoute{src: 1, dst: peer, trip: func(at time.Duration) time.Duration {
			if slow(peer, at) {
				return 2 * time.Millisecond
			}
			return usualTrip
		}}
		if notify {
			r.notifyEvery = 10
		}
		routes = append(routes, r)
	}
	return timedRoutes(t, routes...)
}

const usualTrip = 20 * time.Microsecond

// timedRoute has a request every 10 ms. One in notifyEvery of its slow ones brings a CNP.
type timedRoute struct {
	src, dst    int
	trip        func(at time.Duration) time.Duration
	notifyEvery uint32
}

// slowRoute has a longer round trip between two times, which are in seconds.
func slowRoute(src, dst int, trip time.Duration, from, to float64) timedRoute {
	return timedRoute{src: src, dst: dst, trip: func(at time.Duration) time.Duration {
		if at.Seconds() >= from && at.Seconds() < to {
			return trip
		}
		return usualTrip
	}}
}

// timedRoutes writes 12 s of traffic.
func timedRoutes(t *testing.T, routes ...timedRoute) string {
	t.Helper()
	type frame struct {
		at time.Duration
		roce.Builder
	}
	host := func(n int) roce.GID { return roce.GIDFrom(netip.AddrFrom4([4]byte{192, 0, 2, byte(n)})) }
	var frames []frame
	for psn := range uint32(1200) {
		for _, r := range routes {
			at, src, dst := time.Duration(psn)*10*time.Millisecond, host(r.src), host(r.dst)
			trip := r.trip(at)
			if trip > usualTrip && r.notifyEvery > 0 && psn%r.notifyEvery == 5 {
				frames = append(frames, frame{at + trip/2, roce.Builder{Src: dst, Dst: src, Opcode: roce.OpCNP, QPN: 17}})
			}
			frames = append(frames,
				frame{at, roce.Builder{Src: src, Dst: dst, Opcode: roce.OpSendOnly, QPN: 18, PSN: psn, Flags: roce.Flags{AckRequest: true}}},
				frame{at + trip, roce.Builder{Src: dst, Dst: src, Opcode: roce.OpAck, QPN: 17, PSN: psn, AETH: roce.AETH{Syndrome: roce.SyndromeACK, MSN: psn + 1}}})
		}
	}
	slices.SortStableFunc(frames, func(x, y frame) int { return cmp.Compare(x.at, y.at) })
	out, err := os.Create(filepath.Join(t.TempDir(), "peers.pcap"))
	if err != nil {
		t.Fatal(err)
	}
	writer := pcapgo.NewWriterNanos(out)
	err = writer.WriteFileHeader(65535, layers.LinkTypeEthernet)
	for _, f := range frames {
		data := f.Append(nil)
		at := time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC).Add(f.at)
		err = cmp.Or(err, writer.WritePacket(gopacket.CaptureInfo{Timestamp: at, CaptureLength: len(data), Length: len(data)}, data))
	}
	if err = cmp.Or(err, out.Close()); err != nil {
		t.Fatal(err)
	}
	return out.Name()
}

func TestASlowdownNamesItsPeersAndWhatCoincided(t *testing.T) {
	during := func(from, to float64, at time.Duration) bool { return at.Seconds() >= from && at.Seconds() < to }
	says(t, []string{"analyze", slowPeers(t, false, func(_ int, at time.Duration) bool { return during(3, 7, at) })}, 0,
		"\nwarning: 192.0.2.1 -> 192.0.2.2, 192.0.2.1 -> 192.0.2.3, 192.0.2.1 -> 192.0.2.4 and 1 more route: latency rose from 20 us to 2.0 ms for 4.0 s, from 12:00:03.000 to 12:00:06.992 UTC",
		"All these routes share 192.0.2.1")
	says(t, []string{"analyze", slowPeers(t, true, func(peer int, at time.Duration) bool { return peer == 3 && during(3, 7, at) })}, 0,
		"\nwarning: 192.0.2.1 -> 192.0.2.3: latency rose", "40 CNPs came back, and 3 other peers did not slow", "congested")
	says(t, []string{"analyze", slowPeers(t, false, func(peer int, at time.Duration) bool {
		return peer == 2 && during(0, 3, at) || peer == 4 && during(8, 12, at)
	})}, 0,
		"192.0.2.2: latency was 2.0 ms from the first requests timed, for 2.9 s", "to 12:00:03.000 UTC, and then fell to 20 us",
		"192.0.2.4: latency rose from 20 us to 2.0 ms at 12:00:08.000 UTC, and was still that high 4.0 s later")
}

func TestLatencyFiguresAreThoseOfOneRoute(t *testing.T) {
	long := slowRoute(1, 2, 400*time.Microsecond, 3, 10)
	says(t, []string{"analyze", timedRoutes(t, long, slowRoute(8, 9, 5*time.Millisecond, 4, 7))}, 0,
		"192.0.2.1 -> 192.0.2.2: latency rose from 20 us to 0.4 ms for 7.0 s", "192.0.2.8 -> 192.0.2.9: latency rose from 20 us to 5.0 ms for 3.0 s")
	says(t, []string{"analyze", timedRoutes(t, long, slowRoute(8, 2, 5*time.Millisecond, 4, 7))}, 0, "different amounts",
		"on the worst, 192.0.2.8 -> 192.0.2.2, latency rose from 20 us to 5.0 ms for 3.0 s, from 12:00:04.000 to 12:00:06.995", "All these routes share 192.0.2.2")
}

func TestLatencyToAThirdHostIsLeftOutOfThePeersFindings(t *testing.T) {
	local := timedRoutes(t, slowRoute(2, 1, 0, 0, 0))
	for _, third := range []float64{2.5, 3.5} {
		remote := timedRoutes(t, slowRoute(2, 1, 2*time.Millisecond, 3, 7), slowRoute(2, 77, 4*time.Millisecond, third, 7))
		r, err := analyze.Run(analyze.Options{Paths: []string{local}, Peer: []string{remote}, Own: []netip.Addr{netip.MustParseAddr("192.0.2.1")}})
		if err != nil {
			t.Fatal(err)
		}
		if len(r.Findings) != 1 || len(r.Findings[0].SlowRoutes) != 1 ||
			!strings.HasPrefix(r.Findings[0].Summary, "192.0.2.2 -> 192.0.2.1: latency rose from 20 us to 2.0 ms for 4.0 s") {
			t.Errorf("with a third host that is slow from %v s: %+v", third, r.Findings)
		}
	}
}

func TestLatencyIsPutDownToCongestionOnlyForARealShareOfCNPs(t *testing.T) {
	for every, advice := range map[uint32]string{8: "was congested", 40: "The delay is in the network", 400: "The delay is in the network"} {
		r := slowRoute(1, 2, 2*time.Millisecond, 3, 7)
		r.notifyEvery = every
		says(t, []string{"analyze", timedRoutes(t, r)}, 0, "came back", advice)
	}
}

func TestLatencyThatRisesTwiceGivesItsWorstStretch(t *testing.T) {
	first, second := slowRoute(1, 2, 200*time.Microsecond, 2, 10), slowRoute(1, 2, 5*time.Millisecond, 8, 10)
	both := timedRoute{src: 1, dst: 2, trip: func(at time.Duration) time.Duration { return max(first.trip(at), second.trip(at)) }}
	says(t, []string{"analyze", timedRoutes(t, both)}, 0, "rose from 20 us to 0.2 ms for 8.0 s", "at its worst it was 4.8 ms, for about 2.0 s")
}
