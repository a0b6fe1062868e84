package fleet

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/daemon/incident"
	"github.com/rocecap/rocecap/internal/daemon/trigger"
	"github.com/rocecap/rocecap/internal/text"
)

const (
	outboxFile = "fleet.json"
	// These bound the outbox, however long NATS is away.
	maxEntries, maxIDs = 1000, 10_000
	// overlap is longer than an incident takes to reach the outbox once it is written. The search after a crash goes
	// that far back from the last save, and finished entries stay that long so as not to be found again.
	overlap = time.Minute
)

// entry is a local incident on its way to the fleet.
type entry struct {
	// Part lacks the ID, the host and the node.
	Part Part `json:"part"`
	// IDs are the fleet's incidents that it is part of, and Told how many of them have its latest summary.
	IDs   []string  `json:"ids"`
	Told  int       `json:"told"`
	Added time.Time `json:"added"`
	// Before and After are the window that peers are asked for.
	Before time.Duration `json:"before_ns,omitzero"`
	After  time.Duration `json:"after_ns,omitzero"`

	revision int
	// asks counts the rounds of requests, and failures the uploads that failed.
	asks, failures int
	nextAsk        time.Time
}

func (e *entry) pending() bool { return e.Told < len(e.IDs) || e.Part.uploading() }

// outbox is a stored format.
type outbox struct {
	Schema int `json:"schema"`
	// First is when the host first joined a fleet.
	First   time.Time `json:"first"`
	Saved   time.Time `json:"saved"`
	Entries []*entry  `json:"entries"`
}

func (o *outbox) pending() (n int) {
	for _, e := range o.Entries {
		if e.pending() {
			n++
		}
	}
	return n
}

func (o *outbox) find(policy, id string) int {
	return slices.IndexFunc(o.Entries, func(e *entry) bool { return e.Part.Policy == policy && e.Part.LocalID == id })
}

// add returns the unsent entries that had to make room: the oldest, and other hosts' incidents before this one's.
func (o *outbox) add(e *entry) (lost []*entry) {
	if i := o.find(e.Part.Policy, e.Part.LocalID); i >= 0 { // It has gained an ID, or restore has already found it.
		o.Entries = slices.Delete(o.Entries, i, i+1)
	}
	o.Entries = append(o.Entries, e)
	for o.full() {
		i := slices.IndexFunc(o.Entries, func(e *entry) bool { return !e.pending() })
		if i < 0 {
			i = max(0, slices.IndexFunc(o.Entries, func(e *entry) bool { return e.Part.Role == RolePeer }))
			lost = append(lost, o.Entries[i])
		}
		o.Entries = slices.Delete(o.Entries, i, i+1)
	}
	return lost
}

func (o *outbox) full() bool {
	ids := 0
	for _, e := range o.Entries {
		ids += len(e.IDs)
	}
	return len(o.Entries) > maxEntries || ids > maxIDs
}

// keepOutbox saves the outbox at each change, and once more when ctx ends.
func (m *Member) keepOutbox(ctx context.Context) {
	for running := true; ; {
		err := m.save()
		m.report(context.WithoutCancel(ctx), saving, err)
		if !running {
			return
		}
		// A burst of changes costs one write a second.
		running = signal(nil).wait(ctx, time.Second) && (err != nil || m.toSave.wait(ctx, time.Hour))
	}
}

func (m *Member) save() error {
	m.mu.Lock()
	now := time.Now()
	m.outbox.Entries = slices.DeleteFunc(m.outbox.Entries, func(e *entry) bool {
		return !e.pending() && now.Sub(e.Added) > max(2*overlap, oldestFault)
	})
	m.outbox.Schema, m.outbox.First, m.outbox.Saved = schema, cmp.Or(m.outbox.First, now), now
	data, err := text.MarshalJSON(&m.outbox)
	m.mu.Unlock()
	if err == nil {
		err = m.store.SaveState(outboxFile, data)
	}
	if err != nil {
		return fmt.Errorf("cannot note what is still to be uploaded: %w", err)
	}
	return nil
}

// restore adds what an earlier run left unsent, and the incidents that it wrote after its last save. With no
// outbox file the host is new to the fleet, and its earlier incidents are not shared.
func (m *Member) restore(keep time.Duration) {
	var old outbox
	data, err := os.ReadFile(m.store.StatePath(outboxFile))
	if errors.Is(err, fs.ErrNotExist) {
		return
	}
	if err == nil {
		err = json.Unmarshal(data, &old)
	}
	if err != nil {
		m.log.Warn("the list of uploads is damaged, so all recent incidents are sent again", "error", err)
		old = outbox{}
	}
	since := slices.MaxFunc([]time.Time{old.Saved.Add(-overlap), old.First, time.Now().Add(-keep)}, time.Time.Compare)
	unnoted, err := m.store.WrittenSince(since)
	if err != nil {
		m.log.Warn("cannot look for incidents that were not uploaded", "error", err)
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	m.outbox.First = old.First
	for _, e := range old.Entries {
		if e != nil && e.valid() && m.outbox.find(e.Part.Policy, e.Part.LocalID) < 0 {
			m.outbox.Entries = append(m.outbox.Entries, e)
		}
	}
	for _, l := range unnoted {
		if m.outbox.find(l.Policy, l.ID) >= 0 {
			continue
		}
		role := RoleOrigin
		if strings.HasPrefix(l.Trigger, trigger.KindFleet) {
			role = RolePeer
		}
		m.enqueue(m.newEntry(&incident.Incident{
			ID: l.ID, Policy: l.Policy, Time: l.Time, Trigger: l.Trigger, Verdict: l.Verdict, Severity: l.Severity, Cause: l.Cause,
		}, role))
	}
}

func (e *entry) valid() bool {
	return e.Told >= 0 && len(e.IDs) > 0 && !slices.ContainsFunc(e.IDs, func(id string) bool {
		p := e.part(id, "host", "0000000000000000")
		return !p.valid()
	})
}

// part returns the summary for one of the entry's IDs.
func (e *entry) part(id, host, node string) Part {
	p := e.Part
	p.ID, p.Host, p.Node, p.Asked = id, host, node, slices.Clone(p.Asked)
	if id != e.IDs[0] { // A snapshot can serve a thousand incidents, and LocalID leads to the first.
		p.Evidence = nil
	}
	return p
}
