package top

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/rocecap/rocecap/internal/monitor"
	"github.com/rocecap/rocecap/internal/plaintext"
)

// Order is how connections are sorted. It indexes Orders.
type Order int

const (
	byRate Order = iota
	byRetransmissions
	byNAKs
	byCNPs
	byOwner
	byAddress
)

// Orders lists the values of --sort.
var Orders = []string{"rate", "retransmissions", "naks", "cnps", "owner", "address"}

// ParseOrder reads a value of --sort.
func ParseOrder(text string) (Order, error) {
	i := slices.Index(Orders, strings.ToLower(text))
	if i < 0 {
		return 0, fmt.Errorf("cannot sort by %s: use one of %s", plaintext.Quote(text), strings.Join(Orders, ", "))
	}
	return Order(i), nil
}

func (o Order) String() string { return Orders[o] }

func (o Order) plus(steps int) Order { return Order((int(o) + steps + len(Orders)) % len(Orders)) }

// rank is worked out once for each connection, and not in each comparison.
type rank struct {
	index         int
	most          uint64
	text          string
	addresses     [2]netip.Addr
	bits, idleFor float64
}

func (o Order) rank(c *monitor.Connection) (r rank) {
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
	case byOwner:
		if owner := cmp.Or(c.Ends[0].Owner, c.Ends[1].Owner); owner != nil {
			r.most, r.text = 1, fmt.Sprintf("%s\x00%10d", owner.Command, owner.PID)
		}
	case byAddress:
		r.bits, r.idleFor = 0, 0 // so that the rows stand still
		for i, end := range c.Ends {
			if end.Address != nil {
				r.addresses[i], _ = netip.ParseAddr(*end.Address) // a LID is none, and comes first
			}
		}
	}
	return r
}

// sort breaks ties by rate, then by the latest frame, and then keeps the order.
func (o Order) sort(connections []monitor.Connection) {
	ranks := make([]rank, len(connections))
	for i := range connections {
		ranks[i] = o.rank(&connections[i])
		ranks[i].index = i
	}
	slices.SortFunc(ranks, func(a, b rank) int {
		return cmp.Or(cmp.Compare(b.most, a.most), strings.Compare(a.text, b.text),
			a.addresses[1].Compare(b.addresses[1]), a.addresses[0].Compare(b.addresses[0]),
			cmp.Compare(b.bits, a.bits), cmp.Compare(a.idleFor, b.idleFor), a.index-b.index)
	})
	unsorted := slices.Clone(connections)
	for i, r := range ranks {
		connections[i] = unsorted[r.index]
	}
}
