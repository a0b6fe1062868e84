package incident

import (
	"encoding/json"
	"errors"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/analyze"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/daemon/store"
	"github.com/rocecap/rocecap/internal/daemon/trigger"
	"github.com/rocecap/rocecap/internal/recorder"
	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// load returns a capture's RoCE frames, and its CM messages apart.
func load(t *testing.T, name string) (frames, cm []packet.Frame) {
	reader := must(capfile.Open([]string{filepath.Join(testenv.RepoDir(t), "testdata/softroce", name)}))
	defer func() { _ = reader.Close() }()
	for record, err := reader.Next(); err == nil; record, err = reader.Next() {
		f := record.Frame
		f.Data, f.Filters = slices.Clone(f.Data), 1
		if p := new(roce.Packet); p.Parse(f.Data) {
			if frames = append(frames, f); p.IsCM() {
				f.Filters = 0
				cm = append(cm, f)
			}
		}
	}
	return frames, cm
}

func job(t *testing.T, budget int64, frames []packet.Frame, ending Ending) Job {
	log := slog.New(slog.DiscardHandler)
	s := must(store.Open(store.Options{Directory: t.TempDir(), Budget: budget, Log: log}))
	t.Cleanup(s.Close)
	r := must(recorder.New(64<<20, 1))
	t.Cleanup(func() { r.Close() })
	var p roce.Packet
	for i := range frames {
		p.Parse(frames[i].Data)
		r.Add(&frames[i], packet.LinkEthernet, &p)
	}
	r.EndBatch()
	snapshot := r.Snapshot(1)
	snapshot.End()
	ended, fired := 0, time.Now()
	if len(frames) > 0 {
		fired = time.Unix(0, frames[len(frames)-1].Time).Add(time.Second)
	}
	t.Cleanup(func() {
		if ended != 1 {
			t.Errorf("End was called %d times", ended)
		}
	})
	return Job{
		Policy: "p", Store: s, Snapshot: snapshot, Log: log,
		Header: capfile.Header{Interfaces: []packet.Interface{{Name: "eth0", Source: "tc", Link: packet.LinkEthernet}}},
		First:  trigger.Firing{Kind: "counter", Name: "retry_exceeded_err", Time: fired, Before: new(uint64(0)), After: new(uint64(1))},
		End:    func() Ending { ended++; return ending },
	}
}

func publish(j Job) (*Incident, error) {
	c, err := Write(j)
	if err != nil {
		return nil, err
	}
	return c.publish()
}

// stored is the JSON file as a script sees it.
type stored struct {
	Verdict, Cause  string
	Frames, Dropped int
	Warnings        []string
	Trigger         struct{ Before, After *int }
	Counters        []counter
	Analysis        struct {
		Findings []struct{ Kind string }
	}
}

func read(t *testing.T, in *Incident) (doc stored) {
	if err := json.Unmarshal(must(os.ReadFile(in.JSONPath)), &doc); err != nil {
		t.Fatal(err)
	}
	return doc
}

func TestTheCauseIsTheSameWhereverTheVerdictIs(t *testing.T) {
	frames, _ := load(t, "08-blackhole.pcap")
	down := capfile.LinkDown{Port: "eth0", From: time.Unix(0, frames[0].Time).UTC(), InUse: true}
	in := must(publish(job(t, 0, frames, Ending{LinksDown: []capfile.LinkDown{down}})))
	listed, again := must(store.Incidents(filepath.Join(in.Path, "../../.."))), must(analyze.Run(analyze.Options{Paths: []string{in.Path}}))
	if doc := read(t, in); in.Cause != "link-down" || doc.Cause != in.Cause || listed[0].Cause != in.Cause ||
		again.Verdict != doc.Verdict || again.Lead().Kind != "stall" {
		t.Errorf("the incident has %+v, its listing %+v, and its file %s", doc, listed, again.Verdict)
	}
}

func TestBlackHoleNamesTheProcess(t *testing.T) {
	frames, _ := load(t, "08-blackhole.pcap")
	var p roce.Packet
	p.Parse(frames[len(frames)-1].Data)
	frames[0].Interface = 3
	in := must(publish(job(t, 0, frames, Ending{
		QPs:      []packet.QP{{Device: "rxe0", Port: 1, LQPN: 0x14, RQPN: p.QPN, Type: "RC", PortGIDs: []netip.Addr{p.Src.Addr()}, Owner: packet.Owner{PID: 42, Command: "fio"}}},
		Counters: []capfile.Counter{{Port: "rxe0:1", Name: "c", Samples: []capfile.Sample{{Time: 1, Value: 4}, {Time: 2, Value: 9}}}},
	})))
	doc := read(t, in)
	if in.Severity != "error" || !strings.Contains(doc.Verdict, "fio, pid 42") || doc.Frames != len(frames) ||
		doc.Trigger.Before == nil || !slices.Equal(doc.Counters, []counter{{"rxe0:1", "c", 4, 9}}) {
		t.Errorf("got %+v", doc)
	}
	listed := must(store.Incidents(filepath.Join(in.Path, "../../..")))
	if len(listed) != 1 || listed[0].Verdict != in.Verdict || listed[0].Severity != "error" {
		t.Errorf("listed as %+v", listed)
	}
}

func TestLateIncidentDecodesAsNVMe(t *testing.T) {
	frames, cm := load(t, "12-nvmeof.pcap")
	j := job(t, 0, frames[len(frames)/2:], Ending{})
	j.Context = cm
	in := must(publish(j))
	if testenv.Tshark(t, "-r", in.Path, "-Y", "nvme") == "" {
		t.Error("tshark sees no NVMe")
	}
	if want := "warning: counter retry_exceeded_err rose from 0 to 1. The capture shows no sign"; !strings.HasPrefix(in.Verdict, want) {
		t.Error(in.Verdict)
	}
}

func TestHandshakeInBothHistoryAndContextIsWrittenOnce(t *testing.T) {
	frames, cm := load(t, "14-rping-cm.pcap")
	j := job(t, 0, frames, Ending{})
	j.Context = cm
	if got := len(testenv.Frames(t, must(publish(j)).Path)); got != len(frames) {
		t.Errorf("%d frames, want %d", got, len(frames))
	}
}

func TestShortOfRoomKeepsWhatFits(t *testing.T) {
	const budget = 120 << 10
	frames, _ := load(t, "12-nvmeof.pcap")
	in := must(publish(job(t, budget, frames, Ending{})))
	doc := read(t, in)
	if got := strings.Count(testenv.Tshark(t, "-r", in.Path), "\n"); got != doc.Frames || got == 0 || doc.Dropped == 0 ||
		got+doc.Dropped != len(frames) || len(doc.Analysis.Findings) != 1 || doc.Analysis.Findings[0].Kind != "capture-gap" || len(doc.Warnings) == 0 {
		t.Errorf("%d of %d frames, and %+v", got, len(frames), doc)
	}
	if size := must(os.Stat(in.Path)).Size() + must(os.Stat(in.JSONPath)).Size(); size > budget {
		t.Errorf("%d bytes", size)
	}
	if _, err := publish(job(t, 8<<10, frames, Ending{})); !errors.Is(err, store.ErrNoRoom) {
		t.Errorf("with no room at all: %v", err)
	}
}

func TestSnapshotOfNothing(t *testing.T) {
	j := job(t, 0, nil, Ending{})
	j.Header, j.First = capfile.Header{}, trigger.Snapshot(time.Now())
	if got := must(publish(j)).Verdict; got != "info: a snapshot was asked for. The capture holds no RoCE frames." {
		t.Error(got)
	}
}

func TestAnIncidentThatACrashLeftIsAnalyzed(t *testing.T) {
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS("../store/testdata/v1")); err != nil {
		t.Fatal(err)
	}
	must(store.Open(store.Options{Directory: dir, Analyze: AnalyzeUnfinished})).Close()
	last := must(store.Incidents(dir))[1]
	if doc := read(t, &Incident{JSONPath: last.JSONPath}); !last.Unfinished || last.Severity != "error" || len(doc.Analysis.Findings) == 0 {
		t.Errorf("listed as %+v, with %+v", last, doc)
	}
}

func TestForgottenQPsAreWarnedOf(t *testing.T) {
	doc := read(t, must(publish(job(t, 0, nil, Ending{QPsForgotten: true}))))
	if len(doc.Warnings) != 1 || !strings.Contains(doc.Warnings[0], "owners may be missing") {
		t.Errorf("warnings: %q", doc.Warnings)
	}
}
