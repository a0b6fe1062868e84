package trigger

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/host/counters"
	"github.com/rocecap/rocecap/rdma"
)

// port is a folder laid out as a port's in sysfs, with a clock.
type port struct {
	*counters.Sampler
	dir string
	t   testing.TB
	now time.Time
}

func newPort(t testing.TB, names ...string) *port {
	root := t.TempDir()
	sampler := counters.NewSamplerIn(root, rdma.Target{Port: rdma.Port{Device: "mlx5_0", Number: 1}})
	p := &port{sampler, filepath.Join(root, "mlx5_0/ports/1"), t, time.Now().Add(time.Minute)}
	t.Cleanup(p.Close)
	if err := os.MkdirAll(filepath.Join(p.dir, "hw_counters"), 0o700); err != nil {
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
	const rises = 1024 // more than a history holds
	for i := range rises {
		p.set("retry_exceeded_err", fmt.Sprint(i+1))
		if got := p.poll(c, 100*time.Millisecond); got != "" {
			t.Fatalf("evidence alone fired %s", got)
		}
	}
	p.poll(c, time.Second)
	moved := c.History(from)
	if len(moved) != 1 || moved[0].Samples[0].Value != 0 || moved[0].Samples[len(moved[0].Samples)-1].Value != rises {
		t.Errorf("history %+v", moved)
	}
	if later := p.now.Add(time.Second); !c.FatalSince(p.now) || c.FatalSince(later) || c.History(later) != nil {
		t.Error("the rise is not dated at its poll")
	}
	if len(c.watched) != 2 {
		t.Errorf("%d counters are read, want the 2 of the class", len(c.watched))
	}
}

func TestErrorCompletionsThatAreNoFlush(t *testing.T) {
	p := newPort(t, "req_cqe_error", "req_cqe_flush_error", "req_remote_access_errors")
	c, evidence := p.watch(config.Trigger{Counter: counters.Fatal}), p.watch(config.Trigger{Event: config.EventQPError})
	for i, step := range []struct{ all, flushed string }{
		{"0", "0"}, {"100", "0"}, {"100", "100"}, // A teardown is seen in one file first,
		{"100", "300"}, {"300", "300"}, {"300", "300"}, // and then in the other.
		{"364", "363"},
	} {
		p.set("req_cqe_error", step.all)
		p.set("req_cqe_flush_error", step.flushed)
		if got := p.poll(c, time.Second) + p.poll(evidence, 0); got != "" || evidence.FatalSince(time.Time{}) {
			t.Fatalf("step %d fired %q, or gave evidence", i, got)
		}
	}
	firings, err := c.Poll(p.now.Add(time.Second))
	if err != nil || len(firings) != 1 {
		t.Fatal(firings, err)
	}
	const want = "counter req_cqe_error_other of mlx5_0:1 rose from 0 to 1: a request failed with one of: retry exceeded, RNR"
	if f := firings[0]; !f.failure || !f.anonymous || !strings.HasPrefix(f.String(), want) || strings.Contains(f.Detail, "access") {
		t.Errorf("%s: %#v", f, f)
	}
	if p.poll(evidence, time.Second); !evidence.FatalSince(p.now) {
		t.Error("qp-error has no evidence")
	}
}

func BenchmarkIdlePoll(b *testing.B) {
	p := newPort(b, "req_transport_retries_exceeded", "req_rnr_retries_exceeded", "req_remote_access_errors",
		"resp_remote_access_errors", "req_remote_invalid_request", "resp_local_length_error")
	c := p.watch(config.Trigger{Counter: counters.Fatal})
	b.ReportAllocs()
	for b.Loop() {
		p.poll(c, 100*time.Millisecond)
	}
}
