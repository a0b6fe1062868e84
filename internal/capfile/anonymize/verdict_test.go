package anonymize

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/google/gopacket/pcapgo"

	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/internal/analyze"
	"github.com/rocecap/rocecap/internal/analyze/finding"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/capfile/excerpt"
	"github.com/rocecap/rocecap/internal/testing/rcsim"
	"github.com/rocecap/rocecap/internal/testing/testenv"
)

// copied anonymizes the copy unless a is nil.
func copied(t *testing.T, in string, f *filter.Filter, a *Anonymizer) string {
	s := excerpt.Selection{Filter: f, Pauses: true}
	if a != nil {
		s.HeadersOnly, s.Anonymize = true, a.Create
	}
	out, reader := filepath.Join(t.TempDir(), "out"), must(capfile.Open([]string{in}))
	defer func() { _ = reader.Close() }()
	must(s.Copy(reader, excerpt.Pcapng(&s, reader.Info(), true, func(h capfile.Header) (*capfile.Writer, error) {
		return capfile.Create(out, capfile.Pcapng, h)
	})))
	return out
}

// judged returns what the analysis concludes, with the addresses as a gives them unless it is nil.
func judged(t *testing.T, a *Anonymizer, paths ...string) string {
	r := must(analyze.Run(analyze.Options{Paths: paths[:1], Peer: paths[1:]}))
	if r.RoCEFrames == 0 && r.Incident == nil && r.Frames > 0 && len(r.Pauses.Sources) == 0 {
		t.Skip("the verdict is about other traffic, which is left out")
	}
	severity, _, _ := strings.Cut(r.Verdict, ":")
	lines := []string{fmt.Sprintln(severity, r.RoCEFrames, r.Copies, len(r.Connections), r.CaptureDropped)}
	for _, f := range r.Faults() {
		if a != nil {
			f.Src, f.Dst = a.flowAddr(f.Src), a.flowAddr(f.Dst)
		}
		// Without payload an ICRC cannot be checked, so corruption cannot be ruled out.
		open := slices.DeleteFunc(f.Open, func(c finding.Cause) bool { return c == finding.ICRC })
		lines = append(lines, fmt.Sprintln(f.Kind, f.Severity, f.Cause, open, f.Side, f.Key(), f.Count, len(f.Frames), f.Time.UnixNano(), f.Earlier))
	}
	if r.Peer != nil {
		lines = append(lines, fmt.Sprintln(r.Peer.Relation, r.Peer.Matched, len(r.Lost), r.Peer.ClockOffset))
	}
	for i := 0; r.Incident != nil && a != nil && !strings.HasSuffix(r.Incident.ID, "-sim") && i < len(r.Incident.Triggers); i++ {
		if _, ok := a.triggerText(r.Incident.Triggers[i].Text); !ok {
			t.Errorf("the daemon's trigger %q has no form", r.Incident.Triggers[i].Text)
		}
	}
	return strings.Join(lines, "")
}

// wantSameVerdicts takes the captures of one or both ends, which each get an Anonymizer of their own.
func wantSameVerdicts(t *testing.T, key Key, paths ...string) {
	t.Helper()
	var anonymous []string
	for _, path := range paths {
		anonymous = append(anonymous, copied(t, path, new(filter.Filter), New(key)))
	}
	pairs := [][2][]string{{paths[:1], anonymous[:1]}}
	if len(paths) == 2 {
		pairs = append(pairs, [2][]string{paths[1:], anonymous[1:]}, [2][]string{paths, anonymous})
	}
	for _, pair := range pairs {
		if want, got := judged(t, New(key), pair[0]...), judged(t, nil, pair[1]...); got != want {
			t.Errorf("%d ends give\n%s\nand before\n%s", len(pair[0]), got, want)
		}
	}
}

