package top

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/standin"
	"github.com/rocecap/rocecap/internal/testing/testenv"
)

// sniffable is a ConnectX whose feed is a recording with three sequence NAKs.
func sniffable(t *testing.T) standin.Device {
	t.Helper()
	device := standin.ConnectX5(0)
	device.Ports[0].Feed = standin.Feed{Lossless: true,
		Frames: testenv.Frames(t, filepath.Join(testenv.RepoDir(t), "testdata/softroce/06a-loss-seqnak.pcap"))}
	return device
}

func TestEveryPortIsShownThoughOneCannotCapture(t *testing.T) {
	t.Parallel()
	// An mlx5 port on InfiniBand takes no sniffer flow.
	blind := standin.ConnectX5(1)
	blind.Ports[0] = standin.Port{InfiniBand: true, LID: 2}
	m := standin.ForTest(t, standin.Host{Devices: []standin.Device{sniffable(t), blind}})
	r := top(t, m.Start, untilInterrupted("--json")...).ready()
	for name, value := range map[string]uint64{"counters/port_rcv_data": 1e6, "counters/port_xmit_data": 3e6,
		"hw_counters/packet_seq_err": 7, "hw_counters/out_of_buffer": 2, "hw_counters/rx_write_requests": 9} {
		must(t, m.SetCounter("mlx5_0", 1, name, value))
		must(t, m.SetCounter("mlx5_1", 1, name, value))
	}
	awaitMatch(t, func() string {
		if progress, err := m.Progress("mlx5_0", 1); err != nil || !progress.Finished {
			return ""
		}
		return "fed"
	}, "fed")
	longEnough()

	s := r.interrupt().onlySample()
	if len(s.Ports) != 2 || len(s.Connections) != 1 {
		t.Fatalf("want two ports and a connection: %s", r.Stdout())
	}
	// The sniffer's own drops move out_of_buffer.
	for i, class := range []string{"sniffer", "rnr"} {
		r.wantPortRates(i, 4e6, 12e6)
		if p, want := s.Ports[i], []counter{{"out_of_buffer", class, 2, 2}, {"packet_seq_err", "loss", 7, 7}}; !slices.Equal(p.Counters, want) || p.State != "ACTIVE" || p.RatesFrom != "port" {
			t.Errorf("got %+v, want the counters %v", p, want)
		}
	}
	if c := s.Ports[0].Capture; c.Source != "verbs" || !c.Sniffer || c.Missed != nil || c.Total.NAKs != 3 || s.Ports[1].Capture != nil {
		t.Errorf("the captures are wrong in %s", r.Stdout())
	}
	if strings.Contains(r.Stdout(), "timestamps") || strings.Contains(r.Stdout(), "chose source") {
		t.Errorf("what is no warning is among the notes of %s", r.Stdout())
	}
	wantMatch(t, s.Ports[1].NoCapture, "InfiniBand")
	wantMatch(t, r.Stderr(), `mlx5_0:1: a sniffer is open.*--no-capture`, `mlx5_1:1: counters only`)
}

func TestCountersOnly(t *testing.T) {
	t.Parallel()
	m := standin.ForTest(t, standin.Host{Devices: []standin.Device{sniffable(t)}})
	once := []string{testenv.Binary(t), "top", "--once", "--interval", "100ms"}
	for reason, command := range map[string][]string{
		"--no-capture was given": slices.Concat(once, []string{"--no-capture"}),
		".*CAP_NET_RAW":          slices.Concat([]string{testenv.Program(t, "setpriv"), "--bounding-set=-net_raw", "--inh-caps=-net_raw"}, once),
	} {
		wantMatch(t, launch(t, m.Start, command...).exits(0).Stdout(), `^mlx5_0:1 ACTIVE +0 +0 +0 +\S+ none +eth0$`, `^mlx5_0:1: counters only: `+reason)
	}
	if progress, err := m.Progress("mlx5_0", 1); err != nil || progress.Flows != 0 {
		t.Errorf("%d sniffer flows were made (%v)", progress.Flows, err)
	}
}

func TestAHostWithoutRDMA(t *testing.T) {
	t.Parallel()
	wantMatch(t, top(t, standin.ForTest(t, standin.Host{}).Start).exits(1).Stderr(), `no RDMA devices.*-i`)
}
