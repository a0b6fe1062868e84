package rdma

import (
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"strconv"

	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/packet"
)

// counterDirs are the driver's own counters and the standard ones. Where both have a name, the first counts.
var counterDirs = []string{"hw_counters", "counters"}

// cacheSetting is a file in hw_counters that is not a counter.
const cacheSetting = "lifespan"

// Counter reads one counter. If the port has none of that name, the error matches os.ErrNotExist.
func (p Port) Counter(name string) (uint64, error) {
	failure := notFound(fmt.Sprintf("%s has no counter %s", p, text.Quote(name)))
	if name == cacheSetting || !counterName.MatchString(name) {
		return 0, failure
	}
	for _, dir := range counterDirs {
		value, err := p.readCounter(dir, name)
		if err == nil {
			return value, nil
		}
		if !errors.Is(err, fs.ErrNotExist) {
			failure = fmt.Errorf("read counter %s of %s: %w", name, p, cause(err))
		}
	}
	return 0, failure
}

// counterName keeps a name from being a path.
var counterName = regexp.MustCompile(`^\w[^/\\]*$`)

func (p Port) readCounter(dir, name string) (uint64, error) {
	s, err := readAttribute(p.dir(), dir, name)
	if err != nil {
		return 0, err
	}
	value, err := strconv.ParseUint(s, 10, 64)
	if err != nil {
		return 0, fmt.Errorf("it reads %s", text.Quote(s))
	}
	return value, nil
}

// trafficCounters are the sets of names that add up to a port's frames.
var trafficCounters = [][]string{
	{"sent_pkts", "rcvd_pkts"},                             // rxe
	{"tx_pkts", "rx_pkts"},                                 // bnxt_re, efa
	{"port_xmit_packets", "port_rcv_packets"},              // the standard ones: mlx4, mlx5
	{"ip4OutPkts", "ip4InPkts", "ip6OutPkts", "ip6InPkts"}, // irdma
}

// Traffic returns how many RDMA frames the port has sent and received, or an unknown count if its driver keeps none
// that this package knows. Other programs can reset the counters, so it may go down.
func (p Port) Traffic() packet.Count {
	for _, names := range trafficCounters {
		if total := p.sum(names); total.Known {
			return total
		}
	}
	return packet.Count{}
}

func (p Port) sum(names []string) packet.Count {
	var total uint64
	for _, name := range names {
		value, err := p.Counter(name)
		if err != nil {
			return packet.Count{}
		}
		total += value
	}
	return packet.Exactly(total)
}
