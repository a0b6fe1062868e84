package nvmeof

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/internal/analyze/finding"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/roce"
)

const session = "../../../testdata/softroce/12-nvmeof.pcap"

// decode reads a file, with the frames for which keep is true. keep may cut them.
func decode(t *testing.T, path string, keep func(*capfile.Record) bool) (*Summary, []finding.Finding) {
	t.Helper()
	reader, err := capfile.Open([]string{path})
	if err != nil {
		t.Fatal(err)
	}
	d := New()
	a, err := conn.New(conn.Options{Limits: conn.FileLimits, Decoders: []conn.Decoder{d}})
	if err != nil {
		t.Fatal(err)
	}
	var p roce.Packet
	for r, err := reader.Next(); !errors.Is(err, io.EOF); r, err = reader.Next() {
		if err != nil {
			t.Fatal(err)
		}
		if keep(r) && p.ParseLink(r.Link, r.Data) {
			a.Add(r, &p)
		}
	}
	result, found := a.Finish(reader.Info()), finding.NewCollector(reader.Info())
	found.Analyzer = a
	summary := d.Finish(found.Add)
	list := found.Finish(result)
	list.Word(result)
	return summary, slices.DeleteFunc(list.Findings, func(f finding.Finding) bool { return f.Kind != Error })
}

func all(*capfile.Record) bool { return true }

func TestCommandsEqualTsharks(t *testing.T) {
	s, _ := decode(t, session, all)
	var got []string
	for _, c := range s.First {
		if c.Opcode == opEventRequest || c.Name == "Connect" || strings.HasPrefix(c.Name, "Property") {
			continue
		}
		// tshark 4.0 passes over a capsule of two frames, as these writes with their data inline are.
		if c.Name == "Write" && c.Bytes == 4096 {
			continue
		}
		blocks := "\t"
		if c.LBA != nil {
			blocks = fmt.Sprintf("0x%016x\t%d", uint64(*c.LBA), c.Blocks)
		}
		got = append(got, fmt.Sprintf("%d\t0x%02x\t0x%04x\t0x%08x\t%s\t%d", c.Frame, c.Opcode, c.ID, c.Namespace, blocks, c.CompletionFrame))
	}
	args := []string{"-2", "-r", session, "-Y", "nvme.cmd.opc && nvme.cmd.opc != 12", "-T", "fields", "-E", "occurrence=f", "-e", "frame.number"}
	for _, field := range []string{"cmd.opc", "cmd.cid", "cmd.nsid", "cmd.slba", "cmd.nlb", "cqe_pkt"} {
		args = append(args, "-e", "nvme."+field)
	}
	want := strings.Split(strings.TrimSpace(testenv.Tshark(t, args...)), "\n")
	want = slices.DeleteFunc(want, func(line string) bool { return strings.Contains(line, "\t0x01\t") && strings.Contains(line, "\t8\t") })
	if !slices.Equal(got, want) {
		t.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func TestSessionIsWhatTheHostDid(t *testing.T) {
	s, findings := decode(t, session, all)
	if want := (Counts{Commands: s.Commands, Completed: s.Commands - 1, Failed: 1, Outstanding: 1}); s.Counts != want || len(s.Queues) != 2 {
		t.Fatalf("got %+v in %d queues", s.Counts, len(s.Queues))
	}
	for _, q := range s.Queues {
		if q.SubsystemNQN != "nqn.2026-01.test.example:ram0" || q.HostNQN != "nqn.2026-01.test.example:host" || q.Depth != []int{32, 16}[q.ID] {
			t.Errorf("queue %+v", q)
		}
	}
	var got []string
	for _, c := range s.First {
		if c.Queue == 1 {
			got = append(got, c.String())
		}
	}
	want := []string{
		"Write, namespace 1, LBA 800+8, 4 KiB", "Write, namespace 1, LBA 808+8, 4 KiB", "Write, namespace 1, LBA 2048+128, 64 KiB",
		"Read, namespace 1, LBA 2048+128, 64 KiB", "Flush, namespace 1", "Read, namespace 1, LBA 99999999+1, 512 B",
	}
	if !slices.Equal(got[len(got)-len(want):], want) {
		t.Errorf("got %q", got)
	}
	if len(findings) != 1 || findings[0].Severity != conn.Info || !strings.Contains(findings[0].Summary, "Internal Error, status 0x6006 (frames 199, 201)") {
		t.Errorf("findings %v", findings)
	}
}

func TestCaptureLossAndEarlyEndsBlameNothing(t *testing.T) {
	for n := uint64(1); n <= 226; n++ {
		lost, _ := decode(t, session, func(r *capfile.Record) bool { return r.Number != n })
		ended, _ := decode(t, session, func(r *capfile.Record) bool { return r.Number <= n })
		for _, s := range []*Summary{lost, ended} {
			if s != nil && (s.NeverCompleted > 0 || s.Commands != s.Completed+s.Outstanding+s.Unknown) {
				t.Errorf("frame %d: %+v %v", n, s.Counts, s.Unfinished)
			}
		}
	}
}

func TestHeadersOnlySaysSo(t *testing.T) {
	s, findings := decode(t, session, func(r *capfile.Record) bool {
		if p := new(roce.Packet); p.Parse(r.Data) && !p.IsCM() {
			r.Data = r.Data[:p.HeaderEnd()]
		}
		return true
	})
	if s == nil || len(findings) > 0 || s.Commands > 0 || len(s.Notes) != 1 || !strings.Contains(s.Notes[0], "without their payload") {
		t.Errorf("got %+v, findings %v", s, findings)
	}
}

func TestOtherCapturesHoldNoNVMe(t *testing.T) {
	for _, path := range testenv.SoftRoCE(t) {
		if s, _ := decode(t, path, all); (s != nil) != (filepath.Base(path) == filepath.Base(session)) {
			t.Errorf("%s: %+v", path, s)
		}
	}
}
