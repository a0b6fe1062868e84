package fleet

import (
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/daemon/control"
	"github.com/rocecap/rocecap/internal/daemon/incident"
	"github.com/rocecap/rocecap/internal/daemon/store"
	"github.com/rocecap/rocecap/internal/testing/natslab"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(3 * time.Minute); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain for %s", what)
		}
	}
}

// simulated is a host with a real member and a real directory, but with one made-up frame for a recorder.
type simulated struct {
	*Member
	gid   netip.Addr
	store *store.Store
	after time.Duration
	// frames replace the made-up one.
	frames []packet.Frame

	mu   sync.Mutex
	asks []Ask
}

func address(n int) netip.Addr { return netip.AddrFrom4([4]byte{198, 18, byte(n >> 8), byte(n)}) }

func settings(server *natslab.Server, changes ...func(*config.Fleet)) *config.Fleet {
	c := must(config.NewFleet("", server.URL()))
	for _, change := range changes {
		change(c)
	}
	return c
}

func newHost(t *testing.T, n int, directory string) *simulated {
	h := &simulated{gid: address(n), store: must(store.Open(store.Options{Directory: directory}))}
	h.Member = NewMember(h, h.store, slog.New(slog.DiscardHandler))
	t.Cleanup(h.stop)
	return h
}

func (h *simulated) stop() {
	h.Close()
	h.store.Close()
}

func (h *simulated) join(c *config.Fleet) *simulated {
	own := *c
	own.Host = "host-" + h.gid.String()
	h.Configure(&own)
	return h
}

func joined(t *testing.T, n int, c *config.Fleet) *simulated {
	t.Helper()
	h := newHost(t, n, t.TempDir()).join(c)
	h.until(t, "a connection", func(s *control.FleetStatus) bool { return s.Connected })
	return h
}

func (h *simulated) until(t *testing.T, what string, condition func(*control.FleetStatus) bool) {
	t.Helper()
	eventually(t, what, func() bool { return condition(h.Status()) })
}

func (h *simulated) settle(t *testing.T) {
	t.Helper()
	h.until(t, "the uploads", func(s *control.FleetStatus) bool { return s.Connected && s.Pending == 0 })
}

func (h *simulated) Policies() []Policy {
	return []Policy{{Name: "main", State: control.Capturing, GIDs: []netip.Addr{h.gid}, Before: time.Minute}}
}

func (h *simulated) Snapshot(_ string, ask Ask) *Snapshot {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.asks = append(h.asks, ask)
	until := time.Now().Add(h.after)
	return &Snapshot{Since: map[netip.Addr]time.Time{ask.GID: until.Add(-time.Hour)}, Until: until, CutShort: func() bool { return false }, Wait: func() (*incident.Incident, error) {
		time.Sleep(time.Until(until))
		written := h.write(ask.ID, ask.Fault)
		written.Addresses = []netip.Addr{address(0), address(1)} // which it must not ask in turn
		return written, nil
	}}
}

func (h *simulated) asked() []Ask {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.asks)
}

func frame(at time.Time, qpn uint32, psn int, payload []byte) packet.Frame {
	b := roce.Builder{
		Src: roce.GIDFrom(address(0)), Dst: roce.GIDFrom(address(1)), SourcePort: 50000, PKey: 0xffff,
		Opcode: roce.OpSendOnly, QPN: qpn, PSN: uint32(psn), Payload: payload,
	}
	data := b.Append(nil)
	return packet.Frame{Data: data, Length: uint32(len(data)), Time: at.UnixNano()}
}

func writeCapture(path string, frames []packet.Frame) {
	w := must(capfile.Create(path, capfile.Pcapng, capfile.Header{Interfaces: []packet.Interface{{Name: "eth0", Link: packet.LinkEthernet}}}))
	w.WriteFrames(frames)
	check(w.Close(time.Now(), []capfile.Counts{{Matched: uint64(len(frames)), Missed: packet.Exactly(0)}}))
}

func (h *simulated) write(id string, at time.Time) *incident.Incident {
	pending := must(h.store.BeginIncident("main", id, at))
	frames := h.frames
	if frames == nil {
		frames = []packet.Frame{frame(at, 1, 0, []byte("somebody's disk"))}
	}
	writeCapture(pending.Path(), frames)
	path, _, err := pending.PublishIncident([]byte(`{"verdict": "on disk", "trigger": {"kind": "event", "name": "stall"}}`))
	check(err)
	return &incident.Incident{ID: pending.ID(), Policy: "main", Path: path, Time: at, Verdict: "in memory"}
}

// fail makes an incident that involves those peers.
func (h *simulated) fail(peers ...netip.Addr) *incident.Incident {
	written := h.write("", time.Now())
	written.Addresses = append([]netip.Addr{h.gid}, peers...)
	h.Add(written, written.Time.Add(-time.Minute))
	return written
}

func dial(t *testing.T, c *config.Fleet) *Client {
	client := must(Dial(c))
	t.Cleanup(client.Close)
	return client
}

func await(t *testing.T, client *Client, id string) *Incident {
	return must(client.Await(t.Context(), id, 3*time.Minute, func(string) {}))
}
