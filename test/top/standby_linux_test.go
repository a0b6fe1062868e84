package top

import (
	"encoding/json"
	"net/netip"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/standin"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// On the slowest PCIe link there is, the first rate is far within the sniffer's budget and the second far above.
const calmRate, busyRate = 200, 40000

// pacedPort carries one connection's frames, whether or not anything captures them.
func pacedPort(t *testing.T) (*standin.Machine, func(framesPerSecond int)) {
	t.Helper()
	t.Parallel()
	const ucSendOnly = 0x24
	device := standin.ConnectX5(0)
	port := &device.Ports[0]
	port.Feed.Paced, port.Counters = true, standin.MLX5Counters()
	for psn := range uint32(512) {
		b := roce.Builder{Src: roce.GIDFrom(port.GIDs[0]), Dst: roce.GIDFrom(netip.MustParseAddr("192.0.2.9")), Opcode: ucSendOnly, QPN: 0x77, PSN: psn, Payload: make([]byte, 4096)}
		port.Feed.Frames = append(port.Feed.Frames, b.Append(nil))
	}
	m := standin.ForTest(t, standin.Host{Devices: []standin.Device{device}, Files: device.Link(2.5, 1)})
	wire, err := m.Wire(device.Name, 1)
	must(t, err)
	t.Cleanup(func() { must(t, wire.Close()) })
	pace := func(rate int) { must(t, wire.SetRate(rate)) }
	pace(calmRate)
	return m, pace
}

// awaitSample waits until the latest sample satisfies the condition.
func (r *run) awaitSample(what string, condition func(sample) bool) (s sample) {
	r.t.Helper()
	r.Await(what, func() bool {
		lines := strings.Split(r.Stdout(), "\n")
		s = sample{}
		return len(lines) > 1 && json.Unmarshal([]byte(lines[len(lines)-2]), &s) == nil && condition(s)
	})
	return s
}

func measured(s sample) bool {
	return len(s.Connections) == 1 && s.Connections[0].Ends[0].Rate != nil && *s.Connections[0].Ends[0].Rate > 0
}

func TestAPauseIsNeitherQuietNorHealthy(t *testing.T) {
	m, pace := pacedPort(t)
	r := top(t, m.Start, "--json", "--interval", "200ms", "-B", "2MiB")
	if c := r.awaitSample("a rate", measured).Ports[0].Capture; c.Copies != "headers" || !c.Budgeted {
		t.Errorf("the capture is %+v", c)
	}
	pace(busyRate)
	s := r.awaitSample("an interval without a frame", func(s sample) bool {
		return s.Ports[0].Capture.StandingBy && s.Connections[0].Ends[0].Interval == nil && *s.Ports[0].In+*s.Ports[0].Out > 0
	})
	if c, end := s.Ports[0].Capture, s.Connections[0].Ends[0]; !c.Paused || !c.Lossy || end.Rate != nil || end.Total.Frames == 0 || !s.Connections[0].Partial {
		t.Errorf("during a pause the capture is %+v, and the connection %+v", c, s.Connections[0])
	}
	pace(calmRate)
	if s := r.awaitSample("a rate again", measured); s.Ports[0].Capture.Gaps == 0 || !s.Connections[0].Partial {
		t.Errorf("the pause is forgotten in %+v", s)
	}
	for line := range strings.Lines(r.interrupt().Stdout()) {
		if strings.Contains(line, `"paused":true`) && (strings.Contains(line, `"interval":{"frames":0,`) || strings.Contains(line, `"bits_per_second":0`)) {
			t.Fatalf("a pause reads as no traffic in %s", line)
		}
	}
}

func TestArmAlwaysNeverStandsBy(t *testing.T) {
	m, pace := pacedPort(t)
	pace(busyRate)
	r := top(t, m.Start, "--json", "--interval", "200ms", "--arm", "always")
	r.awaitSample("seconds of frames", func(s sample) bool { return s.Ports[0].Capture.Total.Frames > busyRate })
	if out := r.interrupt().Stdout(); strings.Contains(out, `"paused":true`) || strings.Contains(out, `"budgeted":true`) {
		t.Errorf("it stood by:\n%s", out)
	}
}

func TestStandbyOnTheScreenAndInASnapshot(t *testing.T) {
	m, pace := pacedPort(t)
	term := openTerminal(t, m.Start, "TERM=xterm", "-B", "2MiB")
	term.shows("Sniffer open on 1 port, within a budget", "0x77")
	pace(busyRate)
	term.shows("^Standby on 1 port", `^mlx5_0:1 +ACTIVE .* standby `, `- +- +0\+ +0\+ +0\+ +0\+`)
	term.press("w").shows("Saved")
	saved, _ := filepath.Glob(filepath.Join(term.dir, "*.pcapng"))
	if len(saved) != 1 || !strings.Contains(readFile("", saved[0]), packet.StandbyReason) {
		t.Errorf("the pause is not in %v", saved)
	}
	term.press("q").shows("restored, status 0")
}
