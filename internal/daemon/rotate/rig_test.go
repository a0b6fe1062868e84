package rotate

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"net/netip"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/daemon/store"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

var (
	client = roce.GIDFrom(netip.MustParseAddr("192.0.2.1"))
	server = roce.GIDFrom(netip.MustParseAddr("192.0.2.2"))
	header = capfile.Header{Interfaces: []packet.Interface{{Name: "eth2", Source: "tc", Link: packet.LinkEthernet}}}
	table  = []packet.QP{{Device: "mlx5_0", Port: 1, LQPN: 10, Type: "RC", State: "RTS"}}
)

func cmFrames(filters uint32) []packet.Frame {
	req, rep := roce.Builder{Src: client, Dst: server}, roce.Builder{Src: server, Dst: client}
	req.SetCM(roce.CM{Kind: roce.CMReq, LocalID: 1, QPN: 10})
	rep.SetCM(roce.CM{Kind: roce.CMRep, LocalID: 2, RemoteID: 1, QPN: 20})
	return []packet.Frame{{Data: req.Append(nil), Filters: filters}, {Data: rep.Append(nil), Filters: filters}}
}

// rig numbers its matched frames by their times, a microsecond apart.
type rig struct {
	*Recording
	t           *testing.T
	directory   string
	log         bytes.Buffer
	first, sent int64
	data        []byte
}

func newRig(t *testing.T, directory string, budget int64, o Options) *rig {
	t.Helper()
	s, err := store.Open(store.Options{Directory: directory, Budget: budget, Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	if err := s.Configure(budget, config.Free{}, map[string]time.Duration{"p": 0}); err != nil {
		t.Fatal(err)
	}
	b := roce.Builder{Src: client, Dst: server, Opcode: roce.OpSendOnly, QPN: 20}
	r := &rig{t: t, directory: directory, first: time.Now().UnixNano(), data: append(b.Append(nil), make([]byte, 1000)...)}
	o.Policy, o.Store, o.Log = "p", s, slog.New(slog.NewTextHandler(&r.log, nil))
	o.KnowsMissed = func(time.Time) bool { return true }
	if o.QPs == nil {
		o.QPs = func() []packet.QP { return nil }
	}
	r.Recording = Start(o)
	t.Cleanup(func() {
		_ = r.Close()
		s.Close()
	})
	return r
}

func (r *rig) add(f packet.Frame) {
	f.Time, f.Length = r.first+r.sent*1000, uint32(len(f.Data))
	r.sent += int64(f.Filters)
	r.Add(&f)
}

func (r *rig) send(n int) {
	for range n {
		r.add(packet.Frame{Data: r.data, Filters: 1})
	}
	r.EndBatch()
}

// until also checks the accounts at every look.
func (r *rig) until(what string, done func(Stats) bool) {
	r.t.Helper()
	for start := time.Now(); ; time.Sleep(2 * time.Millisecond) {
		s := r.Stats()
		if s.Written+s.Dropped+s.Queued != uint64(r.sent) || s.Queued > uint64(r.sent) || time.Since(start) > 20*time.Second {
			r.t.Fatalf("waiting for %s: %+v after %d frames", what, s, r.sent)
		}
		if done(s) {
			return
		}
	}
}

func (r *rig) drain() { r.until("an empty queue", func(s Stats) bool { return s.Queued == 0 }) }

type contents struct {
	capfile.Info
	path                    string
	frames, context, placed uint64
}

// read checks that, within a file, each frame's drop count is the hole before it.
func (r *rig) read() (files []contents) {
	r.t.Helper()
	err := filepath.WalkDir(r.directory, func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.Contains(path, ".pcapng") {
			return err
		}
		in, err := capfile.Open([]string{path})
		if err != nil {
			return err
		}
		c := contents{path: path}
		for last := int64(0); ; {
			record, err := in.Next()
			switch {
			case errors.Is(err, io.EOF):
				c.Info = *in.Info()
				files = append(files, c)
				return in.Close()
			case err != nil:
				return err
			case record.Context:
				c.context++
				continue
			case last != 0 && record.Time-last != 1000*int64(1+record.Dropped):
				r.t.Errorf("%s: a step of %d ns has a drop count of %d", path, record.Time-last, record.Dropped)
			}
			last, c.frames, c.placed = record.Time, c.frames+1, c.placed+uint64(record.Dropped)
		}
	})
	if err != nil {
		r.t.Fatal(err)
	}
	return files
}

// audit closes the recording, and holds its accounts against the files'.
func (r *rig) audit() []contents {
	r.t.Helper()
	if err := r.Close(); err != nil {
		r.t.Fatal(err)
	}
	files, got := r.read(), Stats{}
	for _, c := range files {
		if c.frames+c.Dropped.N == 0 || len(c.Warnings) > 0 {
			r.t.Errorf("%s: %d frames, %q", c.path, c.frames, c.Warnings)
		}
		got.Files, got.Written, got.Dropped = got.Files+1, got.Written+c.frames, got.Dropped+c.Dropped.N
	}
	if got != r.Stats() || got.Written+got.Dropped != uint64(r.sent) || allQueues.Load() != 0 {
		r.t.Errorf("sent %d; the files have %+v, the accounts %+v; %d bytes are still queued", r.sent, got, r.Stats(), allQueues.Load())
	}
	return files
}
