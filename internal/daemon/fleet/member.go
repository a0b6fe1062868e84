package fleet

import (
	"context"
	"log/slog"
	"net/netip"
	"os"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/control"
	"github.com/rocecap/rocecap/internal/incident"
	"github.com/rocecap/rocecap/internal/store"
)

// farewell is how long a shutdown or a reload waits for a server that does not answer.
const farewell = 2 * time.Second

// Host is the daemon, as far as the fleet can reach it.
type Host interface {
	// Policies may be slow.
	Policies() []Policy
	// Snapshot starts saving what a policy holds, until its own "after" has passed. It opens no source and runs
	// no command. It returns nil if the policy holds nothing, and does not wait for a disk.
	Snapshot(policy string, ask Ask) *Snapshot
}

// Policy is a running policy.
type Policy struct {
	Name, State string
	// GIDs are the addresses of its port. A mirror port has none.
	GIDs []netip.Addr
	// Before is its recorder's.
	Before time.Duration
}

// Ask is a checked request, in this host's time.
type Ask struct {
	ID, Host    string
	From, Fault time.Time
}

// Snapshot is an incident that is being written for another host.
type Snapshot struct {
	// Until is how far it will reach, and Since when the policy last began capturing, or zero if it is not.
	Since, Until time.Time
	// CutShort reports whether it has ended before Until, as at a reload. It takes no lock.
	CutShort func() bool
	// Wait returns once it is published.
	Wait func() (*incident.Incident, error)
}

// Member is a daemon's part in a fleet. No method but Configure and Close waits for the network or a disk.
type Member struct {
	host  Host
	store *store.Store
	log   *slog.Logger
	// longestSilence is how long an upload waits for an acknowledgement.
	longestSilence time.Duration

	// link is nil without a fleet. Only Configure and Close touch it.
	link *link

	// The workers wait on these.
	toSave, toAsk, toTell, toUpload, toSurvey signal

	mu       sync.Mutex
	config   *config.Fleet
	name     string
	policies []Policy
	outbox   outbox
	obeyed   []time.Time
	answers  []*answer
	// writing counts the answers that are not yet in the outbox, and written tells when it falls.
	writing  int
	written  sync.Cond
	status   control.FleetStatus
	problems map[string]string // by worker
}

// NewMember returns a member that does nothing until it is configured.
func NewMember(host Host, s *store.Store, log *slog.Logger) *Member {
	m := &Member{
		host: host, store: s, log: log, longestSilence: 2 * patience, problems: map[string]string{},
		toSave: newSignal(), toAsk: newSignal(), toTell: newSignal(), toUpload: newSignal(), toSurvey: newSignal(),
	}
	m.written.L = &m.mu
	return m
}

// Configure joins a fleet in the background or, with nil, leaves it. Calls must not overlap.
func (m *Member) Configure(c *config.Fleet) {
	if m.link != nil && reflect.DeepEqual(c, m.link.config) {
		m.Resurvey()
		return
	}
	if m.link != nil {
		m.link.close()
		m.link = nil
	}
	system, _ := os.Hostname() // hostName makes do without
	m.mu.Lock()
	m.config, m.name, m.status.Connected = c, hostName(system), false
	if c != nil && c.Host != "" {
		m.name = c.Host
	}
	clear(m.problems)
	m.mu.Unlock()
	if c != nil {
		m.link = startLink(m, c)
	}
}

// Resurvey says that the host's policies or ports have changed.
func (m *Member) Resurvey() { m.toSurvey.raise() }

// Close notes what is still to be sent, for the next start. The host's snapshots must have ended.
func (m *Member) Close() {
	m.mu.Lock()
	for m.writing > 0 {
		m.written.Wait()
	}
	m.mu.Unlock()
	m.Configure(nil)
}

// Status returns nil without a fleet.
func (m *Member) Status() *control.FleetStatus {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.config == nil {
		return nil
	}
	s := m.status
	s.Name, s.Host, s.Servers, s.Pending = m.config.Name, m.name, m.config.Servers(), m.outbox.pending()
	for _, worker := range []string{connecting, permitted, telling, uploading, presenting, saving} {
		if s.Error == "" {
			s.Error = m.problems[worker]
		}
	}
	return &s
}

// Add takes an incident that began on this host, and asks its other ends for theirs.
func (m *Member) Add(written *incident.Incident, from time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.config == nil {
		return
	}
	e := m.newEntry(written, RoleOrigin)
	e.Before, e.After = min(written.Time.Sub(from), mostWindow), time.Since(written.Time)
	for _, gid := range written.Addresses {
		if !m.owns(gid) && len(e.Part.Asked) < m.config.MaxPeers {
			e.Part.Asked = append(e.Part.Asked, Answer{GID: gid, Outcome: Unasked})
		}
	}
	m.enqueue(e)
}

// owns is called with mu held, as are the functions down to abandon.
func (m *Member) owns(gid netip.Addr) bool {
	return slices.ContainsFunc(m.policies, func(p Policy) bool { return slices.Contains(p.GIDs, gid) })
}

func (m *Member) newEntry(written *incident.Incident, role string) *entry {
	e := &entry{IDs: []string{written.ID}, Added: time.Now(), Part: Part{
		Schema: schema, Role: role, Policy: written.Policy, LocalID: written.ID, Time: written.Time.UTC(),
		Trigger: shortened(written.Trigger), Verdict: shortened(written.Verdict), Severity: written.Severity,
	}}
	if i := slices.IndexFunc(m.policies, func(p Policy) bool { return p.Name == written.Policy }); i >= 0 {
		e.Part.GIDs = shown(m.policies[i].GIDs)
	}
	return e
}

func (m *Member) enqueue(e *entry) {
	for _, lost := range m.outbox.add(e) {
		m.abandon(lost, "too many incidents are waiting for NATS")
	}
	for _, worker := range []signal{m.toSave, m.toAsk, m.toTell, m.toUpload} {
		worker.raise()
	}
}

// changed has an entry saved, and its summaries sent again.
func (m *Member) changed(e *entry) {
	e.Told, e.revision = 0, e.revision+1
	m.toSave.raise()
	m.toTell.raise()
}

func (m *Member) abandon(e *entry, why string) {
	m.status.Abandoned++
	m.log.Warn("an incident will not be uploaded: "+why, "policy", e.Part.Policy, "id", e.Part.LocalID)
}

// The workers that can have a problem.
const connecting, permitted, telling, uploading, presenting, saving = "connect", "permit", "tell", "upload", "present", "save"

// report logs a worker's problem once, and shows it in the status until it reports nil.
func (m *Member) report(ctx context.Context, worker string, err error) {
	text := ""
	if err != nil {
		text = err.Error()
	}
	if err != nil && ctx.Err() != nil { // the end of the connection is the news
		return
	}
	m.mu.Lock()
	known := text == ""
	for _, problem := range m.problems {
		known = known || problem == text
	}
	m.problems[worker] = text
	m.mu.Unlock()
	if !known {
		m.log.Warn("fleet: capture goes on, and this is tried again", "error", text)
	}
}

// signal wakes one worker. Raising it twice is as raising it once.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// wait returns false when ctx ends, and true at the signal or after the longest time. A nil signal only sleeps.
func (s signal) wait(ctx context.Context, longest time.Duration) bool {
	select {
	case <-s:
	case <-time.After(longest):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
