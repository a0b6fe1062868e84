package output

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// recordNVMe writes the NVMe-oF sample as a source would deliver it under a
// filter, with one frame dropped ahead of the first.
func recordNVMe(t *testing.T, format capfile.Format, o Options, match func(*roce.Packet) bool) (string, Totals) {
	t.Helper()
	var batch packet.Batch
	for i, data := range testenv.Frames(t, filepath.Join(testenv.RepoDir(t), "testdata/softroce/12-nvmeof.pcap")) {
		var p roce.Packet
		f := packet.Frame{Data: data, Length: uint32(len(data)), Time: int64(i + 1)}
		if p.Parse(data) && match(&p) {
			f.Filters = 1
		}
		if f.Filters != 0 || p.IsCM() {
			batch.Frames = append(batch.Frames, f)
		}
	}
	batch.Frames[0].Dropped = 1
	var out bytes.Buffer
	s := fileSink(t, &out, format, o)
	must(t, s.Write(&batch))
	totals, err := s.Close(nil)
	must(t, err)
	path := filepath.Join(t.TempDir(), "out")
	must(t, os.WriteFile(path, out.Bytes(), 0o600))
	if n := len(testenv.Frames(t, path)); uint64(n) != totals.Written+totals.Context {
		t.Errorf("%d frames in the file, but %+v", n, totals)
	}
	return path, totals
}

func adminQueue(p *roce.Packet) bool { return p.QPN == 0x14 || p.QPN == 0x17 }

func TestContextLetsWiresharkDecodeNVMe(t *testing.T) {
	decode := func(path string) []string {
		return strings.Split(testenv.Tshark(t, "-r", path, "-T", "fields", "-E", "separator=|",
			"-e", "frame.comment", "-e", "frame.drop_count", "-e", "_ws.col.Info"), "\n")
	}
	path, with := recordNVMe(t, capfile.Pcapng, Options{}, adminQueue)
	lines := decode(path)
	for i, want := range []string{
		"context rocecap=1 time=1970-01-01T00:00:00.000000001Z||CM: ConnectRequest",
		"context rocecap=1 time=1970-01-01T00:00:00.000000002Z||CM: ConnectReply",
		"context rocecap=1 time=1970-01-01T00:00:00.000000003Z||CM: ReadyToUse",
		"|1|RC Send Only QP=0x000017 | NVMeOF Connect",
	} {
		if lines[i] != want {
			t.Errorf("frame %d is %q, want %q", i+1, lines[i], want)
		}
	}
	path, without := recordNVMe(t, capfile.Pcapng, Options{NoContext: true}, adminQueue)
	if text := strings.Join(decode(path), "\n"); strings.Contains(text, "NVMe") || !strings.Contains(text, "RC Send Only") {
		t.Errorf("without context:\n%s", text)
	}
	if with.Context != 3 || without.Context != 0 || with.Written != without.Written || with.Matched != without.Matched {
		t.Errorf("with context %+v, without %+v", with, without)
	}
}

func TestContextKeepsTimeOrder(t *testing.T) {
	path, totals := recordNVMe(t, capfile.Pcapng, Options{}, func(p *roce.Packet) bool { return p.Opcode == roce.OpAck })
	out, err := exec.CommandContext(t.Context(), testenv.Program(t, "capinfos"), "-o", "-T", "-r", path).Output()
	if err != nil || !strings.HasSuffix(string(out), "\tTrue\n") || totals.Context != 6 {
		t.Errorf("capinfos says %s, %v; %+v", out, err, totals)
	}
}

func TestWhenThereIsNoContext(t *testing.T) {
	if _, totals := recordNVMe(t, capfile.Pcap, Options{}, adminQueue); totals.Context != 0 {
		t.Errorf("pcap: %+v", totals)
	}
	if _, totals := recordNVMe(t, capfile.Pcapng, Options{}, func(*roce.Packet) bool { return true }); totals.Context != 0 {
		t.Errorf("no filter: %+v", totals)
	}
}

func TestContextIsOutsideTheLimit(t *testing.T) {
	if _, totals := recordNVMe(t, capfile.Pcapng, Options{Limit: 2}, adminQueue); totals.Written != 2 || totals.Context != 3 {
		t.Errorf("%+v", totals)
	}
}
