package testenv

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/gopacket"
	"github.com/google/gopacket/pcapgo"
)

// SoftRoCE returns the paths of the project's Soft-RoCE captures, sorted.
func SoftRoCE(t testing.TB) []string {
	t.Helper()
	dir := filepath.Join(RepoDir(t), "testdata", "softroce")
	entries, err := os.ReadDir(dir)
	if err != nil {
		t.Fatal(err)
	}
	var paths []string
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == ".pcap" {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	if len(paths) == 0 {
		t.Fatalf("no captures in %s", dir)
	}
	return paths
}

// SoftRoCECauses returns the requester's and the responder's file of each run that shows a cause, by the run's name.
func SoftRoCECauses(t testing.TB) map[string][2]string {
	t.Helper()
	const view = ".responder-view"
	paths, err := filepath.Glob(filepath.Join(RepoDir(t), "testdata", "softroce", "causes", "*"+view+".*"))
	if err != nil || len(paths) == 0 {
		t.Fatalf("no recordings of causes: %v", err)
	}
	runs := map[string][2]string{}
	for _, path := range paths {
		name, ending, _ := strings.Cut(filepath.Base(path), view)
		runs[name] = [2]string{filepath.Join(filepath.Dir(path), name+ending), path}
	}
	return runs
}

// Public returns the path of a third party's capture. Those are not ours to
// distribute, so the test is skipped when it is absent, even in CI.
func Public(t testing.TB, name string) string {
	t.Helper()
	path := filepath.Join(RepoDir(t), "..", "shared", "captures", "public", name)
	if _, err := os.Stat(path); err != nil {
		t.Skipf("the optional capture %s is absent", name)
	}
	return path
}

// Frames returns the frames of a pcap or pcapng file, read by gopacket so that
// rocecap's own code has no say in what a test expects.
func Frames(t testing.TB, path string) [][]byte {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	reader, err := newReader(content)
	if err != nil {
		t.Fatalf("%s: %v", path, err)
	}
	var frames [][]byte
	for {
		frame, _, err := reader.ReadPacketData()
		if errors.Is(err, io.EOF) {
			return frames
		}
		if err != nil {
			t.Fatalf("%s, frame %d: %v", path, len(frames)+1, err)
		}
		frames = append(frames, frame)
	}
}

func newReader(content []byte) (gopacket.PacketDataSource, error) {
	const pcapngMagic = "\n\r\r\n"
	if bytes.HasPrefix(content, []byte(pcapngMagic)) {
		return pcapgo.NewNgReader(bytes.NewReader(content), pcapgo.NgReaderOptions{WantMixedLinkType: true})
	}
	return pcapgo.NewReader(bytes.NewReader(content))
}
