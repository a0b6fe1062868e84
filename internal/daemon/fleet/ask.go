package fleet

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

// askAgain has the pauses between rounds of requests. The rounds are few, so that addresses without a
// daemon cost little, and spread out, so that a peer has time to find a server that was away.
var askAgain = []time.Duration{time.Second, 3 * time.Second, 10 * time.Second, 30 * time.Second, 90 * time.Second}

const answerTimeout = 3 * time.Second

// ask sends the requests of this host's incidents.
func (s *session) ask(ctx context.Context) {
	for {
		due, pause := s.dueToAsk(time.Now())
		var rounds sync.WaitGroup
		for _, e := range due {
			rounds.Go(func() { s.askRound(ctx, e) })
		}
		rounds.Wait()
		if len(due) > 0 {
			pause = 0
		}
		if !s.toAsk.wait(ctx, pause) {
			return
		}
	}
}

// asking reports whether more requests are to come.
func (e *entry) asking(now time.Time) bool {
	return e.asks <= len(askAgain) && now.Sub(e.Part.Time) < oldestFault &&
		slices.ContainsFunc(e.Part.Asked, func(a Answer) bool { return !a.Outcome.final() })
}

func (m *Member) dueToAsk(now time.Time) (due []*entry, pause time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	pause = time.Hour
	for _, e := range m.outbox.Entries {
		switch {
		case !e.asking(now):
		case now.Before(e.nextAsk):
			pause = min(pause, e.nextAsk.Sub(now))
		default:
			due = append(due, e)
		}
	}
	return due, pause
}

func (s *session) askRound(ctx context.Context, e *entry) {
	// Check that the server responds first: a request gives its times as ages, so a delay would make them wrong.
	flushing, cancel := context.WithTimeout(ctx, exchangeTimeout)
	defer cancel()
	if s.conn.FlushWithContext(flushing) != nil {
		signal(nil).wait(ctx, firstRetry)
		return
	}
	s.mu.Lock()
	answers := slices.DeleteFunc(slices.Clone(e.Part.Asked), func(a Answer) bool { return s.owns(a.GID) }) // This host's device may have appeared since.
	age := max(0, time.Since(e.Part.Time))
	r := request{Schema: schema, ID: e.Part.LocalID, Host: s.name, Age: age, Before: max(0, e.Before), After: max(0, min(e.After, age))}
	s.mu.Unlock()

	sent := askAll(ctx, s.conn, s.names, &r, answers)

	s.mu.Lock()
	defer s.mu.Unlock()
	s.status.Sent += sent
	if ctx.Err() == nil { // A round that a lost connection cut short does not count.
		e.nextAsk = time.Now().Add(askAgain[min(e.asks, len(askAgain)-1)])
		e.asks++
	}
	if !slices.EqualFunc(answers, e.Part.Asked, func(a, b Answer) bool { return a.Outcome == b.Outcome }) {
		e.Part.Asked = answers
		s.changed(e)
	}
}

// askAll replaces each answer that is not final, and returns the number of requests.
func askAll(ctx context.Context, conn *nats.Conn, n names, r *request, answers []Answer) (sent uint64) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	var asking sync.WaitGroup
	for i := range answers {
		if a := &answers[i]; !a.Outcome.final() {
			sent++
			asking.Go(func() { *a = askOne(ctx, conn, n, r, a.GID) })
		}
	}
	asking.Wait()
	return sent
}

func askOne(ctx context.Context, conn *nats.Conn, n names, r *request, gid netip.Addr) Answer {
	if msg, err := conn.RequestWithContext(ctx, n.ask(gid), encode(r)); err == nil {
		if a, ok := decode[Answer](msg.Data); ok && a.valid() {
			a.GID = gid
			return a
		}
	}
	return Answer{GID: gid, Outcome: Unanswered}
}
