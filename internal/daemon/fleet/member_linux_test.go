package fleet

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/daemon/control"
	"github.com/rocecap/rocecap/internal/daemon/store"
	"github.com/rocecap/rocecap/internal/testing/natslab"
	"github.com/rocecap/rocecap/internal/testing/testenv"
)

func TestARequestCanOnlyAskForTheRecentPast(t *testing.T) {
	t.Parallel()
	c := settings(natslab.Start(t, natslab.Options{}), func(c *config.Fleet) { c.ObeyLimit = 2 })
	h, client := joined(t, 1, c), dial(t, c)
	eventually(t, "the host", func() bool { hosts, _ := client.Hosts(t.Context()); return len(hosts) == 1 })
	send := func(text string) Outcome {
		return must(func() (a Answer, err error) {
			return a, json.Unmarshal(must(client.conn.Request(client.names.ask(h.gid), []byte(text), time.Minute)).Data, &a)
		}()).Outcome
	}
	with := func(id, more string) string { return fmt.Sprintf(`{"schema": 1, "id": %q, "host": "x"%s}`, id, more) }
	id := store.NewID(time.Now())
	for text, want := range map[string]Outcome{
		"":                                     Invalid,
		"[]":                                   Invalid,
		with("../../etc/cron.d/x", ""):         Invalid,
		with(id+"/..", ""):                     Invalid,
		with(id, `, "host": "$(reboot)"`):      Invalid,
		with(id, `, "schema": 2`):              Invalid,
		with(id, `, "age_ns": -1`):             Invalid,
		with(id, `, "after_ns": 900000000000`): Invalid,
		with(id, `, "age_ns": 900000000000`):   Late,
		with(id, `, "pad": "`+strings.Repeat("x", maxMessage)+`"`): Invalid,
	} {
		if got := send(text); got != want {
			t.Errorf("%.100s: %s, want %s", text, got, want)
		}
	}
	if len(h.asked()) != 0 {
		t.Fatalf("bad requests made snapshots: %+v", h.asked())
	}

	// It is asked twice, and for an hour where the policy keeps a minute.
	for range 2 {
		if got := send(with(id, `, "before_ns": 3600000000000, "age_ns": 5000000000, "snap": "full", "path": "/tmp/x"`)); got != Obeyed {
			t.Fatal(got)
		}
	}
	if asks := h.asked(); len(asks) != 1 || asks[0].Fault.Sub(asks[0].From) != time.Minute || time.Since(asks[0].Fault) < 5*time.Second {
		t.Errorf("the host was asked %+v", asks)
	}

	// An answer goes to an inbox or nowhere.
	elsewhere := must(client.conn.SubscribeSync("elsewhere"))
	check(client.conn.PublishRequest(client.names.ask(h.gid), "elsewhere", nil))
	h.until(t, "the upload", func(s *control.FleetStatus) bool { return s.Uploads == 1 })
	for _, want := range []Outcome{Obeyed, Limited, Limited} {
		if got := send(with(store.NewID(time.Now()), "")); got != want {
			t.Errorf("%s, want %s", got, want)
		}
	}
	if n, _, _ := elsewhere.Pending(); n != 0 {
		t.Error("a request chose the subject that the host published to")
	}
	if s := h.Status(); s.Sent != 0 || len(h.asked()) != 2 {
		t.Errorf("%d snapshots, and %+v", len(h.asked()), s)
	}
}

func TestTheLimitOnObeyingLapses(t *testing.T) {
	s := &session{Member: &Member{}, config: &config.Fleet{ObeyLimit: 2, ObeyWindow: time.Minute}}
	start := time.Now()
	for _, step := range []struct {
		second int
		want   bool
	}{{0, true}, {30, true}, {59, false}, {60, true}, {89, false}, {90, true}} {
		now := start.Add(time.Duration(step.second) * time.Second)
		if got := s.mayObey(now); got != step.want {
			t.Errorf("at %d s: %v", step.second, got)
		} else if got {
			s.countObeying(now)
		}
	}
}

