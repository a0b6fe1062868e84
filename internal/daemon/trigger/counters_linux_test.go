package trigger

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/netlab"
	"github.com/rocecap/rocecap/internal/testenv"
	"github.com/rocecap/rocecap/rdma"
)

// port is a folder laid out as a port's in sysfs, with a clock.
type port struct {
	*Sampler
	t   testing.TB
	now time.Time
}

func newPort(t testing.TB, names ...string) *port {
	p := &port{NewSampler(rdma.Target{Port: rdma.Port{Device: "mlx5_0", Number: 1}}), t, time.Now().Add(time.Minute)}
	p.dir = t.TempDir()
	t.Cleanup(p.Close)
	if err := os.Mkdir(filepath.Join(p.dir, "hw_counters"), 0o700); err != nil {
		t.Fatal(err)
	}
	for _, name := range names {
		p.set(name, "0")
	}
	return p
}

func (p *port) set(name, value string) {
	if err := os.WriteFile(filepath.Join(p.dir, "hw_counters", name), []byte(value+"\n"), 0o600); err != nil {
		p.t.Fatal(err)
	}
}

func (p *port) watch(triggers ...config.Trigger) *Counters {
	c, err := NewCounters(triggers, p.Sampler, time.Minute)
	if err != nil {
		p.t.Fatal(err)
	}
	return c
}

func (p *port) poll(c *Counters, after time.Duration) (fired string) {
	p.now = p.now.Add(after)
	firings, err := c.Poll(p.now)
	if err != nil {
		p.t.Fatal(err)
	}
	for _, f := range firings {
		fired += fmt.Sprintf("%s %d-%d;", f.Name, *f.Before, *f.After)
	}
	return fired
}

func TestSelection(t *testing.T) {
	names := []string{"active_qps", "lifespan", "np_cnp_sent", "out_of_buffer", "packet_seq_err", "req_cqe_error", "res_mem_error"}
	for pattern, want := range map[string]string{
		"qp-errors": "res_mem_error", "loss": "packet_seq_err", "congestion": "np_cnp_sent", "active_qps": "active_qps",
		"*": "np_cnp_sent out_of_buffer packet_seq_err req_cqe_error res_mem_error",
	} {
		p := newPort(t, names...)
		c := p.watch(config.Trigger{Counter: pattern})
		for _, name := range names {
			p.set(name, "1")
		}
		if got := strings.TrimSpace(strings.ReplaceAll(p.poll(c, 0), " 0-1;", " ")); got != want {
			t.Errorf("%s fired for %s, want %s", pattern, got, want)
		}
	}
}

func TestWindowSlidesAndDecreaseIsABaseline(t *testing.T) {
	p := newPort(t, "c")
	c := p.watch(config.Trigger{Counter: "c", Increase: 100, Within: time.Second})
	for i, step := range []struct{ value, want string }{
		{"30", ""}, {"60", ""}, {"90", ""}, {"120", ""}, {"165", "c 60-165;"}, {"170", ""},
		{"4294965006", "c 165-4294965006;"}, {"5", ""}, {"104", ""}, {"105", "c 5-105;"},
	} {
		p.set("c", step.value)
		if got := p.poll(c, 400*time.Millisecond); got != step.want {
			t.Errorf("step %d fired %q, want %q", i, got, step.want)
		}
	}
}

func TestUnreadableCounters(t *testing.T) {
	p := newPort(t, "good_err", "bad_err")
	p.set("bad_err", "N/A (no PMA)")
	for pattern, want := range map[string]string{"good_er": "nearest name is good_err; mlx5_0:1 has bad_err, good_err", "bad_err": "no PMA", "loss": "good_err"} {
		if _, err := NewCounters([]config.Trigger{{Counter: pattern}}, p.Sampler, 0); !errors.Is(err, ErrNeverFires) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", pattern, err)
		}
	}
	c := p.watch(config.Trigger{Counter: "*_err"})
	p.set("good_err", "1")
	p.set("bad_err", "700") // its first reading is no rise
	if got := p.poll(c, 0); got != "good_err 0-1;" {
		t.Error(got)
	}
	p.set("good_err", "")
	p.set("bad_err", "")
	if _, err := c.Poll(p.now.Add(time.Second)); err == nil {
		t.Error("no error with nothing readable")
	}
}

func TestHistoryAndEvidence(t *testing.T) {
	p := newPort(t, "retry_exceeded_err", "retry_rnr_exceeded_err", "sent_pkts")
	c := p.watch(config.Trigger{Event: "qp-error"})
	p.poll(c, 0)
	from := p.now.Add(time.Millisecond)
	if c.FatalSince(time.Time{}) {
		t.Error("evidence before any rise")
	}
	for i := range 2 * maxSamples {
		p.set("retry_exceeded_err", fmt.Sprint(i+1))
		if got := p.poll(c, 100*time.Millisecond); got != "" {
			t.Fatalf("evidence alone fired %s", got)
		}
	}
	p.poll(c, time.Second)
	moved := c.History(from)
	if len(moved) != 1 || moved[0].Samples[0].Value != 0 || moved[0].Samples[len(moved[0].Samples)-1].Value != 2*maxSamples {
		t.Errorf("history %+v", moved)
	}
	if later := p.now.Add(time.Second); !c.FatalSince(p.now) || c.FatalSince(later) || c.History(later) != nil {
		t.Error("the rise is not dated at its poll")
	}
	if len(p.files) != 3 || p.files["sent_pkts"].file != nil {
		t.Error("a counter that nobody needs was opened")
	}
}

func TestPortRateIsTheBusierDirection(t *testing.T) {
	p := newPort(t, "port_rcv_data", "port_xmit_data")
	if _, known := p.BitsPerSecond(p.now); known {
		t.Error("a rate from one reading")
	}
	p.set("port_rcv_data", "1000")
	p.set("port_xmit_data", "10")
	if bits, known := p.BitsPerSecond(p.now.Add(2 * time.Second)); bits != 16000 || !known {
		t.Errorf("%v bits a second", bits)
	}
	p.set("port_rcv_data", "0")
	if _, known := p.BitsPerSecond(p.now.Add(3 * time.Second)); known {
		t.Error("a rate from a reset")
	}
}

func TestNetdevInItsOwnNamespace(t *testing.T) {
	testenv.Root(t)
	lab, err := netlab.New(netlab.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = lab.Close() }()
	sender, err := lab.Sender(netlab.Far)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = sender.Close() }()
	err = lab.Do(func() error {
		s := NewSampler(rdma.Target{Netdev: netlab.Near})
		defer s.Close()
		c, err := NewCounters([]config.Trigger{{Counter: "peer_if*"}}, s, 0)
		if err != nil {
			return err
		}
		info, err := net.InterfaceByName(netlab.Far)
		if err != nil {
			return err
		}
		if got := c.watched[0].value; got != uint64(info.Index) {
			t.Errorf("peer_ifindex reads %d, want %d", got, info.Index)
		}
		now := time.Now()
		s.BitsPerSecond(now)
		if err := sender.Send(make([]byte, 1000), make([]byte, 1000)); err != nil {
			return err
		}
		if bits, _ := s.BitsPerSecond(now.Add(time.Second)); bits != 16000 {
			t.Errorf("%v bits a second", bits)
		}
		_, err = c.Poll(now.Add(2 * time.Second))
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}

func BenchmarkIdlePoll(b *testing.B) {
	p := newPort(b, classes[fatalClass][:6]...)
	c := p.watch(config.Trigger{Counter: fatalClass})
	b.ReportAllocs()
	for b.Loop() {
		p.poll(c, 100*time.Millisecond)
	}
}
