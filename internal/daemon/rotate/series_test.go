package rotate

import (
	"errors"
	"io"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/capfile/fileset"
	"github.com/rocecap/rocecap/internal/capfile/output"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newSeriesSink(t *testing.T, path string, o SeriesOptions) output.Sink {
	t.Helper()
	names, err := fileset.ParseNames(path, true)
	must(t, err)
	o.Files, err = fileset.Open(names, 0)
	must(t, err)
	series, err := NewSeries(o)
	must(t, err)
	return output.NewSeries(series, o.Header.Interfaces, output.Options{})
}

func manyQPs(n int) []packet.QP {
	gids := slices.Repeat([]netip.Addr{netip.MustParseAddr("2001:db8:1111:2222:3333:4444:5555:6666")}, 8)
	qps := make([]packet.QP, n)
	for i := range qps {
		qps[i] = packet.QP{Device: "mlx5_0", Port: 1, LQPN: 20 + uint32(i), RQPN: 1<<20 + uint32(i), Type: "RC", State: "RTS", PortGIDs: gids, Created: time.Now()}
		qps[i].Cgroup = strings.Repeat("/slice", i%40)
	}
	return qps
}

// Whatever comes, each file stays within its size and stands alone, and the files have all that the summary has.
func TestSeriesKeepsItsSizeAndItsCounts(t *testing.T) {
	for seed := range uint64(12) {
		r := rand.New(rand.NewPCG(seed, 1))
		folder, format := t.TempDir(), []capfile.Format{capfile.Pcapng, capfile.Pcapng, capfile.Pcapng, capfile.Pcap}[seed%4]
		size, qps := []int64{24 << 10, 60_000, 300_000}[seed%3], manyQPs([]int{1, 5, 60, 1000, 1}[seed%5])
		stats := []packet.Stats{{Missed: packet.Exactly(0)}, {Missed: packet.Exactly(0)}}
		sink := newSeriesSink(t, filepath.Join(folder, "out"), SeriesOptions{
			Format: format, Size: size, Header: capfile.Header{Interfaces: slices.Repeat(header.Interfaces, 2)},
			QPs:   func() []packet.QP { return qps },
			Stats: func() ([]packet.Stats, error) { return stats, nil },
			Counters: func() []capfile.Counter {
				return slices.Repeat([]capfile.Counter{{Port: "mlx5_0:1", Name: "out_of_sequence", Samples: []capfile.Sample{{Time: 1}, {Time: 2, Value: 1 << 60}}}}, 300)
			},
		})
		now, sent := time.Now().UnixNano(), uint64(0)
		must(t, sink.Write(&packet.Batch{Frames: cmFrames(0)}))
		for range 6 {
			batch := packet.Batch{QPs: qps[:r.IntN(len(qps))]}
			for range r.IntN(3) * r.IntN(20) {
				gap := packet.Gap{From: now, To: now + 5000, Frames: packet.Exactly(2), Reason: strings.Repeat("x", 300), Interface: uint16(r.IntN(2))}
				batch.Gaps = append(batch.Gaps, gap)
				stats[gap.Interface].Missed.N += 2
			}
			for range r.IntN(40) {
				b := roce.Builder{Src: client, Dst: server, Opcode: roce.OpSendOnly, QPN: 20, Payload: make([]byte, []int{0, 1024, 4096, 4096, 30000}[r.IntN(5)])}
				now, sent = now+1000, sent+1
				f := packet.Frame{Data: b.Append(nil), Time: now, Filters: 1, Dropped: r.Uint32N(8) / 7, Interface: uint16(r.IntN(2))}
				batch.Frames = append(batch.Frames, f)
				st := &stats[f.Interface]
				st.Seen, st.RoCE, st.Matched[0] = st.Seen+3+uint64(f.Dropped), st.RoCE+2+uint64(f.Dropped), st.Matched[0]+1+uint64(f.Dropped)
			}
			must(t, sink.Write(&batch))
		}
		stats[0].Matched[0] += 5 // lost after the last frame
		totals, err := sink.Close(stats)
		must(t, err)

		var frames, lost, context uint64
		var last int64
		paths, _ := filepath.Glob(filepath.Join(folder, "*"))
		for _, path := range paths {
			if info, err := os.Stat(path); err != nil || info.Size() > size {
				t.Fatalf("seed %d: a file has %d bytes, with a limit of %d", seed, info.Size(), size)
			}
			in, err := capfile.Open([]string{path})
			must(t, err)
			before, contextBefore := frames, context
			for {
				record, err := in.Next()
				if errors.Is(err, io.EOF) {
					break
				}
				if must(t, err); record.Context {
					context++
				} else if frames++; last != 0 && record.Time != last+1000 {
					t.Fatalf("seed %d: a frame is missing or out of order in %s", seed, path)
				} else {
					last = record.Time
				}
			}
			info := in.Info()
			lost += info.Dropped.N
			hasQP := slices.ContainsFunc(info.QPs, func(q packet.QP) bool { return q.LQPN == 20 })
			if format == capfile.Pcapng && frames > before && (context != contextBefore+2 || !hasQP) {
				t.Fatalf("seed %d: %s has %d CM messages, and its QP: %v", seed, path, context-contextBefore, hasQP)
			}
			must(t, in.Close())
		}
		if len(paths) < 2 || frames != sent || totals.Written != sent || totals.Context != context || format == capfile.Pcapng && lost != totals.Dropped+totals.Missed.N {
			t.Errorf("seed %d: sent %d; %d files have %d frames, %d as context and %d lost; the summary has %+v", seed, sent, len(paths), frames, context, lost, totals)
		}
	}
}

func TestSeriesFailsWhenItsFolderGoes(t *testing.T) {
	folder := filepath.Join(t.TempDir(), "gone")
	must(t, os.Mkdir(folder, 0o700))
	sink := newSeriesSink(t, filepath.Join(folder, "out"), SeriesOptions{
		Size: 1 << 20, Header: header, QPs: func() []packet.QP { return nil }, Stats: func() ([]packet.Stats, error) { return nil, nil },
	})
	must(t, os.Remove(folder))
	err := sink.Write(&packet.Batch{Frames: cmFrames(1)})
	if totals, _ := sink.Close(nil); !errors.Is(err, os.ErrNotExist) || totals.Dropped != 2 || totals.Written != 0 {
		t.Errorf("got %v, and %+v", err, totals)
	}
}
