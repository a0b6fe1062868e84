package fleet

import (
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/daemon/control"
	"github.com/rocecap/rocecap/internal/daemon/store"
	"github.com/rocecap/rocecap/internal/testing/natslab"
)

func (h *simulated) request(t *testing.T, client *Client, id string, age time.Duration) {
	t.Helper()
	r := request{Schema: schema, ID: id, Host: "x", Age: age, Before: time.Minute}
	eventually(t, "an answer", func() bool { return askOne(t.Context(), client.conn, client.names, &r, h.gid).Outcome == Obeyed })
}

func TestAHostDoesNotVouchAfterARequestThatWasHeldUp(t *testing.T) {
	t.Parallel()
	c := settings(natslab.Start(t, natslab.Options{}))
	h, client := joined(t, 1, c), dial(t, c)
	id := store.NewID(time.Now())
	h.request(t, client, id, 0)
	h.until(t, "the upload", func(s *control.FleetStatus) bool { return s.Uploads == 1 && s.Pending == 0 })
	watched := func() time.Duration { return must(client.Incidents(t.Context()))[0].Parts[0].Watched }
	if watched() != time.Minute {
		t.Fatalf("it vouches for %v", watched())
	}
	h.request(t, client, id, 4*time.Minute) // so the first had been on its way for that long
	if h.settle(t); watched() != 0 {
		t.Errorf("it still vouches for %v", watched())
	}
}

func TestAFrozenServerDoesNotMoveTheWindow(t *testing.T) {
	t.Parallel()
	const frozen = 2 * time.Second
	server := natslab.Start(t, natslab.Options{})
	c := settings(server)
	asker, peer, client := joined(t, 0, c), joined(t, 1, c), dial(t, c)
	eventually(t, "the hosts", func() bool { hosts, _ := client.Hosts(t.Context()); return len(hosts) == 2 })
	server.Freeze()
	fault := asker.fail(peer.gid).Time
	time.Sleep(frozen + frozen/4)
	server.Thaw()
	eventually(t, "the request", func() bool { return len(peer.asked()) > 0 })
	if late := peer.asked()[0].Fault.Sub(fault); late >= frozen {
		t.Errorf("the peer places the fault %v late", late)
	}
}
