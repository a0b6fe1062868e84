package daemon

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/internal/host/netlab"
	"github.com/rocecap/rocecap/internal/testing/testenv"
)

// The stored directory has the policies "plain" and "packed", and an rping connection that is still open.
func TestStoredDirectoryStillOpens(t *testing.T) {
	const policies = `
policies:
  - {name: plain, interface: rxe0, snap: full, record: {rotate_size: 1MiB%s}, recorder: {memory: 4MiB, after: 10ms}}
  - {name: packed, interface: rxe0, filter: cnp, record: {compress: zstd%s}}`
	w := newWire(t)
	w.ip("link set near down\nlink set near name rxe0\nlink set rxe0 up\n") // handshakes are stored by port
	d := w.daemon(strings.ReplaceAll(policies, "%s", ""))
	stored := filepath.Join(testenv.RepoDir(t), "testdata", "formats", "directory-v1")
	must(t, os.CopyFS(d.directory, os.DirFS(stored)))
	routine := append(d.published("plain/*.pcapng"), d.published("packed/*.pcapng.zst")...)
	old := d.incidents("plain")
	if len(routine) != 2 || len(old) != 1 {
		t.Fatalf("the stored directory has the files %q and %d incidents", routine, len(old))
	}
	d.start().ready(2)

	var listed []struct{ ID, Verdict string }
	must(t, json.Unmarshal(d.ask("incidents", "--json"), &listed))
	if len(listed) != 1 || listed[0].ID != old[0].ID || listed[0].Verdict == "" {
		t.Errorf("incidents lists %+v", listed)
	}
	for _, path := range append(routine, old[0].capture) {
		name, err := filepath.Rel(d.directory, path)
		must(t, err)
		if !bytes.Equal(content(t, path), content(t, filepath.Join(stored, name))) {
			t.Errorf("%s has changed", name)
		}
		var report struct {
			Frames   int
			Findings []finding
		}
		must(t, json.Unmarshal([]byte(w.run("", testenv.Binary(t), "analyze", "--json", path)), &report))
		now := incident{}
		now.Analysis.Findings = report.Findings
		if got, want := now.found(t, "stall"), old[0].found(t, "stall"); report.Frames != len(framesOf(t, path)) ||
			got.PSN != want.PSN || got.Owner != want.Owner {
			t.Errorf("%s reads as %+v", name, report)
		}
	}

	// The remembered handshake goes ahead of the connection's next frame.
	w.awaitCarrier(netlab.Far)
	w.send(firstDataFrame(t, routine[0]))
	d.untilMatched("plain", 1)
	if i := d.snapshot("plain"); !bytes.Contains(content(t, i.capture), []byte("context rocecap=1")) {
		t.Error("the stored handshakes are forgotten")
	}

	// The daemon deletes only files that it recognises as its own.
	d.configure(strings.ReplaceAll(policies, "%s", ", keep: 1s"))
	d.ask("reload")
	d.await("the old files to expire", func() bool {
		return len(d.glob("plain/"+filepath.Base(routine[0])))+len(d.routine("packed")) == 0
	})
	framesOf(t, old[0].capture)
	d.stop()
}

// firstDataFrame returns the first frame of a file that is no CM message.
func firstDataFrame(t *testing.T, path string) []byte {
	t.Helper()
	frames := framesOf(t, path)
	return frames[slices.IndexFunc(frames, func(frame []byte) bool { return psnsTo(1, [][]byte{frame}) == nil })]
}
