package fleet

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/text"
)

// A failure is tried again after firstRetry, and then ever more slowly.
const firstRetry, slowestRetry = 250 * time.Millisecond, 10 * time.Second

// backOff is spread at random, so that a server that comes back is not met by every host at once.
func backOff(failures int) time.Duration {
	longest := min(firstRetry<<min(failures, 16), slowestRetry)
	return longest/2 + rand.N(longest/2)
}

// link keeps the member connected under one configuration, until leave is called.
func (m *Member) link(c *config.Fleet, name string) (leave func()) {
	network, disconnect := context.WithCancel(context.Background())
	disk, endSaving := context.WithCancel(context.Background())
	disconnected := make(chan struct{})
	var saver sync.WaitGroup
	saver.Go(func() {
		m.survey()
		m.restore(c.Keep)
		go func() {
			defer close(disconnected)
			m.stayConnected(network, c, name)
		}()
		m.keepOutbox(disk)
	})
	return func() {
		disconnect()
		signal(disconnected).wait(disk, closeTimeout)
		endSaving()
		saver.Wait()
	}
}

func (m *Member) stayConnected(ctx context.Context, c *config.Fleet, name string) {
	for failures := 0; ; failures++ {
		began := time.Now()
		m.report(ctx, connecting, m.runSession(ctx, c, name))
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
	// name and node identify this host.
	name, node string
	conn       *nats.Conn
	js         jetstream.JetStream

	requests      chan *nats.Msg
	subscriptions map[netip.Addr]*nats.Subscription // Only announce uses it.

	// complaining is nil while the server takes all that it is sent. Member.mu guards it.
	complaining *nats.Subscription

	// opening lets one worker at a time open the stores.
	opening sync.Mutex
	opened  atomic.Pointer[stores]
}

// runSession returns why the connection failed or ended.
func (m *Member) runSession(outer context.Context, c *config.Fleet, name string) (err error) {
	ctx, end := context.WithCancel(outer)
	defer end()
	s := &session{
		Member: m, config: c, names: names(c.Name), name: name, node: m.store.Node(),
		requests: make(chan *nats.Msg, maxWaiting), subscriptions: map[netip.Addr]*nats.Subscription{},
	}
	if s.js, err = s.connect(ctx, s.name, nats.ClosedHandler(func(*nats.Conn) { end() })); err != nil {
		return err
	}
	s.conn = s.js.Conn()
	defer s.conn.Close()
	if ctx.Err() != nil {
		return ctx.Err()
	}
	s.subscribe()
	m.setConnected(c, true)
	m.log.Info("fleet: connected", "servers", c.Servers(), "name", c.Name, "host", s.name)

	var workers sync.WaitGroup
	for _, work := range []func(context.Context){s.obey, s.ask, s.publishSummaries, s.upload, s.announce} {
		workers.Go(func() { work(ctx) })
	}
	<-ctx.Done()
	m.setConnected(c, false)
	workers.Wait()
	if outer.Err() != nil {
		s.announceStop()
	}
	return fmt.Errorf("the connection to NATS at %s ended: %w", c.Servers(), cmp.Or(s.conn.LastError(), nats.ErrConnectionClosed))
}

func (s *session) connect(ctx context.Context, client string, more ...nats.Option) (jetstream.JetStream, error) {
	denied := func(err error) {
		s.report(ctx, permitted, fmt.Errorf("%s; grant this user that subject", text.Line(err.Error())))
	}
	return connect(s.config, client, denied, append(more, nats.CustomInboxPrefix(daemonInbox))...)
}

func (m *Member) setConnected(c *config.Fleet, connected bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.config != c { // This session outlived a reload.
		return
	}
	m.status.Connected = connected
	clear(m.problems[:saving])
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
		s.opened.Store(nil)
	}
	return explain(err)
}

func (s *session) open(ctx context.Context) (*stores, error) {
	s.opening.Lock()
	defer s.opening.Unlock()
	if opened := s.opened.Load(); opened != nil {
		return opened, nil
	}
	ctx, cancel := context.WithTimeout(ctx, exchangeTimeout)
	defer cancel()
	opened, err := openOrCreate(ctx, s.js, s.config)
	if err != nil {
		return nil, err
	}
	if s.opened.Store(opened); opened.otherLimits(ctx, s.config) {
		s.log.Warn("fleet: the server keeps captures by other limits than this file's max_storage, keep and replicas: 'rocecap fleet setup' applies them")
	}
	return opened, nil
}
