package live

import (
	"slices"
	"testing"
	"time"

	"github.com/rocecap/rocecap/roce"
)

func TestFramesComeBackByteForByte(t *testing.T) {
	onEachHook(t, func(t *testing.T, w *wire, source string) {
		frames := slices.Concat(softRoCE(t), unusualFrames(), [][]byte{
			frame(sourcePort(69)),
			// Of a jumbo frame, XDP has only the start in the linear area.
			frame(payload(9000 - 44)), frame(v1, payload(8192)), frame(ipv6, vlans(3<<13|100), payload(8192)),
		})
		capture := w.capture("--source", source)
		start := time.Now()
		for _, d := range directions {
			w.send(d, slices.Concat(notRoCE(), frames)...)
		}
		records := capture.interrupt().records()
		for _, d := range directions {
			wantFrames(t, framesGoing(d, records), frames)
		}
		wantTimes(t, records, start)
		stats := capture.statistics()
		if n := 2 * len(frames); stats.RoCE != n || stats.Written != n || stats.Dropped != 0 || len(records) != n+stats.Context {
			t.Errorf("counted %+v and wrote %d frames, for %d sent", stats, len(records), n)
		}
	})
}

func TestSnapLength(t *testing.T) {
	connect := frame(func(b *roce.Builder) { b.SetCM(roce.CM{Kind: roce.CMReq, LocalID: 1, QPN: 0x99}) })
	samples := []struct {
		frame   []byte
		headers int
	}{
		{frame(payload(1024)), plainHeaders},
		{frame(payload(8192)), plainHeaders},
		{frame(op(roce.OpWriteOnlyImmediate)), plainHeaders + 16 + 4},
		{frame(op(roce.OpAck), payload(0)), plainHeaders + 4},
		{frame(op(roce.OpCompareSwap), payload(0)), plainHeaders + 28},
		{frame(op(roce.UD | roce.OpSendOnly)), plainHeaders + 8},
		{frame(op(0xe0)), plainHeaders},
		{frame(ipv6), plainHeaders + 20},
		{frame(v1), 14 + 40 + 12},
		{frame(vlans(3<<13 | 100)), plainHeaders + 4},
		{frame(vlans(200, 100)), plainHeaders + 8},
		{withIPOptions(frame()), plainHeaders + 4},
	}
	onEachHook(t, func(t *testing.T, w *wire, source string) {
		for _, snap := range []string{"headers", "101"} {
			sent, want := [][]byte{connect}, [][]byte{connect}
			for _, sample := range samples {
				keep := min(101, len(sample.frame))
				if snap == "headers" {
					keep = sample.headers
				}
				sent, want = append(sent, sample.frame), append(want, sample.frame[:keep])
			}
			capture := w.capture("--source", source, "-s", snap)
			for _, d := range directions {
				w.send(d, sent...)
			}
			records := capture.interrupt().records()
			for _, d := range directions {
				wantFrames(t, framesGoing(d, records), want)
			}
			for i, r := range records {
				if length := len(sent[i%len(sent)]); r.wireLen != length {
					t.Errorf("-s %s: frame %d is said to have had %d bytes, want %d", snap, i+1, r.wireLen, length)
				}
			}
		}
	})
}

func TestSeenRoCEAndMatchedAreCountedApart(t *testing.T) {
	onEachHook(t, func(t *testing.T, w *wire, source string) {
		capture := w.capture("--source", source, "qpn 5")
		// A vendor's opcode from TFTP's port is RoCE like any other.
		wanted := [][]byte{frame(qpn(5), op(0xe0), sourcePort(69)), frame(qpn(5), sourcePort(0))}
		for _, d := range directions {
			w.send(d, slices.Concat(notRoCE(), numbered(5), wanted)...)
		}
		capture.interrupt().wantCounts(counts{Seen: 2 * 11, RoCE: 2 * 7, Matched: 2 * 2, Written: 2 * 2})
		wantFrames(t, framesGoing(inbound, capture.records()), wanted)
	})
}
