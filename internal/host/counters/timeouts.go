package counters

import (
	"slices"
	"time"
)

// timeOutCounters rise when a request's ACK is overdue, which is half a minute before NCCL gives up. They are those of
// mlx5, mlx4, rxe and bnxt_re. NAKs and adaptive retransmissions are left out, since a lossy fabric has them all day.
var timeOutCounters = []string{"local_ack_timeout_err", "sq_num_to", "completer_retry_err", "to_retransmits"}

// TimedOut reports whether an ACK time-out has been counted since the last call. The first call takes the baseline.
// On mlx5 it takes three firmware commands, and two more while a sniffer has a counter set.
func (s *Sampler) TimedOut(now time.Time) (rose bool) {
	if s.timeOuts == nil {
		s.timeOuts = []*Series{}
		for _, c := range s.PortCounters() {
			if slices.Contains(timeOutCounters, plainName(c.Name)) {
				s.timeOuts = append(s.timeOuts, &Series{Counter: c})
			}
		}
	}
	for _, series := range s.timeOuts {
		move, _ := series.Poll(now) // A counter that cannot be read gives no sign.
		rose = rose || move.Rise() > 0
	}
	return rose
}
