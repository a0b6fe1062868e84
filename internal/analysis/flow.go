package analysis

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/rocecap/rocecap/roce"
)

const (
	// maxLive is how many connections are followed at a time, and maxListed how many a Result lists.
	maxLive   = 24576
	maxListed = 20000
	cacheBits = 15
)

type routeKey struct{ src, dst roce.GID }

func (k routeKey) reverse() routeKey { return routeKey{k.dst, k.src} }

type flowKey struct {
	routeKey
	qpn uint32
	// source is 1 + the sender's QPN for a datagram, which may come from any.
	source uint32
}

// route is what the flows from one address to another have in common.
type route struct {
	// waiting are the flows whose other direction is unknown. Some have since been paired or closed.
	waiting []*flow
	// replaying are the paired flows that last went back to a PSN already answered.
	replaying []*flow
	// delivered is the largest payload known to have arrived, or -1.
	delivered int64
	// cutAnswer is the last acknowledgement that was captured without its AETH.
	cutAnswer moment
	users     int
}

// flow is all that one end sends. Its sequence follows that end's requests,
// and the answers that they get from the other flow.
type flow struct {
	key         flowKey
	conn        *conn
	end         int
	route, back *route
	// real is false for the stand-in of a direction that has not been seen, and
	// successor is the flow that then took its place.
	real      bool
	successor *flow

	sequence
	sightings
	stats      Direction
	ecn        [4]uint64
	dscps      uint64
	born       uint64
	last       moment
	port       uint16
	detail     int
	points     pointSeries
	throughput bins

	ackLatency, readLatency, retryInterval histogram
	toldRequest, toldResponse              told
	// responses follows the READ responses that this end sends.
	responses responseSequence
	suitor    suitor
	notes     *flowNotes

	inbound, outbound bool
	sample            roce.Builder
}

// flowNotes holds the frames of rare events.
type flowNotes struct {
	corrupt, marked, cnps, afterHoles frameList
	corruptPSN                        *uint32
}

func (f *flow) noted() *flowNotes {
	if f.notes == nil {
		f.notes = &flowNotes{}
	}
	return f.notes
}

// peer returns the other direction, or its stand-in.
func (f *flow) peer() *flow {
	c := f.conn
	if c.flows[1-f.end] == nil {
		c.flows[1-f.end] = &flow{key: flowKey{routeKey: f.key.reverse()}, conn: c, end: 1 - f.end,
			route: f.back, back: f.route, detail: plainDetail}
	}
	return c.flows[1-f.end]
}

func (f *flow) waiting() bool { return f.conn.Paired == "" && !f.conn.closed }

// conn is a Connection that is being followed.
type conn struct {
	*Connection
	flows       [2]*flow
	first, last moment
	// handshake is nil unless CM set the connection up.
	handshake *handshake
	// disconnected is the frame of a DREQ.
	disconnected            uint64
	typed, reliable, closed bool
	// drafted is set if a finding names the connection.
	drafted   bool
	addresses [2]roce.GID
	// local and remote tell where the direction flags of the frames put each end.
	local, remote [2]bool
}

func (c *conn) setTransport(t roce.Opcode) {
	c.typed, c.reliable = true, t == roce.RC || t == roce.XRC
	switch t {
	case roce.RC:
		c.Transport = "RC"
	case roce.UC:
		c.Transport = "UC"
	case roce.UD:
		c.Transport = "UD"
	case roce.XRC:
		c.Transport = "XRC"
	default:
	}
}

type flowTable struct {
	byKey  map[flowKey]*flow
	cache  [1 << cacheBits]*flow
	routes map[routeKey]*route
	// live may hold connections that have since closed; open counts the others.
	live   []*conn
	open   int
	listed []*conn
	lastID int
}

func (t *flowTable) slot(k *flowKey) **flow {
	mixed := binary.LittleEndian.Uint64(k.src[8:])*0x9e3779b97f4a7c15 ^ binary.LittleEndian.Uint64(k.dst[8:])
	mixed = (mixed ^ mixed>>32 + uint64(k.source)) * 0xd6e8feb86659fd93
	return &t.cache[(mixed>>40+uint64(k.qpn))%(1<<cacheBits)]
}

func (t *flowTable) route(k routeKey) *route {
	r := t.routes[k]
	if r == nil {
		r = &route{delivered: -1}
		t.routes[k] = r
	}
	r.users++
	return r
}

