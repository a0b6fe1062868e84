package counters

import (
	"regexp"
	"slices"
	"time"

	"github.com/rocecap/rocecap/rdma"
)

// The classes that only a timeline has.
const (
	classTraffic  = "traffic"
	classPause    = "pause"
	classDiscards = "discards"
)

// ethtoolClasses pick the netdev's counters for the timeline. The lines are for mlx5, mlx4, bnxt_en, ice and i40e.
var ethtoolClasses = []struct {
	class string
	globs []string
}{
	{classPause, []string{
		"[rt]x_prio?_pause", "[rt]x_prio?_pause_duration", "[rt]x_global_pause", "[rt]x_global_pause_duration", "[rt]x_pause_ctrl_phy", "tx_pause_storm_*_events",
		"[rt]x_pause_prio_?", "[rt]x_pause_duration_prio_?", "[rt]x_pause", "[rt]x_pause_duration",
		"[rt]x_pfc_ena_frames_pri?", "pfc_pri?_[rt]x_duration_us", "[rt]x_pause_frames",
		"[rt]x_priority_?_xoff.nic", "link_xoff_[rt]x.nic",
		"port.[rt]x_priority_?_xoff_[rt]x", "port.link_xoff_[rt]x",
	}},
	{classDiscards, []string{
		"rx_prio?_discards", "rx_prio?_buf_discard", "rx_prio?_cong_discard", "[rt]x_discards_phy",
		"rx_fifo_errors",
		"rx_discard_packets_cos?", "[rt]x_stat_discard",
		"rx_dropped.nic",
		"port.rx_discards",
	}},
	{Congestion, []string{"rx_prio?_marked"}},
	{classLink, []string{
		"rx_crc_errors_phy", "rx_symbol_err_phy", "link_down_events_phy",
		"rx_crc_errors",
		"rx_fcs_err_frames", "link_down_events",
		"rx_crc_errors.nic",
		"port.rx_crc_errors",
	}},
	// These show which priority the traffic really takes.
	{classTraffic, []string{"[rt]x_prio?_bytes", "[rt]x_prio_?_bytes", "[rt]x_bytes_pri?"}},
}

var priorityInName = regexp.MustCompile(`_pri(?:o|ority)?_?([0-7])(?:[_.]|$)`)

// PriorityOf returns the priority that a counter's name has, or nil.
func PriorityOf(name string) *int {
	if match := priorityInName.FindStringSubmatch(name); match != nil {
		return new(int(match[1][0] - '0'))
	}
	return nil
}

// tracked is a counter that belongs in a timeline.
type tracked struct {
	Counter
	class string
	// unit is what a rise of 1 stands for.
	unit uint64
	// vital counters are read every second, even on an idle port. Those of the background move on an idle port too.
	vital, background bool
}

// trackedCounters lists the port's first, as those share a reading of the firmware only if they are read together.
func (s *Sampler) trackedCounters(now time.Time) (found []tracked) {
	port := s.PortCounters()
	bytes, frames := s.wayOf(rdma.ByteCounters), s.wayOf(rdma.FrameCounters)
	for _, c := range port {
		switch class := ClassOf(c.Name); {
		case bytes.Has(c.Name):
			found = append(found, tracked{Counter: c, class: classTraffic, unit: bytes.Unit, vital: true})
		case frames.Has(c.Name):
			found = append(found, tracked{Counter: c, class: classTraffic, unit: 1, vital: bytes.Unit == 0})
		case c.Name == "port_xmit_wait": // InfiniBand's counterpart of a pause
			found = append(found, tracked{Counter: c, class: classPause, unit: 1})
		case class != "":
			found = append(found, tracked{Counter: c, class: class, unit: 1, vital: class == Fatal})
		}
	}
	// ARP and ssh do not keep an RDMA port awake.
	countsItself := slices.ContainsFunc(found, func(c tracked) bool { return c.class == classTraffic })
	for _, n := range s.netdevs {
		for i, name := range linkCounterNames {
			c := Counter{Port: n.name, Name: name, Read: func(now time.Time) (uint64, error) {
				values, err := s.linkCounters(n, now)
				return values[i], err
			}}
			found = append(found, tracked{Counter: c, class: classTraffic, unit: 1, vital: true, background: countsItself})
		}
	}
	for _, c := range s.ethtoolCounters(now) {
		for _, group := range ethtoolClasses {
			if matchesAny(group.globs, c.Name) {
				found = append(found, tracked{Counter: c, class: group.class, unit: 1, background: group.class == classTraffic})
			}
		}
	}
	return found
}

// namesVersion changes when the netdevs' counters do, as when PFC is turned on for a priority.
func (s *Sampler) namesVersion(now time.Time) (version int) {
	for _, n := range s.netdevs {
		n.refresh(now)
		version += n.driver.version
	}
	return version
}
