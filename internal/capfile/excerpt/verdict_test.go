package excerpt_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/internal/analyze"
	"github.com/rocecap/rocecap/internal/analyze/nvmeof"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/capfile/excerpt"
	"github.com/rocecap/rocecap/internal/testing/rcsim"
	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/packet"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func copied(t *testing.T, in string, s excerpt.Selection) string {
	out, reader := filepath.Join(t.TempDir(), "out"), must(capfile.Open([]string{in}))
	defer func() { _ = reader.Close() }()
	must(s.Copy(reader, excerpt.Pcapng(&s, reader.Info(), true, func(h capfile.Header) (*capfile.Writer, error) {
		return capfile.Create(out, capfile.Pcapng, h)
	})))
	return out
}

// judged returns all that the analysis concludes without payload.
func judged(paths ...string) string {
	r := must(analyze.Run(analyze.Options{Paths: paths[:1], Peer: paths[1:]}))
	lines := []string{r.Verdict}
	for _, f := range r.Faults() {
		lines = append(lines, f.String())
	}
	for _, c := range r.Connections {
		lines = append(lines, c.Path(0)+c.Path(1)+string(must(json.Marshal(c.Ends))))
	}
	if r.NVMe != nil {
		slices.SortFunc(r.NVMe.Queues, func(a, b nvmeof.Queue) int { return a.Host.Compare(b.Host) }) // They are listed by their commands.
		for _, q := range r.NVMe.Queues {
			lines = append(lines, fmt.Sprint(q.Host, q.Target, q.ID, q.Depth))
		}
	}
	if r.Peer != nil {
		lines = append(lines, r.Peer.Verdict, string(must(json.Marshal(r.Peer.Directions))), string(must(json.Marshal(r.Lost))))
	}
	return strings.Join(lines, "\n")
}

// wantSameVerdicts takes the captures of one or both ends, and returns the first one as it is shared.
func wantSameVerdicts(t *testing.T, f *filter.Filter, paths ...string) string {
	t.Helper()
	var whole, shared []string
	for _, path := range paths {
		whole = append(whole, copied(t, path, excerpt.Selection{Filter: f}))
		shared = append(shared, copied(t, path, excerpt.Selection{Filter: f, HeadersOnly: true}))
	}
	pairs := [][2][]string{{whole[:1], shared[:1]}}
	if len(paths) == 2 {
		pairs = append(pairs, [2][]string{whole[1:], shared[1:]}, [2][]string{whole, shared}, [2][]string{whole, {whole[0], shared[1]}})
	}
	for _, pair := range pairs {
		if want, got := judged(pair[0]...), judged(pair[1]...); got != want {
			t.Errorf("%d ends give\n%s\nand with everything\n%s", len(pair[0]), got, want)
		}
	}
	return shared[0]
}

func TestSharedRecordingsKeepTheirVerdicts(t *testing.T) {
	for _, path := range testenv.SoftRoCE(t) {
		t.Run(filepath.Base(path), func(t *testing.T) {
			paths := []string{path, strings.TrimSuffix(path, ".pcap") + ".responder-view.pcap"}
			if _, err := os.Stat(paths[1]); err != nil {
				paths = paths[:1]
			}
			wantSameVerdicts(t, &filter.Filter{}, paths...)
		})
	}
}

// save writes a view with its host's QPs, which are listed at random times.
func save(t *testing.T, view rcsim.View, qps []packet.QP, r *rand.Rand) string {
	path := filepath.Join(t.TempDir(), "in")
	w := must(capfile.Create(path, capfile.Pcapng, capfile.Header{Interfaces: []packet.Interface{{Link: view.Link}}}))
	listed := []int{0, 0, r.IntN(len(view.Frames)), len(view.Frames)}[r.IntN(4)]
	w.WriteFrames(view.Frames[:listed])
	w.AddQPs(qps)
	w.WriteFrames(view.Frames[listed:])
	must(0, w.Close(rcsim.Start, nil))
	return path
}

func TestSharedSimulationsKeepTheirVerdictsAndOwners(t *testing.T) {
	for seed := range uint64(60) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			r := rand.New(rand.NewPCG(seed, 2))
			coin := func() bool { return r.IntN(2) == 0 }
			config := rcsim.Config{
				Seed: seed, Connections: 2 + r.IntN(4), Hosts: 1 + r.IntN(3), Messages: 12, InfiniBand: seed%4 == 3, CM: coin(), BothWays: coin(),
				EqualQPNs: coin(), SamePSNs: coin(), Loss: [2]float64{0.03 * r.Float64(), 0.03 * r.Float64()}, NotReady: 0.02,
				BlackHole: rcsim.BlackHole{Connections: r.IntN(2), After: r.IntN(2)},
			}
			run, directions, corrupt := rcsim.Run(config), coin(), coin()
			var paths []string
			for side, view := range run.Views {
				for i := range view.Frames {
					f := &view.Frames[i]
					if !directions {
						f.Direction = packet.DirectionUnknown
					}
					if corrupt && r.IntN(50) == 0 {
						f.Data[len(f.Data)-4] ^= 1
					}
				}
				var qps []packet.QP
				for i, c := range run.Connections {
					q := packet.QP{Device: c[side].Src.String(), Port: 1, LQPN: c[1-side].QPN, RQPN: c[side].QPN, Type: "RC", State: "RTS"}
					if q.Owner = (packet.Owner{PID: 100 + i, Command: "train"}); !config.InfiniBand {
						q.PortGIDs = []netip.Addr{c[side].Src.IP()}
					}
					// Another job sends to the same number on another host, and has no frames here.
					other := q
					other.LQPN, other.Command = 0x700000+uint32(i), "payroll"
					qps = append(qps, other, q)
				}
				paths = append(paths, save(t, view, qps, r))
			}
			qps := must(analyze.Run(analyze.Options{Paths: []string{wantSameVerdicts(t, &filter.Filter{}, paths...)}})).QPs
			if slices.ContainsFunc(qps, func(q packet.QP) bool { return q.Command == "payroll" }) ||
				!config.InfiniBand && !slices.ContainsFunc(qps, func(q packet.QP) bool { return q.Command == "train" }) {
				t.Errorf("the QPs are %+v", qps)
			}
		})
	}
}
