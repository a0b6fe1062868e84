package explain

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/analyze/finding"
	"github.com/rocecap/rocecap/internal/explain/joblog"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/packet"
)

// sameTime is how far apart two signs of one failure may be: a counter is polled, and two hosts' clocks differ.
const sameTime = 5 * time.Second

// end is what is known of one QP. A field that is not known is zero.
type end struct {
	address flow.Addr
	qpn     uint32
	pid     int
	device  string
	port    int
	// own is set if the QP is of the host that kept the record.
	own bool
	// kernel is set if no process owns it.
	kernel bool
}

// pair is a connection, whether frames or a QP table tell of it.
type pair struct {
	ends    [2]end
	service uint16
	// from and to bound its life, as far as they are known.
	from, to time.Time
	// connection is its ID in the analysis, or 0. qp is its entry in the QP table, or nil.
	connection int
	qp         *packet.QP
}

// fault is something that went wrong. Its pair is zero if it is about a whole port. Otherwise ends[0] sent the requests.
type fault struct {
	pair
	// kind is empty if nothing says what happened.
	kind     finding.Kind
	severity conn.Severity
	from, to time.Time
	summary  string
	// finding is nil unless an analysis tells of it.
	finding *finding.Finding
	// trigger is set if only a trigger tells of it, and fatal if that trigger means that work failed.
	trigger, fatal bool
	// earlier marks one that was over before the record's incident.
	earlier bool
	// assumed marks one that stands for the faults that a summary leaves out. Only the capture can confirm it.
	assumed bool
}

func (p *pair) isZero() bool { return p.ends[0].isZero() && p.ends[1].isZero() }
func (e *end) isZero() bool  { return e.address == flow.Addr{} && e.qpn == 0 }

func (p *pair) reversed() pair {
	r := *p
	r.ends[0], r.ends[1] = p.ends[1], p.ends[0]
	return r
}

func (p *pair) livesAt(from, to time.Time) bool {
	return !p.from.After(to.Add(sameTime)) && (p.to.IsZero() || !p.to.Before(from.Add(-sameTime)))
}

// endedNear reports whether the journal shows the QP to have stopped working soon after a time.
func (p *pair) endedNear(t time.Time) bool {
	near := func(at time.Time) bool { return at.Sub(t) >= -sameTime && at.Sub(t) <= usualLag }
	return p.qp != nil && (near(p.qp.Destroyed) || slices.ContainsFunc(p.qp.States, func(s packet.StateChange) bool { return s.State == "ERR" && near(s.Time) }))
}

// mayBe reports whether nothing shows two accounts to be of different connections.
func (p *pair) mayBe(q *pair) bool {
	return p.ends[0].mayBe(&q.ends[0]) && p.ends[1].mayBe(&q.ends[1]) || p.ends[0].mayBe(&q.ends[1]) && p.ends[1].mayBe(&q.ends[0])
}

func (e *end) mayBe(other *end) bool {
	_, lid := e.address.LID()
	_, otherLID := other.address.LID()
	return !joblog.Differ(e.qpn, other.qpn) && (lid != otherLID || !joblog.Differ(e.address, other.address))
}

func (p *pair) route() flow.Route { return flow.Route{Src: p.ends[0].address, Dst: p.ends[1].address} }

// overlaps reports whether two faults were under way at one time.
func (f *fault) overlaps(from, to time.Time) bool {
	return f.from.Sub(to) <= sameTime && from.Sub(f.to) <= sameTime
}

// pairOfQP has the QP as its first end.
func pairOfQP(q *packet.QP) pair {
	p := pair{from: q.Created, to: q.Destroyed, qp: q}
	p.ends[0] = end{qpn: q.LQPN, pid: q.PID, device: q.Device, port: q.Port, own: true, kernel: q.Kernel}
	p.ends[1].qpn = q.RQPN
	if own := q.Address(); own.IsValid() && !own.IsUnspecified() {
		p.ends[0].address = own.As16()
	}
	if peer := q.PeerAddress(); peer.IsValid() && !peer.IsUnspecified() {
		p.ends[1].address = peer.As16()
	}
	return p
}

// splitPort reads "mlx5_0:1". A netdev gives no device.
func splitPort(name string) (device string, port int) {
	device, number, _ := strings.Cut(name, ":")
	if port, err := strconv.Atoi(number); err == nil {
		return device, port
	}
	return "", 0
}

// connection is the part of conn.Connection that identifies it.
type connection struct {
	ID       int           `json:"id"`
	Ends     [2]conn.End   `json:"ends"`
	Port     uint16        `json:"port"`
	Start    time.Time     `json:"start"`
	End      time.Time     `json:"end"`
	Severity conn.Severity `json:"severity"`
}

// qpTable finds QPs by their own number.
type qpTable map[uint32][]*packet.QP

func tableOf(qps []packet.QP) qpTable {
	table := qpTable{}
	for i := range qps {
		table[qps[i].LQPN] = append(table[qps[i].LQPN], &qps[i])
	}
	return table
}

// pairOf adds to a connection what the table says of the ends that the analysis found an owner for.
func (t qpTable) pairOf(c *connection) pair {
	p := pair{service: c.Port, connection: c.ID}
	for i, e := range c.Ends {
		if p.ends[i].address = e.Address; e.QPN != nil {
			p.ends[i].qpn = *e.QPN
		}
	}
	for i, e := range c.Ends {
		if e.Owner == nil {
			continue
		}
		own := &p.ends[i]
		own.own, own.pid, own.kernel = true, e.Owner.PID, e.Owner.Kernel
		found := slices.DeleteFunc(slices.Clone(t[own.qpn]), func(q *packet.QP) bool {
			listed := pairOfQP(q)
			return q.PID != own.pid || !listed.livesAt(c.Start, c.End) || !listed.ends[0].mayBe(own) || !listed.ends[1].mayBe(&p.ends[1-i])
		})
		// One process may have the same number on several devices.
		if len(found) > 0 && !slices.ContainsFunc(found, func(q *packet.QP) bool { return q.Device != found[0].Device }) {
			q := found[0]
			own.device, own.port, p.ends[1-i].qpn = q.Device, q.Port, cmp.Or(p.ends[1-i].qpn, q.RQPN)
			p.from, p.to, p.qp = q.Created, q.Destroyed, q
		}
	}
	return p
}
