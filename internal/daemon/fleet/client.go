package fleet

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/daemon/store"
	"github.com/rocecap/rocecap/internal/moment"
	"github.com/rocecap/rocecap/internal/text"
)

// Client is an operator's connection to a fleet.
type Client struct {
	config *config.Fleet
	names  names
	name   string
	conn   *nats.Conn
	js     jetstream.JetStream
	denied atomic.Pointer[error]
	// opened is set if the stores were there when they were last looked for.
	opened bool
	// Skipped counts the messages that the last listing could not read.
	Skipped int
}

// Dial connects to the fleet's servers.
func Dial(c *config.Fleet) (*Client, error) {
	client := &Client{config: c, names: names(c.Name), name: hostName(c)}
	js, err := connect(c, "fleet on "+client.name, func(err error) { client.denied.Store(&err) })
	if err != nil {
		return nil, err
	}
	client.conn, client.js = js.Conn(), js
	return client, nil
}

// Close ends the connection.
func (c *Client) Close() { c.conn.Close() }

// Explain adds to a failure the permission that the server refused, which otherwise shows only as silence.
func (c *Client) Explain(err error) error {
	if denied := c.denied.Load(); err != nil && denied != nil {
		return fmt.Errorf("%w (%s)", err, text.Line((*denied).Error()))
	}
	return err
}

func (c *Client) stores(ctx context.Context) (*stores, error) {
	ctx, cancel := context.WithTimeout(ctx, exchangeTimeout)
	defer cancel()
	opened, err := openStores(ctx, c.js, c.names)
	if errors.As(err, new(missingStoresError)) {
		if problem := c.problem(ctx); problem != "" {
			return nil, errors.New("the server lacks the fleet's stores: " + problem)
		}
	}
	if c.opened = err == nil; err != nil {
		return nil, err
	}
	return opened, nil
}

// Setup creates the fleet's stores, or gives them the configuration's limits.
func (c *Client) Setup(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 3*exchangeTimeout)
	defer cancel()
	return provision(ctx, c.js, c.config, true)
}

// The states of a host.
const (
	HostUp      = "up"
	HostSilent  = "silent" // it has missed three heartbeats
	HostStopped = "stopped"
)

// Listed is a host in a listing. Its JSON form is that of "fleet hosts --json".
type Listed struct {
	Presence
	State string    `json:"state"`
	Seen  time.Time `json:"seen"`
}

// Hosts lists the daemons that have been heard from within keep, by name.
func (c *Client) Hosts(ctx context.Context) ([]Listed, error) {
	hosts := []Listed{}
	err := c.each(ctx, "KV_"+c.names.hosts(), "", func(data []byte, stored time.Time) bool {
		p, ok := decode[Presence](data)
		if !ok || p.Schema != schema {
			return false
		}
		host := Listed{Presence: p, State: HostUp, Seen: stored.UTC()}
		if p.Stopped {
			host.State = HostStopped
		} else if time.Since(stored) > 3*heartbeat+exchangeTimeout {
			host.State = HostSilent
		}
		hosts = append(hosts, host)
		return true
	})
	slices.SortFunc(hosts, func(a, b Listed) int { return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.Node, b.Node)) })
	return hosts, err
}

// each visits the messages that a stream holds. visit reports whether it could read one.
func (c *Client) each(ctx context.Context, stream, subject string, visit func([]byte, time.Time) bool) error {
	if _, err := c.stores(ctx); err != nil {
		return err
	}
	c.Skipped = 0
	ctx, cancel := context.WithTimeout(ctx, 12*exchangeTimeout)
	defer cancel()
	creating, created := context.WithTimeout(ctx, exchangeTimeout)
	defer created()
	consumer, err := c.js.CreateConsumer(creating, stream, jetstream.ConsumerConfig{
		FilterSubject: subject, AckPolicy: jetstream.AckNonePolicy, InactiveThreshold: exchangeTimeout, MemoryStorage: true,
	})
	if err != nil {
		return explain(err)
	}
	info := consumer.CachedInfo()
	defer func() { _ = c.js.DeleteConsumer(ctx, stream, info.Name) }() // If this fails, the consumer expires.
	var received uint64
	for more := info.NumPending > 0; more; {
		batch, err := consumer.FetchNoWait(256)
		if err != nil {
			return explain(err)
		}
		before := received
		for msg := range batch.Messages() {
			about, err := msg.Metadata()
			if received++; err != nil || about.Sequence.Consumer != received {
				return errors.New("messages were lost on the way from NATS: try again")
			}
			if len(msg.Data()) > 0 && !visit(msg.Data(), about.Timestamp) {
				c.Skipped++
			}
			more = more && about.NumPending > 0
		}
		if err := cmp.Or(batch.Error(), ctx.Err()); err != nil {
			return explain(err)
		}
		if received == before {
			if info, err = consumer.Info(ctx); err != nil {
				return explain(err)
			}
			more = info.NumPending > 0 || info.Delivered.Consumer > received
		}
	}
	return nil
}

