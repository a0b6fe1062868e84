package monitor

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/host/counters"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/rdma"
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

func TestOnlyTheLastSampleCutsARestShort(t *testing.T) {
	m := &Monitor{options: Options{Notify: func(string) {}}}
	m.options.Filter = &filter.Filter{}
	p := newPort(rdma.Target{Device: &rdma.Device{Name: "unplugged"}}, &m.options)
	m.ports = []*port{p}
	m.qps = newWatcher(m.ports)
	m.qps.RestFactor, m.qps.MaxRest = 1e6, time.Hour
	m.qps.List = func(string) ([]packet.QP, error) {
		time.Sleep(time.Millisecond)
		return []packet.QP{{LQPN: 0x11}}, nil
	}
	m.refreshQPs(time.Hour)
	m.qps.List = rdma.QPs
	if got := m.sample(t.Context(), false).Connections; len(got) != 1 {
		t.Errorf("during a rest there are %+v, want the QP of the listing before", got)
	}
	if got := m.sample(t.Context(), true).Connections; len(got) != 0 {
		t.Errorf("the last sample has %+v, of a device that is gone", got)
	}
}

func TestASlowListingHoldsNoSampleUp(t *testing.T) {
	m := &Monitor{options: Options{Notify: func(string) {}, Filter: &filter.Filter{}, Interval: time.Millisecond}}
	m.ports = []*port{newPort(rdma.Target{Device: &rdma.Device{Name: "crowded"}}, &m.options)}
	m.options.NoCapture, m.qps = true, newWatcher(m.ports)
	finish := make(chan struct{})
	m.qps.List = func(string) ([]packet.QP, error) {
		<-finish
		return []packet.QP{{LQPN: 0x11}}, nil
	}
	m.Open()
	samples, listed := 0, errors.New("the QP is listed")
	err := m.Run(t.Context(), func(s *Sample) error {
		if samples++; samples == 3 {
			close(finish)
		}
		if known := s.Ports[0].QPs != nil; known && samples > 3 && len(s.Connections) == 1 {
			return listed
		} else if known {
			return fmt.Errorf("sample %d claims to know the QPs: %+v", samples, s)
		}
		return nil
	})
	if !errors.Is(err, listed) {
		t.Error(err)
	}
}
