package offload

import (
	"fmt"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/host/counters"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/rdma"
)

const (
	// linkPercent is a port's share of the PCIe link towards the host, which the copies of both directions take.
	linkPercent = 1
	// While it stands by, a sniffer polls the port this often, and more closely while it expects a retry.
	pollInterval, closePollInterval = 100 * time.Millisecond, 20 * time.Millisecond
	// lossPollInterval is for the other counters of loss, each of which costs a firmware command. They predict nothing.
	lossPollInterval = time.Second
	// counterAge is how long the kernel caches a port's counters.
	counterAge = 12 * time.Millisecond
	// tellInterval keeps a port whose load comes and goes from filling the log.
	tellInterval = time.Minute
)

// duplicateCounters show a peer's retries, if it is only the ACKs that are lost. The order is mlx5, mlx4, bnxt_re.
var duplicateCounters = []string{"*duplicate_request", "rq_num_dup", "dup_req"}

// standby takes a sniffer's flow away and gives it back, as its budget says.
type standby struct {
	budget *budget // nil if the sniffer always runs
	// pause is the time without a flow.
	pause outage
	// told is when the user last heard of a standby, and toldOfThis whether that is the present one.
	told       time.Time
	toldOfThis bool
}

func (s *standby) wantsFlow() bool { return s.budget == nil || s.budget.mode != waiting }

// startBudget returns a note that states the budget.
func (s *sniffer) startBudget() string {
	link, known := readLink(s.options.Device.PCI)
	rate := link.bytesPerSecond() * linkPercent / 100
	s.standby.budget = newBudget(rate, time.Now())
	s.watching.Go(s.watchPort)
	about := link.String()
	if !known {
		about = "unknown, so taken to be " + about
	}
	return fmt.Sprintf("the sniffer stands by while the reader cannot keep up, or its copy would exceed %s, which is %d%% of the PCIe link (%s)",
		text.BitRate(8*rate), linkPercent, about)
}

// StandingBy reports whether the sniffer is over its budget, and so captures only in bursts.
func (s *sniffer) StandingBy() bool { return s.standingBy.Load() }

// Burst has a sniffer that stands by capture for as long as its budget allows. It never blocks.
func (s *sniffer) Burst() {
	if s.StandingBy() {
		signal(s.troubled)
	}
}

// charge measures the copy from a poll's frames, so that a running sniffer reads no counter.
func (s *sniffer) charge(l load, emptied bool, now time.Time) {
	b, q := s.standby.budget, s.queue
	if b == nil {
		return
	}
	before := b.mode
	if b.took(now, l, emptied, q.Slots); b.mode != before {
		s.steerToBudget()
	}
}

// steerToBudget makes or destroys the flow, and keeps the pauses on the record.
func (s *sniffer) steerToBudget() {
	b, q, pause := s.standby.budget, s.queue, &s.standby.pause
	if b == nil || s.stopped {
		return
	}
	if over := b.mode != running; s.standingBy.Swap(over) != over {
		s.tellOfStandby(over)
		signal(s.stoodBy)
	}
	wanted := s.standby.wantsFlow()
	if !wanted && pause.reason == "" {
		pause.reason, pause.since = packet.StandbyReason, time.Now()
	}
	if q != nil && !q.draining() && q.sniffing != wanted {
		var err error
		if q.sniffing = wanted; wanted {
			err = s.steer(q.Queue)
		} else {
			err = q.StopSniffing()
		}
		if err != nil {
			s.fail(queueFailed, err.Error())
		}
	}
	if wanted {
		pause.end(&s.loss)
	} else if time.Since(pause.since) > outagePiece {
		pause.record(&s.loss)
	}
}

