package daemon

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/gopacket/pcapgo"
	"github.com/klauspost/compress/zstd"

	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/roce"
)

// published lists the files under the directory that match a pattern and have no dot name.
func (d *daemon) published(pattern string) []string {
	return slices.DeleteFunc(d.glob(pattern), func(path string) bool { return filepath.Base(path)[0] == '.' })
}

func (d *daemon) glob(pattern string) []string {
	paths, err := filepath.Glob(filepath.Join(d.directory, pattern))
	must(d.t, err)
	return paths
}

// routine lists a policy's routine files, oldest first.
func (d *daemon) routine(policy string) []string { return d.published(policy + "/*.pcapng*") }

// size is that of everything under the directory.
func (d *daemon) size() (total int64) {
	_ = filepath.WalkDir(d.directory, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			if info, err := entry.Info(); err == nil { // it may just have been deleted
				total += info.Size()
			}
		}
		return nil
	})
	return total
}

func content(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	if strings.HasSuffix(path, ".zst") {
		data, err = unzstd.DecodeAll(data, nil)
		must(t, err)
	}
	return data
}

var unzstd, _ = zstd.NewReader(nil)

// wholeFrames reads with gopacket, up to the end or the damage.
func wholeFrames(data []byte) (frames [][]byte, err error) {
	reader, err := pcapgo.NewNgReader(bytes.NewReader(data), pcapgo.DefaultNgReaderOptions)
	for err == nil {
		var frame []byte
		if frame, _, err = reader.ReadPacketData(); err == nil {
			frames = append(frames, frame)
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return frames, err
}

func framesOf(t *testing.T, paths ...string) (all [][]byte) {
	t.Helper()
	for _, path := range paths {
		frames, err := wholeFrames(content(t, path))
		if err != nil {
			t.Fatalf("%s, after %d frames: %v", path, len(frames), err)
		}
		all = append(all, frames...)
	}
	return all
}

// psnsTo returns the PSNs of the frames that went to a QP.
func psnsTo(qpn uint32, frames [][]byte) (psns []int) {
	for _, frame := range frames {
		var p roce.Packet
		if p.Parse(frame) && p.QPN == qpn {
			psns = append(psns, int(p.PSN))
		}
	}
	return psns
}

// series returns count numbers, from first on.
func series(first, count int) []int {
	numbers := make([]int, count)
	for i := range numbers {
		numbers[i] = first + i
	}
	return numbers
}

func wantPSNs(t *testing.T, what string, got, want []int) {
	t.Helper()
	same := 0
	for same < min(len(got), len(want)) && got[same] == want[same] {
		same++
	}
	if same != len(got) || same != len(want) {
		t.Errorf("%s: %d frames, want %d; after %d that agree come the PSNs %v, want %v", what, len(got), len(want), same,
			got[same:min(len(got), same+10)], want[same:min(len(want), same+10)])
	}
}

var droppedCount = regexp.MustCompile(`counts rocecap=1 .*? dropped=(\d+)`)

// droppedIn sums the dropped frames that the files record.
func droppedIn(t *testing.T, paths []string) (total int) {
	t.Helper()
	for _, path := range paths {
		match := droppedCount.FindSubmatch(content(t, path))
		if match == nil {
			t.Fatalf("%s does not tell its loss", path)
		}
		n, err := strconv.Atoi(string(match[1]))
		must(t, err)
		total += n
	}
	return total
}

// wantWiresharkOpens has Wireshark read every file to its end, in two starts: mergecap fails on any damage.
func wantWiresharkOpens(t *testing.T, paths []string, frames int) {
	t.Helper()
	merged := filepath.Join(t.TempDir(), "merged.pcap")
	args := append([]string{"-a", "-F", "pcap", "-s", "128", "-w", merged}, paths...)
	if out, err := exec.Command(testenv.Program(t, "mergecap"), args...).CombinedOutput(); err != nil || len(out) > 0 {
		t.Fatalf("mergecap: %v: %s", err, out)
	}
	if got := strings.Count(testenv.Tshark(t, "-r", merged, "--disable-protocol", "ip", "-T", "fields", "-e", "frame.number"), "\n"); got != frames {
		t.Errorf("Wireshark finds %d frames in %d files, want %d", got, len(paths), frames)
	}
}

// incident spells out the fields of ID.json.
type incident struct {
	Schema           int
	ID, Policy, Host string
	Time             time.Time
	Verdict, Cause   string
	Ports, Warnings  []string
	Frames           int
	Trigger          firing
	Triggers         []firing
	Counters         []struct{ Name string }
	QPs              []struct{ LQPN uint32 }
	Analysis         struct {
		Verdict          string
		Findings, Groups []finding
	}

	capture string
}

type firing struct {
	Kind, Name    string
	Detail        string
	Before, After int
}

type finding struct {
	Kind, Severity, Summary string
	Cause                   string
	QPN                     uint32
	PSN                     int
	Earlier                 bool
	Owner                   struct {
		PID  int
		Comm string
	}
}

func readIncident(t *testing.T, path string) incident {
	t.Helper()
	i := incident{capture: strings.TrimSuffix(path, ".json") + ".pcapng"}
	must(t, json.Unmarshal(content(t, path), &i))
	if i.Schema != 1 || i.ID+".json" != filepath.Base(path) || i.Host == "" {
		t.Errorf("%s has the schema %d, the id %q and the host %q", path, i.Schema, i.ID, i.Host)
	}
	return i
}

// incidents returns those that a policy has now, oldest first.
func (d *daemon) incidents(policy string) (all []incident) {
	d.t.Helper()
	for _, path := range d.published(policy + "/incidents/*.json") {
		all = append(all, readIncident(d.t, path))
	}
	return all
}

// incident waits for a policy's nth incident, counted from 1.
func (d *daemon) incident(policy string, n int) incident {
	d.t.Helper()
	d.await("an incident of "+policy, func() bool { return len(d.published(policy+"/incidents/*.json")) >= n })
	return d.incidents(policy)[n-1]
}

func (d *daemon) snapshot(policy string) incident {
	d.t.Helper()
	before := len(d.incidents(policy))
	d.ask("snapshot", policy)
	all := d.incidents(policy)
	if len(all) != before+1 {
		d.t.Fatalf("snapshot took %s from %d incidents to %d", policy, before, len(all))
	}
	return all[before]
}

// firedBy returns the first trigger of a kind whose name has that part.
func (i incident) firedBy(t *testing.T, kind, name string) firing {
	t.Helper()
	for _, f := range i.Triggers {
		if f.Kind == kind && strings.Contains(f.Name, name) {
			return f
		}
	}
	t.Fatalf("the triggers are %+v, want the %s %s among them", i.Triggers, kind, name)
	return firing{}
}

// found returns the first finding of a kind.
func (i incident) found(t *testing.T, kind string) finding {
	t.Helper()
	for _, f := range i.Analysis.Findings {
		if f.Kind == kind {
			return f
		}
	}
	t.Fatalf("the findings are %+v, want a %s", i.Analysis.Findings, kind)
	return finding{}
}

// wantNoFindingBut ignores findings that are only information.
func (i incident) wantNoFindingBut(t *testing.T, expected ...finding) {
	t.Helper()
	for _, f := range i.Analysis.Findings {
		if f.Severity != "info" && !slices.Contains(expected, f) {
			t.Errorf("a false finding: %+v", f)
		}
	}
}

func wantGap(t *testing.T, paths ...string) {
	t.Helper()
	if !slices.ContainsFunc(paths, func(path string) bool { return bytes.Contains(content(t, path), []byte("gap rocecap=1")) }) {
		t.Errorf("no gap is on record in %q", paths)
	}
}
