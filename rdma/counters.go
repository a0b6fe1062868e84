package rdma

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"

	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/packet"
)

// CacheSetting is a file in hw_counters that is not a counter.
const CacheSetting = "lifespan"

// CounterDirs returns the folders of the driver's own counters and of the standard ones, where root is DevicesDir.
// Where both have a name, the first counts.
func (p Port) CounterDirs(root string) []string {
	port := filepath.Join(root, p.Device, "ports", strconv.Itoa(p.Number))
	switch {
	case p.Uplink: // mlx5 never updates an uplink's vport_ counters. Those of the function itself are the device's.
		return []string{filepath.Join(root, p.Device, "hw_counters"), filepath.Join(port, "counters")}
	case p.Representor: // Its standard counters are not of the function that it stands for.
		return []string{filepath.Join(port, "hw_counters")}
	}
	return []string{filepath.Join(port, "hw_counters"), filepath.Join(port, "counters")}
}

// Counter reads one counter. If the port has none of that name, the error matches os.ErrNotExist.
func (p Port) Counter(name string) (uint64, error) {
	failure := notFound(fmt.Sprintf("%s has no counter %s", p, text.Quote(name)))
	if name == CacheSetting || !counterName.MatchString(name) {
		return 0, failure
	}
	for _, dir := range p.CounterDirs(DevicesDir()) {
		value, err := readCounter(dir, name)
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

func readCounter(dir, name string) (uint64, error) {
	s, err := readAttribute(dir, name)
	if err != nil {
		return 0, err
	}
	value, err := strconv.ParseUint(s, 10, 64)
	if err != nil {
		return 0, fmt.Errorf("it reads %s", text.Quote(s))
	}
	return value, nil
}

// TrafficCounters is one driver's way of counting a port's RDMA traffic: the counters that add up to each direction.
type TrafficCounters struct {
	// Unit is what a rise of 1 stands for.
	Unit    uint64
	In, Out []string
}

// Has reports whether the named counter is one of them.
func (t TrafficCounters) Has(name string) bool {
	return slices.Contains(t.In, name) || slices.Contains(t.Out, name)
}

// The ways in which ports count frames and bytes, in order of preference.
var (
	FrameCounters = []TrafficCounters{
		{1, []string{"rcvd_pkts"}, []string{"sent_pkts"}},                             // rxe
		{1, []string{"rx_pkts"}, []string{"tx_pkts"}},                                 // bnxt_re, efa
		{1, []string{"port_rcv_packets"}, []string{"port_xmit_packets"}},              // the standard ones: mlx4, mlx5
		{1, []string{"ip4InPkts", "ip6InPkts"}, []string{"ip4OutPkts", "ip6OutPkts"}}, // irdma
	}
	ByteCounters = []TrafficCounters{
		{1, []string{"rx_bytes"}, []string{"tx_bytes"}},                                       // bnxt_re, efa
		{4, []string{"port_rcv_data"}, []string{"port_xmit_data"}},                            // mlx4, mlx5
		{1, []string{"ip4InOctets", "ip6InOctets"}, []string{"ip4OutOctets", "ip6OutOctets"}}, // irdma
	}
)

// Traffic returns how many RDMA frames the port has sent and received, or an unknown count if its driver keeps none
// that this package knows. Other programs can reset the counters, so it may go down.
func (p Port) Traffic() packet.Count {
	for _, way := range FrameCounters {
		if total := p.sum(slices.Concat(way.In, way.Out)); total.Known {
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