func (t *flowTable) release(k routeKey, r *route) {
	if r.users--; r.users == 0 {
		delete(t.routes, k)
	}
}

// routeOf returns a packet's addresses. A LID stands in for a missing GID, in a range that no GID has.
func routeOf(p *roce.Packet) routeKey {
	k := routeKey{p.Src, p.Dst}
	if p.Version == roce.IB {
		if lrh, ok := p.LRH(); ok && !lrh.Global {
			k.src[0], k.dst[0] = 1, 1
			binary.BigEndian.PutUint16(k.src[14:], lrh.SLID)
			binary.BigEndian.PutUint16(k.dst[14:], lrh.DLID)
		}
	}
	return k
}

func isLID(g roce.GID) bool { return [14]byte(g[:14]) == [14]byte{1} }

func endAt(g roce.GID) End {
	if isLID(g) {
		return End{Address: fmt.Sprintf("LID %d", binary.BigEndian.Uint16(g[14:]))}
	}
	return End{Address: g.String(), GID: g}
}

func (a *Analyzer) flowOf(p *roce.Packet, r role) *flow {
	key := flowKey{routeKey: routeOf(p), qpn: p.QPN}
	if r == roleDatagram {
		deth, _ := p.DETH()
		key.source = deth.SourceQPN + 1
	}
	slot := a.flows.slot(&key)
	if f := *slot; f != nil && f.key == key {
		return f
	}
	f := a.flows.byKey[key]
	if f == nil {
		f = a.start(key)
	}
	*slot = f
	return f
}

// start begins to follow a flow that CM did not announce.
func (a *Analyzer) start(key flowKey) *flow {
	if key.source != 0 {
		other := a.flows.byKey[flowKey{key.reverse(), key.source - 1, key.qpn + 1}]
		if other != nil {
			other.conn.Paired = "deth"
			return a.addFlow(other.conn, 1, key)
		}
	}
	c := a.addConn(key.routeKey)
	f := a.addFlow(c, 0, key)
	if key.source != 0 {
		c.Ends[0].QPN = new(key.source - 1)
	} else {
		f.route.waiting = appendPruned(f.route.waiting, f, (*flow).waiting)
	}
	return f
}

// appendPruned appends to a list, first clearing it of what is no longer wanted if it would have to grow.
func appendPruned[T any](list []T, item T, wanted func(T) bool) []T {
	if len(list) == cap(list) {
		list = slices.DeleteFunc(list, func(old T) bool { return !wanted(old) })
		list = slices.Grow(list, len(list)/2)
	}
	return append(list, item)
}

func (a *Analyzer) addConn(k routeKey) *conn {
	t := &a.flows
	if t.open >= maxLive {
		a.evict()
	}
	t.lastID++
	t.open++
	c := &conn{addresses: [2]roce.GID{k.src, k.dst},
		Connection: &Connection{ID: t.lastID, Transport: "other", Ends: [2]End{endAt(k.src), endAt(k.dst)}}}
	t.live = appendPruned(t.live, c, func(c *conn) bool { return !c.closed })
	return c
}

func (a *Analyzer) addFlow(c *conn, end int, key flowKey) *flow {
	f := &flow{key: key, conn: c, end: end, real: true, detail: plainDetail,
		route: a.flows.route(key.routeKey), back: a.flows.route(key.reverse())}
	if a.spareDetail > 0 {
		a.spareDetail--
		f.detail = fullDetail
	}
	c.flows[end] = f
	c.Ends[1-end].QPN = new(key.qpn)
	a.flows.byKey[key] = f
	return f
}

// evict closes the quarter of the connections that is least likely to matter: healthy ones, idle the longest.
func (a *Analyzer) evict() {
	type ranked struct {
		c    *conn
		rank uint64
	}
	order := make([]ranked, 0, a.flows.open)
	for _, c := range a.flows.live {
		if c.closed {
			continue
		}
		rank := c.last.frame
		for _, f := range c.flows {
			if f != nil && f.episode != nil && !f.episode.answered {
				rank |= 1 << 63
			}
		}
		order = append(order, ranked{c, rank})
	}
	slices.SortFunc(order, func(x, y ranked) int { return cmp.Compare(x.rank, y.rank) })
	for _, r := range order[:len(order)/4] {
		a.close(r.c)
	}
	a.openings = openings{} // it would keep the closed flows in memory
}
