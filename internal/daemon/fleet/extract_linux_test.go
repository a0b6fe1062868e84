package fleet

import (
	"bytes"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/finding"
	"github.com/rocecap/rocecap/internal/analyze/nvmeof"

	"github.com/klauspost/compress/zstd"

	"github.com/rocecap/rocecap/internal/analyze"
	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// extracted returns the path of what would be uploaded, unpacked.
func extracted(t *testing.T, path string, fault time.Time, payload bool, limit int64) (string, *extract) {
	x := must(planExtract(path, fault, payload, limit))
	var packed bytes.Buffer
	check(x.write(&packed))
	data := must(must(zstd.NewReader(nil)).DecodeAll(packed.Bytes(), nil))
	if int64(len(data)) > limit {
		t.Errorf("%d bytes, and the limit is %d", len(data), limit)
	}
	return file(t, string(data)), x
}

func kinds(path string) (found []finding.Kind) {
	for _, f := range must(analyze.Run(analyze.Options{Paths: []string{path}})).Findings {
		if f.Severity != conn.Info {
			found = append(found, f.Kind)
		}
	}
	return found
}

func TestHeadersOnlyLeavesNoPayloadAndTheSameVerdict(t *testing.T) {
	for _, path := range testenv.SoftRoCE(t) {
		cut, x := extracted(t, path, time.Now(), false, 64<<20)
		must(readFrames(cut, func(r *capfile.Record, p *roce.Packet) {
			if !p.IsCM() && len(r.Data) > p.HeaderEnd() {
				t.Fatalf("%s: frame %d has payload", path, r.Number)
			}
		}))
		want := slices.DeleteFunc(kinds(path), func(k finding.Kind) bool { return k == nvmeof.Error })
		if got := kinds(cut); x.payload || x.thinning != nil || !slices.Equal(got, want) {
			t.Errorf("%s: the findings are %q, want %q", path, got, want)
		}
	}
}

func TestTooLargeACaptureKeepsTheFaultAndTheQuietFlow(t *testing.T) {
	const busy, quiet, total, atFault = 1, 2, 60_000, 40_000
	start := time.Now()
	var frames []packet.Frame
	for psn := range total {
		at := start.Add(time.Duration(psn) * time.Millisecond)
		if frames = append(frames, frame(at, busy, psn, make([]byte, 64))); psn < 30 {
			frames = append(frames, frame(at, quiet, psn, nil))
		}
	}
	path, fault := filepath.Join(t.TempDir(), "whole"), start.Add(atFault*time.Millisecond)
	writeCapture(path, frames)
	whole := must(os.Stat(path)).Size()

	if _, x := extracted(t, path, fault, true, whole+4096); !x.payload || x.thinning != nil {
		t.Errorf("with room for all: %+v", x)
	}
	if _, x := extracted(t, path, fault, true, whole*3/4); x.payload || x.thinning != nil {
		t.Errorf("with room for the headers: %+v", x)
	}
	thin, _ := extracted(t, path, fault, true, 1<<20)
	kept := map[uint32]map[int]bool{busy: {}, quiet: {}}
	info := must(readFrames(thin, func(_ *capfile.Record, p *roce.Packet) { kept[p.QPN][int(p.PSN)] = true }))
	if len(kept[quiet]) != 30 || !kept[busy][atFault-3000] || !kept[busy][atFault+3000] || !kept[busy][total-1] {
		t.Errorf("it kept %d quiet and %d busy frames", len(kept[quiet]), len(kept[busy]))
	}
	for psn := range total {
		at := start.Add(time.Duration(psn) * time.Millisecond).UnixNano()
		if !kept[busy][psn] && !slices.ContainsFunc(info.Gaps, func(g packet.Gap) bool { return g.From <= at && at <= g.To }) {
			t.Fatalf("PSN %d is left out, and is in none of the gaps %+v", psn, info.Gaps)
		}
	}
	if found := kinds(thin); len(found) != 0 {
		t.Errorf("thinning made the findings %q", found)
	}
}

func TestGIDsInEachForm(t *testing.T) {
	var g GIDs
	for _, list := range []string{"192.0.2.1, ::ffff:192.0.2.1", "0000:0000:0000:0000:0000:FFFF:C000:0201", "fe80::1"} {
		check(g.Set(list))
	}
	if !slices.Equal(g, GIDs{netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("fe80::1")}) {
		t.Errorf("%v", []netip.Addr(g))
	}
	for _, bad := range []string{"", "192.0.2.0/24", "@list", "192.0.2.1 or cm", "storage-1"} {
		if g.Set(bad) == nil {
			t.Errorf("%q is taken", bad)
		}
	}
}

func TestAnyHostNameWillDo(t *testing.T) {
	for _, system := range []string{"", "(none)", "gpu-7.example.com", "-ü", strings.Repeat("x", 200)} {
		if name := acceptedName(system); !hostPattern.MatchString(name) {
			t.Errorf("%q becomes %q", system, name)
		}
	}
}
