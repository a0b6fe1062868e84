package fleet

import (
	"cmp"
	"context"
	"log/slog"
	"net/netip"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/daemon/control"
	"github.com/rocecap/rocecap/internal/daemon/incident"
	"github.com/rocecap/rocecap/internal/daemon/store"
)

// closeTimeout is how long a shutdown or a reload waits for a server that does not answer.
const closeTimeout = 2 * time.Second

// Host is the daemon, as far as the fleet can reach it.
type Host interface {
	// Policies may be slow.
	Policies() []Policy
	// Snapshot starts saving what a policy holds, until its own "after" has passed. It opens no source and runs
	// no command. It returns nil if the policy holds nothing, and neither waits for a disk nor calls the member.
	Snapshot(policy string, ask Ask) *Snapshot
}

// Ask is a checked request, in this host's time.
type Ask struct {
	ID, Host    string
	From, Fault time.Time
	// GID is the address that was asked.
	GID netip.Addr
}

// Snapshot is an incident that is being written for another host.
type Snapshot struct {
	// Until is how far it will reach.
	Until time.Time
	// Since has, for the addresses of each port that is capturing, when that last began.
	Since map[netip.Addr]time.Time
	// CutShort reports whether it has ended before Until, as at a reload.
	CutShort func() bool
	// Wait returns once it is published.
	Wait func() (*incident.Incident, error)
}

// Member is a daemon's part in a fleet. No method but Configure and Close waits for the network or a disk.
type Member struct {
	host  Host
	store *store.Store
	log   *slog.Logger
	// ackTimeout is how long an upload waits for an acknowledgement.
	ackTimeout time.Duration

	// leave is nil without a fleet. Only Configure and Close touch it.
	leave func()

	// The workers wait on these.
	toSave, toAsk, toPublish, toUpload, toSurvey signal

	mu       sync.Mutex
	config   *config.Fleet
	policies []Policy
	outbox   outbox
	obeyed   []time.Time
	answers  []*sharedSnapshot
	// writing counts the snapshots for others that are not yet in the outbox. written signals each decrease.
	writing  int
	written  sync.Cond
	status   control.FleetStatus
	problems [saving + 1]string // by worker
}

// NewMember returns a member that does nothing until it is configured.
func NewMember(host Host, s *store.Store, log *slog.Logger) *Member {
	m := &Member{
		host: host, store: s, log: log, ackTimeout: 2 * exchangeTimeout,
		toSave: newSignal(), toAsk: newSignal(), toPublish: newSignal(), toUpload: newSignal(), toSurvey: newSignal(),
	}
	m.written.L = &m.mu
	return m
}

// Configure joins a fleet in the background or, with nil, leaves it. Calls must not overlap.
func (m *Member) Configure(c *config.Fleet) {
	if reflect.DeepEqual(c, m.config) {
		m.Resurvey()
		return
	}
	if m.leave != nil {
		m.leave()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.config, m.leave, m.status.Connected = c, nil, false
	clear(m.problems[:])
	if c != nil {
		m.status.Name, m.status.Host, m.status.Servers = c.Name, hostName(c), c.Servers()
		m.leave = m.link(c, m.status.Host)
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
	s.Pending, s.Error = m.outbox.pending(), cmp.Or(m.problems[:]...)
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
	e.Before, e.After = min(written.Time.Sub(from), maxWindow), time.Since(written.Time)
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
		Trigger: shortened(written.Trigger), Verdict: shortened(written.Verdict), Severity: written.Severity, Cause: written.Cause,
		Evidence: written.Evidence,
	}}
	if i := slices.IndexFunc(m.policies, func(p Policy) bool { return p.Name == written.Policy }); i >= 0 {
		listed := m.policies[i].shown()
		e.Part.GIDs, e.Part.Ports = listed.GIDs, listed.Ports
	}
	return e
}

func (m *Member) enqueue(e *entry) {
	for _, lost := range m.outbox.add(e) {
		m.abandon(lost, "too many incidents are waiting for NATS")
	}
	for _, wake := range []signal{m.toSave, m.toAsk, m.toPublish, m.toUpload} {
		wake.raise()
	}
}

// changed has an entry saved, and its summaries sent again.
func (m *Member) changed(e *entry) {
	e.Told, e.revision = 0, e.revision+1
	m.toSave.raise()
	m.toPublish.raise()
}

func (m *Member) abandon(e *entry, why string) {
	m.status.Abandoned++
	m.log.Warn("an incident will not be uploaded: "+why, "policy", e.Part.Policy, "id", e.Part.LocalID)
}

// worker is one that can have a problem. The status shows the first one's.
type worker int

const (
	connecting worker = iota
	permitted
	publishing
	uploading
	announcing
	saving
)

// report logs a worker's problem once, and shows it in the status until it reports nil.
func (m *Member) report(ctx context.Context, w worker, err error) {
	text := ""
	if err != nil {
		text = err.Error()
	}
	if err != nil && ctx.Err() != nil { // The lost connection is reported in its place.
		return
	}
	m.mu.Lock()
	known := text == "" || slices.Contains(m.problems[:], text)
	m.problems[w] = text
	m.mu.Unlock()
	if !known {
		m.log.Warn("fleet: capture goes on, and this is tried again", "error", text)
	}
}

// signal wakes one worker. Several raises before a wait count as one.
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
