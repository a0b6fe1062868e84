package store

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/packet"
)

// sample returns an unclosed capture, and where each of its frames ends.
func sample(t *testing.T) (capture []byte, ends []int) {
	var out bytes.Buffer
	w := must(capfile.NewWriter(&out, capfile.Pcapng, capfile.Header{Interfaces: []packet.Interface{{Name: "eth0", Link: packet.LinkEthernet}}}))
	for range 3 {
		w.WriteFrames([]packet.Frame{{Data: make([]byte, 61), Length: 61, Filters: 1, Time: epoch.UnixNano()}})
		check(t, w.Flush())
		ends = append(ends, out.Len())
	}
	return out.Bytes(), ends
}

func TestAFileCutAnywhereKeepsItsWholeFrames(t *testing.T) {
	capture, ends := sample(t)
	dir := t.TempDir()
	s := open(t, dir, 0)
	var cut []*Pending
	for n := 0; n <= len(capture); n += 3 {
		p := must(s.Begin("a", second(n)))
		// Every other one ends in zeros, as after a power cut.
		zeros := 0
		if n%2 == 1 && !slices.ContainsFunc(ends, func(end int) bool { return n < end && n > end-4 }) {
			zeros = 200
		}
		check(t, os.WriteFile(p.Path(), append(slices.Clone(capture[:n]), make([]byte, zeros)...), 0o600))
		cut = append(cut, p)
	}
	s.Close()
	open(t, dir, 0)
	for i, p := range cut {
		path := filepath.Join(dir, "a", p.ID()+extCapture)
		whole, _ := slices.BinarySearch(ends, 3*i+1)
		present(t, false, p.Path())
		present(t, whole > 0, path)
		if whole > 0 && (len(testenv.Frames(t, path)) != whole || sizeOf(path) != int64(ends[whole-1])) {
			t.Fatalf("cut at %d: want %d frames", 3*i, whole)
		}
	}
}

func TestCrashAtEveryStep(t *testing.T) {
	capture, _ := sample(t)
	contents := map[string][]byte{extCapture: capture, extZstd: []byte("zstd"), extJSON: []byte(document), ".json-torn": []byte(document[:20])}
	// A leading _ stands for the dot name.
	for _, c := range []struct{ before, after, verdict string }{
		{".pcapng _.pcapng.zst", ".pcapng", ""},
		{".pcapng _.pcapng.zst _.swap", ".pcapng", ""},
		{".pcapng .pcapng.zst _.swap", ".pcapng.zst", ""},
		{".pcapng.zst _.swap", ".pcapng.zst", ""},
		{".pcapng .pcapng.zst", ".pcapng .pcapng.zst", ""},
		{"_.pcapng", ".json .pcapng", "Unfinished"},
		{"_.pcapng _.json-torn", ".json .pcapng", "Unfinished"},
		{"_.pcapng _.json", ".json .pcapng", "It stalled."},
		{".pcapng _.json", ".json .pcapng", "It stalled."},
		{".pcapng", ".json .pcapng", "Unfinished"},
	} {
		dir := t.TempDir()
		s := open(t, dir, 0)
		k := must(s.begin(key{policy: "a", incident: c.verdict != ""}, epoch)).claim.key
		s.Close()
		for name := range strings.FieldsSeq(c.before) {
			name, hidden := strings.CutPrefix(name, "_")
			path := s.published
			if hidden {
				path = s.hidden
			}
			check(t, os.WriteFile(path(k, strings.TrimSuffix(name, "-torn")), contents[name], 0o600))
		}
		open(t, dir, 0)
		left, _ := files(s.folder(k))
		if got := strings.ReplaceAll(strings.Join(left, " "), s.published(k, ""), ""); got != c.after {
			t.Errorf("%s became %s", c.before, got)
		}
		if listed := must(Incidents(dir)); k.incident && (len(listed) != 1 || !strings.HasPrefix(listed[0].Verdict, c.verdict) || !listed[0].Time.Equal(epoch)) {
			t.Errorf("%s is listed as %+v", c.before, listed)
		}
	}
}

func TestZstdReadsACompressedFile(t *testing.T) {
	zstd := testenv.Program(t, "zstd")
	s := open(t, t.TempDir(), 0)
	path := must(routine(s, "a", 0, 3000*kib, true))
	eventually(t, "compression", func() bool { return !exists(path) })
	if got := must(exec.Command(zstd, "-dc", path+".zst").Output()); !bytes.Equal(got, bytes.Repeat([]byte("rocecap "), 3000*kib/8)) {
		t.Fatal("the contents changed")
	}
}
