package analyze

import (
	"cmp"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/google/gopacket/pcapgo"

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
	type frame struct {
		at time.Duration
		roce.Builder
	}
	host := func(n int) roce.GID { return roce.GIDFrom(netip.AddrFrom4([4]byte{192, 0, 2, byte(n)})) }
	var frames []frame
	for psn := range uint32(1200) {
		for peer := 2; peer <= 5; peer++ {
			at, trip := time.Duration(psn)*10*time.Millisecond, 20*time.Microsecond
			if slow(peer, at) {
				if trip = 2 * time.Millisecond; notify && psn%10 == 5 {
					frames = append(frames, frame{at + trip/2, roce.Builder{Src: host(peer), Dst: host(1), Opcode: roce.OpCNP, QPN: 17}})
				}
			}
			frames = append(frames,
				frame{at, roce.Builder{Src: host(1), Dst: host(peer), Opcode: roce.OpSendOnly, QPN: 18, PSN: psn, Flags: roce.Flags{AckRequest: true}}},
				frame{at + trip, roce.Builder{Src: host(peer), Dst: host(1), Opcode: roce.OpAck, QPN: 17, PSN: psn, AETH: roce.AETH{Syndrome: roce.SyndromeACK, MSN: psn + 1}}})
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