func TestAPartCannotNameAFileOrDriveATerminal(t *testing.T) {
	t.Parallel()
	c := settings(natslab.Start(t, natslab.Options{}))
	h, client := joined(t, 1, c), dial(t, c)
	id := h.fail().ID
	h.settle(t)
	good := await(t, client, id).Parts[0]
	for n, change := range []func(*Part){
		func(p *Part) { p.Host = "../up" }, func(p *Part) { p.Policy = "a/b" }, func(p *Part) { p.Node = "../.." }, func(p *Part) { p.Schema = 2 },
		func(p *Part) { p.Policy, p.Capture, p.Problem = "other", nil, "\x1b[2J" },
		func(p *Part) {
			p.Verdict, p.Trigger, p.Asked = "\x1b[2J", "\x1b[2J", []Answer{{Host: "\x1b[2J", Outcome: "\x1b[2J"}}
		},
	} {
		p := good
		change(&p)
		must(client.js.Publish(t.Context(), fmt.Sprintf("rocecap.incident.%s.x.%d", token(id), n), encode(&p)))
	}
	in := await(t, client, id)
	if client.Skipped != 4 {
		t.Errorf("%d messages were left out, want 4", client.Skipped)
	}
	parent := t.TempDir()
	files := must(client.Download(t.Context(), in, filepath.Join(parent, "into")))
	var text bytes.Buffer
	check(WriteIncidents(&text, []Incident{*in}, nil))
	check(must(Judge(in, files)).WriteText(&text))
	if len(files) != 1 || len(must(os.ReadDir(parent))) != 1 || bytes.ContainsRune(text.Bytes(), 0x1b) {
		t.Errorf("downloaded %+v, and printed %q", files, &text)
	}

	// A second download keeps what is right, and replaces nothing else.
	must(client.Download(t.Context(), in, filepath.Join(parent, "into")))
	check(os.WriteFile(files[0].Path, []byte("notes"), 0o600))
	if _, err := client.Download(t.Context(), in, filepath.Join(parent, "into")); err == nil || string(must(os.ReadFile(files[0].Path))) != "notes" {
		t.Errorf("a download over another file: %v", err)
	}
}

func TestTheStoreKeepsTheLatestWithinItsLimits(t *testing.T) {
	t.Parallel()
	c := settings(natslab.Start(t, natslab.Options{}), func(c *config.Fleet) { c.MaxStorage, c.MaxUpload, c.UploadPayload = 4<<20, 2<<20, true })
	h, client := joined(t, 1, c), dial(t, c)
	for psn := range 384 {
		payload := make([]byte, 4096)
		_, _ = rand.Read(payload)
		h.frames = append(h.frames, frame(time.Now(), 1, psn, payload))
	}
	var ids []string
	for range 4 {
		ids = append(ids, h.fail().ID)
		h.settle(t)
	}
	// The first is gone, and the second has lost its start.
	for n, id := range ids {
		files, err := client.Download(t.Context(), await(t, client, id), t.TempDir())
		if gone := err != nil && strings.Contains(err.Error(), "max_storage"); gone != (n < 2) || len(files) != n/2 {
			t.Errorf("capture %d: %d files, %v", n, len(files), err)
		}
	}

	// Another host's file changes no limit, and setup does.
	brief := *c
	brief.Keep = time.Second
	joined(t, 2, &brief)
	eventually(t, "the second host", func() bool { return len(must(client.Hosts(t.Context()))) == 2 })
	if must(client.stores(t.Context())).otherLimits(t.Context(), c) {
		t.Error("a daemon changed the limits")
	}
	check(dial(t, &brief).Setup(t.Context()))
	eventually(t, "everything to expire", func() bool {
		held := must(must(client.stores(t.Context())).captures.Status(t.Context())).Size()
		return held == 0 && len(must(client.Incidents(t.Context()))) == 0
	})
}

