package fleet

import (
	"context"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/rocecap/rocecap/internal/daemon/incident"
)

const (
	// maxWaiting is how many requests can wait. Their senders repeat those that do not fit.
	maxWaiting = 256
	// maxWriting is how many of a policy's snapshots for others can be unfinished.
	maxWriting = 2
	// maxShared is how many incidents one snapshot serves.
	maxShared = 1024
)

// sharedSnapshot is a snapshot that was taken for other hosts.
type sharedSnapshot struct {
	policy             string
	from, fault, until time.Time
	cutShort           func() bool
	ids                []string
	since              map[netip.Addr]time.Time
	// watched is for how long before the fault every port that was asked had been capturing.
	watched time.Duration
	// entry is nil while it is being written.
	entry *entry
}

// obey answers requests. It sends none of its own, so one fault cannot spread through the fleet.
func (s *session) obey(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case msg := <-s.requests:
			reply := s.consider(msg)
			// Reply only to an inbox. Otherwise a request could make this host publish to any subject.
			if strings.HasPrefix(msg.Reply, nats.InboxPrefix) {
				_ = msg.Respond(encode(&reply)) // it fails only with the connection
			}
		}
	}
}

// consider holds mu for the functions down to snapshot.
func (s *session) consider(msg *nats.Msg) Answer {
	s.mu.Lock()
	defer s.mu.Unlock()
	reply := Answer{Host: s.name, Node: s.node}
	switch r, ok := decode[request](msg.Data); {
	case !ok || !r.valid():
		reply.Outcome = Invalid
	case r.Age > oldestFault:
		reply.Outcome = Late
	default:
		reply.Outcome, reply.Policies = s.serve(&r, msg.Subject)
	}
	if reply.Outcome == Obeyed {
		s.status.Obeyed++
	} else {
		s.status.Refused++
		s.log.Debug("fleet: a request was refused", "outcome", reply.Outcome)
	}
	return reply
}

// serve has each policy at the address answer with a snapshot that covers the window, or else with a new one.
func (s *session) serve(r *request, subject string) (refusal Outcome, served []string) {
	now := time.Now()
	fault := now.Add(-r.Age)
	refusal, counted := NoHistory, false
	for _, p := range s.policies {
		i := slices.IndexFunc(p.GIDs, func(gid netip.Addr) bool { return s.names.ask(gid) == subject })
		if i < 0 {
			continue
		}
		ask := Ask{ID: r.ID, Host: r.Host, GID: p.GIDs[i], Fault: fault, From: fault.Add(-min(r.Before, p.Before))}
		outcome := s.share(p.Name, ask, fault.Add(r.After))
		switch {
		case outcome != "":
		case !counted && !s.mayObey(now):
			outcome = Limited
		case s.snapshot(p.Name, ask):
			outcome = Obeyed
			if !counted {
				s.countObeying(now)
			}
			counted = true
		default:
			continue
		}
		if outcome == Obeyed {
			served = append(served, p.Name)
		} else {
			refusal = outcome
		}
	}
	if len(served) > 0 {
		return Obeyed, served
	}
	return refusal, nil
}

// share reuses a snapshot for one more incident, so that a server can answer hundreds of clients that failed together.
// The snapshot must start no later than halfway from the request's start to its fault, and last until the request's
// end. The outcome is empty if a new snapshot is needed and can be written.
func (m *Member) share(policy string, ask Ask, end time.Time) Outcome {
	m.answers = slices.DeleteFunc(m.answers, func(a *sharedSnapshot) bool { return a.entry != nil && time.Since(a.until) > oldestFault })
	var covering *sharedSnapshot
	writing := 0
	for _, a := range m.answers {
		switch {
		case a.policy != policy:
			continue
		case slices.Contains(a.ids, ask.ID):
			if a.ids[0] == ask.ID && a.fault.Sub(ask.Fault) > timeTolerance {
				m.lowerWatched(a, 0) // The first request was delayed, so its fault is earlier than was thought.
			}
			m.lowerWatched(a, a.watchedAt(ask.GID))
			return Obeyed
		case a.cutShort():
		case !a.from.After(ask.From.Add(ask.Fault.Sub(ask.From)/2)) && !a.until.Before(end) && len(a.ids) < maxShared:
			covering = a
		}
		if a.entry == nil {
			writing++
		}
	}
	switch {
	case covering != nil:
		covering.ids = append(covering.ids, ask.ID)
		m.lowerWatched(covering, covering.watchedAt(ask.GID))
		if e := covering.entry; e != nil {
			e.IDs = covering.ids
			m.enqueue(e)
		}
		return Obeyed
	case writing >= maxWriting:
		return Busy
	}
	return ""
}

func (a *sharedSnapshot) watchedAt(gid netip.Addr) time.Duration {
	since, capturing := a.since[gid]
	if !capturing {
		return 0
	}
	return max(0, min(a.fault.Sub(since), a.fault.Sub(a.from)))
}

// lowerWatched narrows the claim that the policy was capturing before the fault.
func (m *Member) lowerWatched(a *sharedSnapshot, most time.Duration) {
	if a.watched = min(a.watched, most); a.entry != nil && a.entry.Part.Watched > a.watched {
		a.entry.Part.Watched = a.watched
		m.changed(a.entry)
		m.enqueue(a.entry)
	}
}

func (s *session) mayObey(now time.Time) bool {
	s.obeyed = slices.DeleteFunc(s.obeyed, func(at time.Time) bool { return now.Sub(at) >= s.config.ObeyWindow })
	return len(s.obeyed) < s.config.ObeyLimit
}

func (m *Member) countObeying(now time.Time) { m.obeyed = append(m.obeyed, now) }

func (m *Member) snapshot(policy string, ask Ask) bool {
	snapshot := m.host.Snapshot(policy, ask)
	if snapshot == nil {
		return false
	}
	a := &sharedSnapshot{policy: policy, from: ask.From, fault: ask.Fault, until: snapshot.Until, cutShort: snapshot.CutShort, ids: []string{ask.ID}, since: snapshot.Since}
	a.watched = a.watchedAt(ask.GID)
	m.answers = append(m.answers, a)
	m.writing++
	go m.finish(a, ask, snapshot)
	return true
}

func (m *Member) finish(a *sharedSnapshot, ask Ask, snapshot *Snapshot) {
	written, err := snapshot.Wait()
	m.mu.Lock()
	defer m.mu.Unlock()
	if err != nil {
		written = &incident.Incident{ID: ask.ID, Policy: a.policy, Time: ask.Fault}
	}
	a.entry = m.newEntry(written, RolePeer)
	a.entry.IDs = a.ids
	if err != nil {
		a.entry.Part.Problem = shortened(err.Error())
	} else {
		a.entry.Part.Watched = a.watched
	}
	m.enqueue(a.entry)
	m.writing--
	m.written.Broadcast()
}
