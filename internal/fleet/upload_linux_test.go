package fleet

import (
	"crypto/rand"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/control"
	"github.com/rocecap/rocecap/internal/natslab"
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
	h.longestSilence = time.Second
	id := h.join(client.config).fail().ID
	h.until(t, "a failure", func(s *control.FleetStatus) bool { return strings.Contains(s.Error, "stopped acknowledging") })
	mend()
	wantDownload(t, h, client, id)
}
