package monitor

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/host/counters"
)

func TestCountersOfTroubleAddUp(t *testing.T) {
	rise := func(name string, by uint64) counters.Move {
		return counters.Move{Name: name, After: capfile.Sample{Value: by}}
	}
	first := addRises(nil, []counters.Move{rise("rx_write_requests", 9), rise("symbol_error", 3)}, false)
	second := addRises(first, []counters.Move{rise("out_of_buffer", 4), rise("symbol_error", 2)}, true)
	third := addRises(second, nil, true)
	got := slices.Concat(first, second, third)
	want := []Counter{
		{"symbol_error", "link", 3, 3},
		{"out_of_buffer", Sniffer, 4, 4}, {"symbol_error", "link", 2, 5},
		{"out_of_buffer", Sniffer, 0, 4}, {"symbol_error", "link", 0, 5},
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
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