// Incident is the parts that share an ID, the first host's first. Its JSON form is that of "fleet incidents --json".
type Incident struct {
	ID    string `json:"id"`
	Parts []Part `json:"parts"`
}

// Window settles which day a time of day means, by the days that have incidents.
func Window(times moment.Range, incidents []Incident) (moment.Window, error) {
	covered := make([]moment.Window, len(incidents))
	for i, in := range incidents {
		covered[i] = moment.Between(in.Parts[0].Time, in.Parts[0].Time).Widened(time.Minute)
	}
	return times.Resolve(covered)
}

// Matches reports whether the incident is of that time and, unless host is empty, whether the host has a part in it.
func (in *Incident) Matches(host string, window moment.Window) bool {
	return window.HoldsSecond(in.Parts[0].Time) &&
		(host == "" || slices.ContainsFunc(in.Parts, func(p Part) bool { return strings.EqualFold(p.Host, host) }))
}

// Incidents lists the fleet's incidents, oldest first.
func (c *Client) Incidents(ctx context.Context) ([]Incident, error) {
	return c.incidents(ctx, c.names.allParts())
}

// All lists the incidents and the hosts.
func (c *Client) All(ctx context.Context) ([]Incident, []Listed, error) {
	hosts, err := c.Hosts(ctx)
	if err != nil {
		return nil, nil, err
	}
	skipped := c.Skipped
	incidents, err := c.Incidents(ctx)
	c.Skipped += skipped
	return incidents, hosts, err
}

func (c *Client) incidents(ctx context.Context, subject string) ([]Incident, error) {
	latest := map[string]Part{}
	err := c.each(ctx, c.names.stream(), subject, func(data []byte, stored time.Time) bool {
		p, ok := decode[Part](data)
		if ok = ok && p.valid(); ok {
			p.Stored = stored.UTC()
			latest[c.names.part(&p)] = p
		}
		return ok
	})
	incidents := []Incident{}
	for _, p := range slices.SortedFunc(maps.Values(latest), compareParts) {
		if n := len(incidents); n == 0 || incidents[n-1].ID != p.ID {
			incidents = append(incidents, Incident{ID: p.ID})
		}
		last := &incidents[len(incidents)-1]
		last.Parts = append(last.Parts, p)
	}
	return incidents, err
}

// compareParts relies on IDs starting with their time, and on RolePeer sorting last.
func compareParts(a, b Part) int {
	return cmp.Or(cmp.Compare(a.ID, b.ID), cmp.Compare(a.Role, b.Role), cmp.Compare(a.Host, b.Host), cmp.Compare(a.Node, b.Node), cmp.Compare(a.Policy, b.Policy))
}

// Snapshot asks the owners of the addresses for their recent past, under a new ID.
func (c *Client) Snapshot(ctx context.Context, gids []netip.Addr, before time.Duration) (*Part, error) {
	if _, err := c.stores(ctx); err != nil {
		return nil, err
	}
	var node [8]byte
	_, _ = rand.Read(node[:]) // never fails
	now := time.Now()
	p := &Part{
		Schema: schema, ID: store.NewID(now), Role: RoleOperator, Host: c.name, Node: hex.EncodeToString(node[:]), Policy: RoleOperator,
		Time: now.UTC(), Trigger: "fleet snapshot", Verdict: "info: a snapshot was asked for.", Severity: "info",
	}
	for _, gid := range gids {
		p.Asked = append(p.Asked, Answer{GID: gid, Outcome: Unasked})
	}
	for try := 0; try < 3 && slices.ContainsFunc(p.Asked, func(a Answer) bool { return !a.Outcome.final() }); try++ {
		signal(nil).wait(ctx, time.Duration(try)*time.Second/2)
		askAll(ctx, c.conn, c.names, &request{Schema: schema, ID: p.ID, Host: c.name, Age: time.Since(now), Before: min(before, maxWindow)}, p.Asked)
	}
	if !slices.ContainsFunc(p.Asked, func(a Answer) bool { return a.Outcome == Obeyed }) {
		return p, errors.New("no host took a snapshot: 'rocecap fleet hosts' lists the addresses that are answered for")
	}
	ctx, cancel := context.WithTimeout(ctx, exchangeTimeout)
	defer cancel()
	_, err := c.js.Publish(ctx, c.names.part(p), encode(p))
	return p, explain(err)
}