// ROCECAP_CAPTURES names a folder of further captures to try.
func TestRecordingsKeepTheirVerdicts(t *testing.T) {
	const view = ".responder-view"
	n := uint64(0)
	for _, folder := range append(filepath.SplitList(os.Getenv("ROCECAP_CAPTURES")), filepath.Join(testenv.RepoDir(t), "testdata")) {
		must(0, filepath.WalkDir(folder, func(path string, _ fs.DirEntry, err error) error {
			if name := filepath.Base(path); strings.Contains(name, ".pcap") && !strings.Contains(name, view) {
				paths := []string{path, strings.Replace(path, ".pcap", view+".pcap", 1)}
				if _, err := os.Stat(paths[1]); err != nil {
					paths = paths[:1]
				}
				n++
				t.Run(name, func(t *testing.T) { wantSameVerdicts(t, keyOf(n), paths...) })
			}
			return err
		}))
	}
	if n < 60 {
		t.Errorf("only %d recordings", n)
	}
}

func TestSimulationsKeepTheirVerdicts(t *testing.T) {
	for seed := range uint64(40) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			r := rand.New(rand.NewPCG(seed, 4))
			coin := func() bool { return r.IntN(2) == 0 }
			config := rcsim.Config{
				Seed: seed, Connections: 2 + r.IntN(4), Hosts: 1 + r.IntN(3), Messages: 12, InfiniBand: seed%4 == 3, IPv6: seed%4 == 2, V1: seed%8 == 1,
				CM: coin(), BothWays: coin(), EqualQPNs: coin(), SamePSNs: coin(), Loss: [2]float64{0.03 * r.Float64(), 0.03 * r.Float64()}, NotReady: 0.02,
				BlackHole: rcsim.BlackHole{Connections: r.IntN(2), After: r.IntN(2)}, Daemon: [2]bool{coin(), coin()}, Linger: time.Second,
				CaptureLoss: [2]float64{0.02 * float64(r.IntN(2))}, Marked: coin(), ClockOffset: time.Duration(r.IntN(1e9)),
			}
			var paths []string
			// The files may also have a filter for the analysis to weigh.
			run := rcsim.Run(config)
			texts := []string{"", "", "not op ack", "not op write,send", "not src gid " + run.Connections[0][1].Src.IP().String(), "nak or op send,write"}
			text := texts[r.IntN(len(texts))]
			for _, view := range run.Views {
				path := filepath.Join(t.TempDir(), "in")
				if must(0, view.Write(path)); text != "" && !config.InfiniBand {
					path = copied(t, path, must(filter.Parse(text)), nil)
				}
				paths = append(paths, path)
			}
			wantSameVerdicts(t, keyOf(seed), paths...)
		})
	}
}

// The analysis takes holes in the PSNs for loss only if no filter can have made them.
func TestAnotherProgramsFilterStillCounts(t *testing.T) {
	path := filepath.Join(t.TempDir(), "in")
	file := must(os.Create(path))
	w := must(pcapgo.NewNgWriterInterface(file, pcapgo.NgInterface{Name: "payroll0", Filter: "host payroll", Comment: "payroll", OS: "payroll", LinkType: layers.LinkTypeEthernet},
		pcapgo.NgWriterOptions{SectionInfo: pcapgo.NgSectionInfo{Hardware: "payroll", OS: "payroll", Application: "payroll", Comment: "payroll"}}))
	for i, f := range rcsim.Run(rcsim.Config{Seed: 1, Messages: 40}).Views[0].Frames {
		if i%9 != 4 {
			must(0, w.WritePacket(gopacket.CaptureInfo{Timestamp: time.Unix(0, f.Time), CaptureLength: len(f.Data), Length: len(f.Data)}, f.Data))
		}
	}
	must(0, errors.Join(w.Flush(), file.Close()))
	wantSameVerdicts(t, keyOf(1), path)
	out := string(must(os.ReadFile(copied(t, path, new(filter.Filter), New(keyOf(1))))))
	if strings.Contains(out, "payroll") || !strings.Contains(out, "text="+withheld) {
		t.Errorf("the file starts %.500q", out)
	}
}
