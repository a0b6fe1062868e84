package counters

import (
	"fmt"
	"math"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/host/netlab"
	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/rdma"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newPort returns a sampler on a folder laid out as a port's in sysfs, and a function that sets a counter there.
func newPort(t *testing.T) (*Sampler, func(name string, value uint64)) {
	s := NewSamplerIn(t.TempDir(), rdma.Target{Port: rdma.Port{Device: "mlx5_0", Number: 1}})
	t.Cleanup(s.Close)
	dir := s.target.Port.CounterDirs(s.root)[1]
	must(t, os.MkdirAll(dir, 0o700))
	return s, func(name string, value uint64) {
		must(t, os.WriteFile(filepath.Join(dir, name), fmt.Appendln(nil, value), 0o600))
	}
}

func TestADecreaseIsANewBaseline(t *testing.T) {
	s, set := newPort(t)
	now := time.Now()
	if _, readable := s.Rises(now); readable {
		t.Error("a port without counters is readable")
	}
	var got []string
	for _, value := range []uint64{100, 103, 103, 0, 2} {
		set("symbol_error", value)
		now = now.Add(time.Second)
		rises, _ := s.Rises(now)
		for _, m := range rises {
			got = append(got, fmt.Sprint(m.Port, " ", m.Name, " +", m.Rise(), " in ", time.Duration(m.After.Time-m.Before.Time)))
		}
	}
	if want := []string{"mlx5_0:1 symbol_error +3 in 1s", "mlx5_0:1 symbol_error +2 in 1s"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestPortRateIsTheBusierDirection(t *testing.T) {
	s, set := newPort(t)
	now := time.Now()
	for _, step := range []struct {
		name           string
		received, sent uint64
		bits           float64
		known          bool
	}{
		{"the first reading", 0, 0, 0, false},
		{"receiving", 1000, 10, 16000, true},
		{"sending", 1010, 510, 8000, true},
		{"a reset", 0, 600, 0, false},
		{"a counter that has stopped at 32 bits", math.MaxUint32, 700, 0, false},
	} {
		set("port_rcv_data", step.received)
		set("port_xmit_data", step.sent)
		now = now.Add(2 * time.Second)
		if bits, known := s.BitsPerSecond(now); bits != step.bits || known != step.known {
			t.Errorf("%s: %v bits a second, known %v", step.name, bits, known)
		}
	}
}

func TestNetdevInItsOwnNamespace(t *testing.T) {
	testenv.Root(t)
	lab, err := netlab.New(netlab.Options{})
	must(t, err)
	defer lab.Close()
	sender, err := lab.Sender(netlab.Far)
	must(t, err)
	defer sender.Close()
	must(t, lab.Do(func() error {
		s := NewSampler(rdma.Target{Netdev: netlab.Near})
		defer s.Close()
		peer, err := net.InterfaceByName(netlab.Far)
		if err != nil {
			return err
		}
		now := time.Now()
		var index uint64
		for _, c := range s.EthtoolCounters(now) {
			if c.Name == "peer_ifindex" {
				index, err = c.Read(now)
			}
		}
		if err != nil || index != uint64(peer.Index) {
			t.Errorf("peer_ifindex reads %d (%v), want %d", index, err, peer.Index)
		}
		s.BitsPerSecond(now)
		if err := sender.Send(make([]byte, 1000), make([]byte, 1000)); err != nil {
			return err
		}
		if bits, _ := s.BitsPerSecond(now.Add(time.Second)); bits != 16000 {
			t.Errorf("%v bits a second", bits)
		}
		return nil
	}))
}

func TestRisesHaveEachFailureOnceAndAtOnce(t *testing.T) {
	for _, prefix := range []string{"", "vport_"} {
		s, set := newPort(t)
		now := time.Now()
		for _, step := range []struct {
			all, flushed, access uint64
			want                 []string
		}{
			{481, 80, 0, nil},
			{981, 580, 0, nil},
			{1000, 598, 0, []string{"req_cqe_error_other +1"}},
			{1010, 607, 1, []string{prefix + "req_remote_access_errors +1"}},
			{0, 0, 0, nil},
			{2, 0, 0, []string{"req_cqe_error_other +2"}},
		} {
			set(prefix+"req_cqe_error", step.all)
			set(prefix+"req_cqe_flush_error", step.flushed)
			set(prefix+"req_remote_access_errors", step.access)
			now = now.Add(time.Second)
			rises, _ := s.Rises(now)
			var got []string
			for _, m := range rises {
				if ClassOf(m.Name) == Fatal {
					got = append(got, fmt.Sprint(m.Name, " +", m.Rise()))
				}
			}
			if !slices.Equal(got, step.want) {
				t.Errorf("%+v: got %q", step, got)
			}
		}
	}
}