func (s *sniffer) tellOfStandby(over bool) {
	b, told := s.standby.budget, s.standby.toldOfThis
	s.standby.toldOfThis = over && time.Since(s.standby.told) > tellInterval
	switch {
	case s.standby.toldOfThis:
		s.standby.told = time.Now()
		why := "the copy exceeds its budget of " + text.BitRate(8*b.rate)
		if b.readerRate < b.rate {
			why = "the reader cannot keep up"
		}
		s.notify("standing by, as %s; capturing again when the port is calm, and in bursts on trouble", why)
	case told:
		s.notify("the port is calm; capturing again")
	}
}

// watchPort polls the port's counters while the sniffer stands by, and sleeps otherwise.
func (s *sniffer) watchPort() {
	for {
		select {
		case <-s.closing:
			return
		case <-s.stoodBy:
		}
		if s.StandingBy() {
			s.standBy()
		}
	}
}

// standBy returns when the sniffer runs again, or is closed.
func (s *sniffer) standBy() {
	port := newPortWatch(rdma.Target{Device: s.options.Device, Port: s.options.Port, Netdev: s.options.Port.Netdev, Netdevs: s.options.Netdevs})
	defer port.sampler.Close()
	timer := time.NewTimer(0)
	defer timer.Stop()
	for interval := pollInterval; s.StandingBy(); {
		var news portNews
		var traffic counters.Rate
		select {
		case <-s.closing:
			return
		case <-s.troubled:
			news.troubled = true
		case <-timer.C:
			news, traffic = port.poll(time.Now(), interval)
		}
		s.mu.Lock()
		news.traffic = mostCopied(traffic, s.scatter.head())
		next, retrySoon := s.standby.budget.hear(time.Now(), news)
		s.steerToBudget()
		s.mu.Unlock()
		if interval = pollInterval; retrySoon {
			interval = closePollInterval
		}
		wait := time.Until(port.polled.Add(interval))
		if !next.IsZero() {
			wait = min(wait, time.Until(next))
		}
		timer.Reset(wait)
	}
}

// portWatch reads the counters that tell whether a port is calm, or in trouble.
type portWatch struct {
	sampler *counters.Sampler
	// duplicates are read at each poll, and the other counters of loss at lossPolled.
	duplicates, loss   []counters.Series
	polled, lossPolled time.Time
	// retried is set if a retry since lossPolled has had its burst, and explains a rise of the others.
	retried bool
	// traffic is the reading at trafficAt.
	traffic   counters.Traffic
	trafficAt time.Time
}

func newPortWatch(target rdma.Target) *portWatch {
	w := &portWatch{sampler: counters.NewSampler(target)}
	for _, c := range w.sampler.PortCounters() {
		if slices.ContainsFunc(duplicateCounters, func(glob string) bool { return counters.Selects(glob, c.Name) }) {
			w.duplicates = append(w.duplicates, counters.Series{Counter: c})
		} else if counters.Selects(counters.Loss, c.Name) {
			w.loss = append(w.loss, counters.Series{Counter: c})
		}
	}
	return w
}

// poll reads nothing until the interval has passed.
func (w *portWatch) poll(now time.Time, interval time.Duration) (news portNews, traffic counters.Rate) {
	if now.Sub(w.polled) < interval {
		return news, traffic
	}
	if sent, received := w.sampler.TimedOut(now), anyRose(w.duplicates, now); sent || received {
		w.retried, news.troubled, news.timeout = true, true, span{w.polled.Add(-counterAge), time.Now()}
	}
	w.polled = now
	if now.Sub(w.lossPolled) >= lossPollInterval {
		news.troubled = anyRose(w.loss, now) && !w.retried || news.troubled
		w.lossPolled, w.retried = now, false
	}
	if now.Sub(w.trafficAt) >= pollInterval {
		before := w.traffic
		w.traffic, w.trafficAt = w.sampler.Traffic(now), now
		news.hasTraffic, traffic = true, w.traffic.RateSince(before)
	}
	return news, traffic
}

func anyRose(all []counters.Series, now time.Time) (rose bool) {
	for i := range all {
		move, _ := all[i].Poll(now) // One that cannot be read shows no trouble.
		rose = rose || move.Rise() > 0
	}
	return rose
}
