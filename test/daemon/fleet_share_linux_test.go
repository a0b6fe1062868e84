package daemon

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/marked"
	"github.com/rocecap/rocecap/internal/testing/natslab"
)

func TestAnUploadHasNoSecrets(t *testing.T) {
	const mark marked.Mark = 0xa7
	h, frames := newTwoHosts(t), mark.Frames()
	for _, c := range []struct {
		host, fleet, snap string
		secret            bool
	}{{"a", "", "full", false}, {"a", "", "headers", false}, {"b", "upload_payload: true", "headers", true}} {
		d := h.start(c.host, c.fleet, "snap: "+c.snap+", "+quickAnswer).joined()
		h.sendOn(c.host, frames...)
		d.untilMatched("main", len(frames))
		id := d.snapshot("main").ID
		d.uploaded(1)
		local := framesOf(t, d.published("main/incidents/*.pcapng*")...)
		uploaded := framesOf(t, h.fetch(id).Files[0].Path)
		if len(local) < len(frames) || len(uploaded) != len(local) || !slices.ContainsFunc(local, mark.In) {
			t.Fatalf("%+v: of %d frames the host has %d, and the server %d", c, len(frames), len(local), len(uploaded))
		}
		if c.secret && !slices.EqualFunc(uploaded, local, bytes.Equal) || !c.secret && slices.ContainsFunc(uploaded, mark.In) {
			t.Errorf("%+v: the first mark is in frame %d", c, slices.IndexFunc(uploaded, mark.In)+1)
		}
		d.stop()
	}
}

func TestFleetCommandsSayThatTheServerHasNoRoom(t *testing.T) {
	h := newTwoHosts(t)
	if _, stderr, status := h.tryFleet("hosts"); status != 1 || !strings.Contains(stderr, "has no stores named") {
		t.Errorf("an unused server gives %d: %s", status, stderr)
	}
	// The first has room for none of the stores, and the second for one.
	for _, room := range []string{"1MB", "200MB"} {
		h.url = natslab.Start(t, natslab.Options{Launch: h.Start, Room: room}).URL()
		d := h.start("a", "", quickAnswer)
		d.untilFleet("a refusal", func(s fleetStatus) bool { return s.Connected && s.Error != "" })
		id := d.snapshot("main").ID
		refused := func(want string) {
			for _, args := range [][]string{{"hosts"}, {"incidents"}, {"fetch", id}, {"snapshot", "--gid", requester.String()}} {
				_, stderr, status := h.tryFleet(args...)
				if status != 1 || strings.Contains(stderr, "has no stores named") || !strings.Contains(stderr, want) {
					t.Errorf("with %s, %q gives %d: %s", room, args, status, stderr)
				}
			}
		}
		refused("the daemon on a is connected, but cannot write to the server: JetStream: ")
		if d.stop(); room != "1MB" {
			refused("no room for the rest")
		}
	}
}