func TestIncidentsThatACrashLeftUnnotedAreFound(t *testing.T) {
	t.Parallel()
	server := natslab.Start(t, natslab.Options{})
	c, directory := settings(server), t.TempDir()
	h := newHost(t, 1, directory).join(c)
	h.fail()
	h.settle(t)
	server.Kill()
	deleted, waiting := h.fail(), h.fail()
	h.Close()
	unnoted := h.write("", time.Now())
	h.store.Close()
	check(os.Remove(deleted.Path))

	server.Restart()
	h = newHost(t, 1, directory).join(c)
	h.settle(t)
	client := dial(t, c)
	for id, want := range map[string]string{waiting.ID: "in memory", unnoted.ID: "on disk"} {
		if p := await(t, client, id).Parts[0]; p.Capture == nil || p.Verdict != want {
			t.Errorf("%+v, want it uploaded with the verdict %q", p, want)
		}
	}
	if missing := await(t, client, deleted.ID).Missing(); len(missing) != 1 || !strings.Contains(missing[0], "deleted before") {
		t.Errorf("of the deleted one it says %q", missing)
	}
	if s := h.Status(); s.Uploads != 2 || s.Abandoned != 1 {
		t.Errorf("the status is %+v", s)
	}
}

func TestTheOutboxIsBoundedAndKeepsOwnIncidentsLongest(t *testing.T) {
	var o outbox
	lost := 0
	for n := range 3 * maxEntries {
		e := &entry{IDs: []string{"x"}, Part: Part{LocalID: fmt.Sprint(n), Role: RolePeer}}
		if n < 10 {
			e.Part.Role = RoleOrigin
		}
		lost += len(o.add(e))
	}
	if len(o.Entries) != maxEntries || lost != 2*maxEntries || o.find("", "0") < 0 {
		t.Errorf("%d entries are kept and %d lost", len(o.Entries), lost)
	}
}

func TestAServerWithoutJetStreamIsExplained(t *testing.T) {
	t.Parallel()
	c := settings(natslab.Start(t, natslab.Options{NoJetStream: true}))
	joined(t, 1, c).until(t, "the remedy", func(s *control.FleetStatus) bool { return strings.Contains(s.Error, "-js") })
	if _, err := dial(t, c).Hosts(t.Context()); err == nil || !strings.Contains(err.Error(), "-js") {
		t.Error(err)
	}
	c = settings(natslab.Start(t, natslab.Options{}), func(c *config.Fleet) { c.MaxStorage = 1 << 50 })
	joined(t, 1, c).until(t, "the remedy", func(s *control.FleetStatus) bool { return strings.Contains(s.Error, "lower max_storage") })
}

func TestStoredMessagesAndOutboxStillOpen(t *testing.T) {
	t.Parallel()
	stored := filepath.Join(testenv.RepoDir(t), "testdata", "formats", "fleet-v1")
	c := settings(natslab.Start(t, natslab.Options{}))
	client := dial(t, c)
	check(client.Setup(t.Context()))
	opened := must(client.stores(t.Context()))
	var id string
	for line := range strings.Lines(string(must(os.ReadFile(filepath.Join(stored, "stream.txt"))))) {
		subject, data, _ := strings.Cut(line, " ")
		must(client.js.Publish(t.Context(), subject, []byte(data)))
		id = strings.ReplaceAll(strings.Split(subject, ".")[2], "=", ".")
	}
	for _, file := range must(filepath.Glob(filepath.Join(stored, "*.zst"))) {
		name := strings.ReplaceAll(strings.TrimSuffix(filepath.Base(file), ".zst"), "+", "/")
		must(opened.captures.PutBytes(t.Context(), name, must(os.ReadFile(file))))
	}
	in := await(t, client, id)
	f := must(Judge(in, must(client.Download(t.Context(), in, t.TempDir()))))
	if len(f.Files) != 2 || len(f.Missing) != 0 || !strings.Contains(f.Verdict, "from 203.0.113.1 to 203.0.113.2") {
		t.Errorf("fetched %+v", f)
	}

	h := newHost(t, 1, t.TempDir())
	check(h.store.SaveState(outboxFile, must(os.ReadFile(filepath.Join(stored, outboxFile)))))
	h.restore(time.Hour)
	if e := h.outbox.Entries; len(e) != 1 || e[0].IDs[0] != id || e[0].Part.Asked[0].Outcome != Obeyed || e[0].Before != time.Minute {
		t.Errorf("the outbox is %+v", e)
	}
}
