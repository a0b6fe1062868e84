package fleet

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/daemon/control"
	"github.com/rocecap/rocecap/internal/daemon/incident/evidence"
	"github.com/rocecap/rocecap/internal/testing/natslab"
)

func TestSummariesFromAnOldOutboxHaveNoSecrets(t *testing.T) {
	t.Parallel()
	const (
		named   = "event qp-error: QP 0x12 of mlx5_0 (train (2), pid 7) is in the error state after a fatal NAK"
		unnamed = "event qp-error: QP 0x12 of mlx5_0 is in the error state after a fatal NAK"
		refused = "error: 192.0.2.1 QP 0x12 (train (2), pid 7) -> 192.0.2.2 QP 0x13: PSN 5 was refused. Check that "
	)
	server := natslab.Start(t, natslab.Options{})
	for i, c := range []struct {
		payload               bool
		verdict               string
		wantTrigger, wantText string
	}{
		{false, "warning: " + named + ". The capture holds no RoCE frames.", unnamed, "warning: " + unnamed + ". The capture holds no RoCE frames."},
		{false, refused + "R_Key 0x1a2b is still registered.", named, refused + "its R_Key is still registered."},
		{true, "R_Key 0x1a2b " + named, named, "R_Key 0x1a2b " + named},
	} {
		h := newHost(t, i, t.TempDir())
		written := h.write("", time.Now())
		written.Trigger, written.Verdict = named, c.verdict
		check(h.store.SaveState(outboxFile, must(json.Marshal(outbox{Schema: schema, Saved: time.Now(), Entries: []*entry{h.newEntry(written, RoleOrigin)}}))))
		fleet := settings(server, func(f *config.Fleet) { f.UploadPayload = c.payload })
		h.join(fleet).settle(t)
		if p := await(t, dial(t, fleet), written.ID).Parts[0]; p.Trigger != c.wantTrigger || p.Verdict != c.wantText {
			t.Errorf("%q is published as %q and %q", c.verdict, p.Trigger, p.Verdict)
		}
	}
}

func TestAListingSaysThatTheServerRefusesWrites(t *testing.T) {
	t.Parallel()
	c := settings(natslab.Start(t, natslab.Options{}))
	client := dial(t, c)
	check(client.Setup(t.Context()))
	hosts := must(client.js.Stream(t.Context(), "KV_"+client.names.hosts())).CachedInfo().Config
	full := hosts
	full.Discard, full.MaxBytes, full.MaxMsgSize = jetstream.DiscardNew, 1, 1
	must(client.js.UpdateStream(t.Context(), full))
	h := joined(t, 0, c)
	h.until(t, "a refusal", func(s *control.FleetStatus) bool { return s.Error != "" })
	eventually(t, "the caveat", func() bool {
		return len(must(client.Hosts(t.Context()))) == 0 && strings.Contains(client.Caveat(t.Context()), "host-198.18.0.0 is connected, but cannot write")
	})
	must(client.js.UpdateStream(t.Context(), hosts))
	eventually(t, "the host", func() bool { return len(must(client.Hosts(t.Context()))) == 1 && client.Caveat(t.Context()) == "" })
}

func TestEvidenceNamesOnlyTheOwnersOfCapturedTraffic(t *testing.T) {
	t.Parallel()
	const trigger = "event qp-error: QP 0x12 of mlx5_0 (train, pid 7) to 198.18.9.9 QP 0x777 is in the error state"
	server := natslab.Start(t, natslab.Options{})
	for i, c := range []struct{ noFrames, payload, named bool }{{true, false, false}, {true, true, true}, {false, false, true}} {
		settings := settings(server, func(f *config.Fleet) { f.UploadPayload = c.payload })
		h := joined(t, i, settings)
		written := h.write("", time.Now())
		written.Trigger, written.Evidence = trigger, &evidence.Evidence{Faults: []evidence.Fault{{
			Src: h.gid.As16(), Dst: address(9<<8 + 9).As16(), SrcQPN: 0x12, DstQPN: 0x777, End: evidence.Sender, Owner: "train, pid 7", PID: 7, NoFrames: c.noFrames,
		}}}
		h.Add(written, written.Time)
		h.settle(t)
		p := await(t, dial(t, settings), written.ID).Parts[0]
		for _, secret := range []string{"train", `"pid"`, "198.18.9.9", "dst_qpn"} {
			if published := string(encode(&p)); strings.Contains(published, secret) != c.named || (p.Trigger == trigger) != c.named {
				t.Errorf("%+v: %s", c, published)
			}
		}
		if p.Evidence.Faults[0].SrcQPN != 0x12 || p.Sent.IsZero() || p.Stored.Sub(p.Sent).Abs() > time.Minute {
			t.Errorf("%+v: %s", c, encode(&p))
		}
	}
}
