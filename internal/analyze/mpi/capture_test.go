package mpi

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/roce"
)

const job = "../../../testdata/softroce/13-mpi-ucx.pcap"

// decode reads a file from a frame on, with each frame cut to snap bytes.
func decode(t *testing.T, path string, from uint64, snap int) *Summary {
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
	for {
		r, err := reader.Next()
		if errors.Is(err, io.EOF) {
			a.Finish(reader.Info())
			return d.Finish(nil)
		} else if err != nil {
			t.Fatal(err)
		}
		r.Data = r.Data[:min(len(r.Data), snap)]
		if p := new(roce.Packet); r.Number >= from && p.ParseLink(r.Link, r.Data) {
			a.Add(r, p)
		}
	}
}

func TestMessagesAreThoseThatTheJobSent(t *testing.T) {
	var want []string
	for range 2 {
		for i, size := range []int{8, 64, 1024, 16384, 131072} {
			protocol := eager
			if size > 1024 {
				protocol = fragmented
			}
			want = append(want, fmt.Sprintf("comm 0 0->1 tag %d %d %s false", 101*(i+1), size, protocol),
				fmt.Sprintf("comm 0 1->0 tag %d 8 eager false", 1000+101*(i+1)))
		}
	}
	for _, snap := range []int{9000, 128} {
		s := decode(t, job, 0, snap)
		if got := applicationMessages(s); !slices.Equal(got, want) {
			t.Fatalf("snap %d: got %q", snap, got)
		}
		// Each rank also sends one empty message, for a barrier.
		if p := s.Pairs; len(p) != 2 || p[0].Messages != 11 || p[0].Bytes != 297104 || p[1].Messages != 11 || p[1].Bytes != 80 {
			t.Errorf("snap %d: pairs %+v", snap, p)
		}
	}
	if got := applicationMessages(decode(t, job, 99, 9000)); !slices.Equal(got, want[10:]) {
		t.Errorf("after a late start: got %q", got)
	}
}

func TestHeadersOnlySaysSo(t *testing.T) {
	var text strings.Builder
	s := decode(t, job, 0, 54)
	if err := s.WriteText(&text); err != nil || s.Messages != 0 || !strings.Contains(text.String(), "Capture whole frames") {
		t.Errorf("%v\n%s", err, &text)
	}
}

func TestOtherCapturesHoldNoMPI(t *testing.T) {
	for _, path := range testenv.SoftRoCE(t) {
		if filepath.Base(path) == filepath.Base(job) {
			continue
		}
		if s := decode(t, path, 0, 9000); s.Messages+s.Control > 0 {
			t.Errorf("%s: %+v", path, s)
		}
	}
}

func TestOtherApplicationsAreNotMPI(t *testing.T) {
	for _, name := range []string{"nccl-ring-node0", "send-bw", "rc-pingpong", "rping-cm"} {
		if s := decode(t, testenv.Public(t, "rxe-"+name+".pcap"), 0, 9000); s.Messages > 0 || len(s.Undecoded) == 0 {
			t.Errorf("%s: %+v", name, s)
		}
	}
}
