package top

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/rocecap/rocecap/internal/text"

	"github.com/rocecap/rocecap/internal/cli/top/monitor"
)

// Order is how connections are sorted. It indexes Orders.
type Order int

const (
	byRate Order = iota
	byRetransmissions
	byNAKs
	byCNPs
	byOwner
	byLatency
	byAddress
)

// Orders lists the values of --sort.
var Orders = []string{"rate", "retransmissions", "naks", "cnps", "owner", "latency", "address"}

// ParseOrder reads a value of --sort.
func ParseOrder(s string) (Order, error) {
	i := slices.Index(Orders, strings.ToLower(s))
	if i < 0 {
		return 0, fmt.Errorf("cannot sort by %s: use one of %s", text.Quote(s), strings.Join(Orders, ", "))
	}
	return Order(i), nil
}

func (o Order) String() string { return Orders[o] }

func (o Order) plus(steps int) Order { return Order((int(o) + steps + len(Orders)) % len(Orders)) }

// sortKey is worked out once for each connection, and not in each comparison.
type sortKey struct {
	index         int
	most          uint64
	text          string
	addresses     [2]netip.Addr
	bits, idleFor float64
}

func (o Order) sortKey(c *monitor.Connection) (r sortKey) {
	for _, end := range c.Ends {
		if end.BitsPerSecond != nil {
			r.bits += *end.BitsPerSecond
		}
	}
	if c.IdleSeconds != nil {
		r.idleFor = *c.IdleSeconds
	}
	_, total := c.Sums()
	switch o {
	case byRate:
		if c.Measured() {
			r.most = 1
		}
	case byRetransmissions:
		r.most = total.Retransmissions
	case byNAKs:
		r.most = total.NAKs + total.RNRs
	case byCNPs:
		r.most = total.CNPs
	case byLatency:
		if median, timed := c.Latency(); timed {
			r.most = uint64(median) + 1
		}
	case byOwner:
		if owner := cmp.Or(c.Ends[0].Owner, c.Ends[1].Owner); owner != nil {
			r.most, r.text = 1, fmt.Sprintf("%s\x00%10d", owner.Command, owner.PID)
		}
	case byAddress:
		r.bits, r.idleFor = 0, 0 // Rates would reorder the rows in every interval.
		for i, end := range c.Ends {
			if end.Address != nil {
				r.addresses[i], _ = netip.ParseAddr(*end.Address) // A LID gives the zero address, which sorts first.
			}
			if end.Address != nil && !r.addresses[i].IsValid() {
				r.text = fmt.Sprintf("%10s", *end.Address) + r.text
			}
		}
	}
	return r
}

// sort breaks ties by rate, then by the latest frame, and then keeps the order.
func (o Order) sort(connections []monitor.Connection) {
	keys := make([]sortKey, len(connections))
	for i := range connections {
		keys[i] = o.sortKey(&connections[i])
		keys[i].index = i
	}
	slices.SortFunc(keys, func(a, b sortKey) int {
		return cmp.Or(cmp.Compare(b.most, a.most), strings.Compare(a.text, b.text),
			a.addresses[1].Compare(b.addresses[1]), a.addresses[0].Compare(b.addresses[0]),
			cmp.Compare(b.bits, a.bits), cmp.Compare(a.idleFor, b.idleFor), a.index-b.index)
	})
	unsorted := slices.Clone(connections)
	for i, r := range keys {
		connections[i] = unsorted[r.index]
	}
}
