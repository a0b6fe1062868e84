package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/plaintext"
)

// A failure is tried again after firstRetry, and then ever more slowly.
const firstRetry, slowestRetry = 250 * time.Millisecond, 10 * time.Second

// backOff is spread at random, so that a server that comes back is not met by every host at once.
func backOff(failures int) time.Duration {
	longest := min(firstRetry<<min(failures, 16), slowestRetry)
	return longest/2 + rand.N(longest/2)
}

// link keeps a member connected under one configuration.
type link struct {
	config    *config.Fleet
	leave     context.CancelFunc
	connected chan struct{} // closed when the last session has ended
	endSaving context.CancelFunc
	saved     chan struct{}
}

func startLink(m *Member, c *config.Fleet) *link {
	l := &link{config: c, connected: make(chan struct{}), saved: make(chan struct{})}
	network, leave := context.WithCancel(context.Background())
	disk, endSaving := context.WithCancel(context.Background())
	l.leave, l.endSaving = leave, endSaving
	go func() {
		defer close(l.saved)
		m.survey()
		m.restore(c.Keep)
		go func() {
			defer close(l.connected)
			m.stayConnected(network, c)
		}()
		m.keepOutbox(disk)
	}()
	return l
}

func (l *link) close() {
	l.leave()
	select {
	case <-l.connected:
	case <-time.After(farewell):
	}
	l.endSaving()
	<-l.saved
}

func (m *Member) stayConnected(ctx context.Context, c *config.Fleet) {
	for failures := 0; ; failures++ {
		began := time.Now()
		m.report(ctx, connecting, m.runSession(ctx, c))
		if time.Since(began) > slowestRetry {
			failures = 0
		}
		if !signal(nil).wait(ctx, backOff(failures)) {
			return
		}
	}
}

// daemonInbox lets a server's permissions keep daemons from listening to an operator's downloads.
const daemonInbox = nats.InboxPrefix + "daemon"

// session is one connection, and the workers that use it.
type session struct {
	*Member
	config *config.Fleet
	names  names
	// name and node say who this is.
	name, node string
	conn       *nats.Conn
	js         jetstream.JetStream

	requests      chan *nats.Msg
	subscriptions map[netip.Addr]*nats.Subscription // for the presenter alone

	opening sync.Mutex
	opened  *stores
}

// runSession returns why the connection failed or ended.
func (m *Member) runSession(outer context.Context, c *config.Fleet) (err error) {
	ctx, end := context.WithCancel(outer)
	defer end()
	m.mu.Lock()
	s := &session{
		Member: m, config: c, names: names(c.Name), name: m.name, node: m.store.Node(),
		requests: make(chan *nats.Msg, mostWaiting), subscriptions: map[netip.Addr]*nats.Subscription{},
	}
	m.mu.Unlock()
	s.conn, err = s.connect(ctx, s.name, nats.ClosedHandler(func(*nats.Conn) { end() }))
	if err != nil {
		return err
	}
	defer s.conn.Close()
	if s.js, err = jetstream.New(s.conn); err != nil || ctx.Err() != nil {
		return cmp.Or(err, ctx.Err())
	}
	s.subscribe()
	m.setConnected(c, true)
	m.log.Info("fleet: connected", "servers", c.Servers(), "name", c.Name, "host", s.name)

	var workers sync.WaitGroup
	for _, work := range []func(context.Context){s.obey, s.ask, s.tell, s.upload, s.present} {
		workers.Go(func() { work(ctx) })
	}
	<-ctx.Done()
	m.setConnected(c, false)
	workers.Wait()
	if outer.Err() != nil {
		s.sayGoodbye()
	}
	return fmt.Errorf("the connection to NATS at %s ended: %w", c.Servers(), cmp.Or(s.conn.LastError(), nats.ErrConnectionClosed))
}

func (s *session) connect(ctx context.Context, client string, more ...nats.Option) (*nats.Conn, error) {
	return connect(s.config, client, append(more, nats.CustomInboxPrefix(daemonInbox),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			if errors.Is(err, nats.ErrPermissionViolation) {
				s.report(ctx, permitted, fmt.Errorf("%s; grant this user that subject", plaintext.Line(err.Error())))
			}
		}))...)
}

func (m *Member) setConnected(c *config.Fleet, connected bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.config != c { // a session that a reload gave up waiting for
		return
	}
	m.status.Connected = connected
	for worker := range m.problems {
		if worker != saving {
			delete(m.problems, worker)
		}
	}
}

// withStores does one thing with JetStream. After a failure the stores are opened anew, as the server may have lost them.
func (s *session) withStores(ctx context.Context, limit time.Duration, do func(context.Context, *stores) error) error {
	opened, err := s.open(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	if err = do(ctx, opened); err != nil {
		s.opening.Lock()
		s.opened = nil
		s.opening.Unlock()
	}
	return explain(err)
}

func (s *session) open(ctx context.Context) (*stores, error) {
	s.opening.Lock()
	defer s.opening.Unlock()
	if s.opened != nil {
		return s.opened, nil
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	opened, err := openOrCreate(ctx, s.js, s.config)
	if err != nil {
		return nil, err
	}
	if s.opened = opened; opened.otherLimits(ctx, s.config) {
		s.log.Warn("fleet: the server keeps captures by other limits than this file's max_storage, keep and replicas: 'rocecap fleet setup' applies them")
	}
	return opened, nil
}
