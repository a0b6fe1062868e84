package fleet

import (
	"crypto/rand"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/daemon/control"
	"github.com/rocecap/rocecap/internal/daemon/store"
	"github.com/rocecap/rocecap/internal/testing/natslab"
)

// leaderless has the store take no chunks until mend is called, as in a cluster during an election.
func leaderless(t *testing.T) (h *simulated, client *Client, mend func()) {
	c := settings(natslab.Start(t, natslab.Options{}), func(c *config.Fleet) { c.UploadPayload = true })
	h, client = newHost(t, 1, t.TempDir()), dial(t, c)
	for psn := range 64 {
		payload := make([]byte, 4096)
		_, _ = rand.Read(payload)
		h.frames = append(h.frames, frame(time.Now(), 1, psn, payload))
	}
	check(client.Setup(t.Context()))
	whole := must(client.js.Stream(t.Context(), client.names.captureStream())).CachedInfo().Config
	broken := whole
	broken.Subjects = []string{"$O.rocecap-captures.M.>"}
	must(client.js.UpdateStream(t.Context(), broken))
	return h, client, func() { must(client.js.UpdateStream(t.Context(), whole)) }
}

func wantDownload(t *testing.T, h *simulated, client *Client, id string) {
	t.Helper()
	h.settle(t)
	if files, err := client.Download(t.Context(), await(t, client, id), t.TempDir()); err != nil || len(files) != 1 {
		t.Errorf("%d files: %v", len(files), err)
	}
}

func TestChunksThatWereSentTwiceDoNotCountAsAnUpload(t *testing.T) {
	t.Parallel()
	h, client, mend := leaderless(t)
	last := must(client.conn.SubscribeSync("$O.rocecap-captures.M.>"))
	check(client.conn.Flush())
	id := h.join(client.config).fail().ID
	must(last.NextMsg(time.Minute))
	mend()
	wantDownload(t, h, client, id)
}

func TestAnUploadThatIsNeverAcknowledgedIsTriedAgain(t *testing.T) {
	t.Parallel()
	h, client, mend := leaderless(t)
	must(client.conn.SubscribeSync("$O.rocecap-captures.C.>")) // takes them, and says nothing
	check(client.conn.Flush())
	h.ackTimeout = time.Second
	id := h.join(client.config).fail().ID
	h.until(t, "a failure", func(s *control.FleetStatus) bool { return strings.Contains(s.Error, "stopped acknowledging") })
	mend()
	wantDownload(t, h, client, id)
}

func TestAFailureWhileWaitingDoesNotEndTheWait(t *testing.T) {
	t.Parallel()
	c := settings(natslab.Start(t, natslab.Options{}))
	client := dial(t, c)
	check(client.Setup(t.Context()))
	p := Part{Schema: schema, ID: store.NewID(time.Now()), Role: RoleOrigin, Host: "a", Node: strings.Repeat("0", 16), Policy: "main"}
	p.LocalID = p.ID
	must(client.js.Publish(t.Context(), client.names.part(&p), encode(&p)))
	in, err := client.Await(t.Context(), p.ID, time.Second, func(string) { check(client.js.DeleteKeyValue(t.Context(), client.names.hosts())) })
	if err != nil || len(in.Parts) != 1 {
		t.Errorf("%+v, %v", in, err)
	}
}
