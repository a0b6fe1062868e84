package monitor

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/rdma"
)

func TestAResetCounterIsNoRise(t *testing.T) {
	var counters troubleCounters
	var got []Counter
	for _, value := range []uint64{100, 103, 0, 2} {
		got = counters.update(map[string]uint64{"symbol_error": value, "rx_write_requests": value}, false)
	}
	if want := []Counter{{"symbol_error", "link", 2, 5}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	now := time.Now()
	if in, out := (byteReading{[2]uint64{5, 900}, "port", now}).ratesSince(byteReading{[2]uint64{800, 800}, "port", now.Add(-time.Second)}); in != nil || out != nil {
		t.Error("there are rates across a reset")
	}
}

func TestASnapshotReplacesNothing(t *testing.T) {
	dir := t.TempDir()
	taken, target := filepath.Join(dir, "x.pcapng"), filepath.Join(dir, "target")
	if err := os.WriteFile(taken, []byte("kept"), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := os.Symlink(target, filepath.Join(dir, "x-2.pcapng")); err != nil {
		t.Fatal(err)
	}
	file, err := createNew(dir, "x")
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	kept, _ := os.ReadFile(taken)
	if _, err := os.Stat(target); err == nil || string(kept) != "kept" || filepath.Base(file.Name()) != "x-3.pcapng" {
		t.Errorf("made %s, left %q, and the link's target gives %v", file.Name(), kept, err)
	}
}

func TestTheLastNoteIsTheLastEvent(t *testing.T) {
	var told []string
	n := notes{notify: func(line string) { told = append(told, line) }}
	for _, line := range []string{"down", "down", "up", "down"} {
		n.add(line)
	}
	if !slices.Equal(told, []string{"down", "up", "down"}) || !slices.Equal(n.list(), []string{"up", "down"}) {
		t.Errorf("told %q, and kept %q", told, n.list())
	}
}

func TestOnlyTheLastSampleCutsARestShort(t *testing.T) {
	m := &Monitor{options: Options{Notify: func(string) {}}}
	m.options.Filter = &filter.Filter{}
	p := newPort(rdma.Target{Device: &rdma.Device{Name: "unplugged"}}, &m.options)
	m.ports = []*port{p}
	m.qps = newQPLister(m.ports)
	p.qps, p.qpsKnown, m.qps.restUntil = []packet.QP{{LQPN: 0x11}}, true, time.Now().Add(time.Hour)
	if got := m.sample(false).Connections; len(got) != 1 {
		t.Errorf("during a rest there are %+v, want the QP of the listing before", got)
	}
	if got := m.sample(true).Connections; len(got) != 0 {
		t.Errorf("the last sample has %+v, of a device that is gone", got)
	}
}
