package offload

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/host/counters"
)

const (
	// simulatedRate is the budget of a link of 32 GT/s x16. A port at 400 Gb/s, full both ways, copies 18 times that.
	simulatedRate, fullPort = 630e6, 18.0
	frameCost, queueSlots   = 480, 32768
	// flowDelay is how long the firmware takes to make a flow.
	flowDelay = 5 * time.Millisecond
)

// simulation runs a budget on made-up time, polled as standBy polls it.
type simulation struct {
	// load is the port's copy at a time, as a multiple of the budget. reader is the most that the reader takes.
	load   func(at time.Duration) float64
	reader float64
	// retries are the times of ACK time-outs. alwaysTroubled has another counter rise at every poll.
	retries        []time.Duration
	alwaysTroubled bool
	noCounters     bool

	copied        float64
	flows         int
	caught        []time.Duration
	modes         []mode // one a millisecond
	mostOverdrawn float64
}

func (s *simulation) run(length time.Duration) *simulation {
	start := time.Unix(1e9, 0)
	b := newBudget(simulatedRate, start)
	var polled, trafficAt, wake, flowSince time.Duration
	var offered float64
	interval, flow := pollInterval, true
	for at := time.Millisecond; at <= length; at += time.Millisecond {
		now, bytes := start.Add(at), s.load(at)*simulatedRate/1000
		offered += bytes
		if flow && at >= flowSince {
			taken := min(bytes, s.reader*simulatedRate/1000)
			s.copied += taken
			if slices.Contains(s.retries, at) {
				s.caught = append(s.caught, at)
			}
			b.took(now, load{int(taken / frameCost), int(taken)}, taken == bytes, queueSlots)
		}
		if b.mode == running {
			polled, trafficAt, offered, wake = at, at, 0, 0
		} else if at >= wake {
			var news portNews
			if at-polled >= interval {
				// The kernel's cache is up to 10 ms old.
				if slices.ContainsFunc(s.retries, func(r time.Duration) bool { return r > polled-1e7 && r <= at-1e7 }) {
					news.timeout = span{start.Add(polled - counterAge), now}
				}
				news.troubled, polled = s.alwaysTroubled || news.timeout != span{}, at
				if at-trafficAt >= pollInterval {
					news.hasTraffic, news.traffic = true, offered/(at-trafficAt).Seconds()
					if trafficAt, offered = at, 0; s.noCounters {
						news.traffic = -1
					}
				}
			}
			next, soon := b.hear(now, news)
			if interval = pollInterval; soon {
				interval = closePollInterval
			}
			if wake = polled + interval; !next.IsZero() {
				wake = min(wake, next.Sub(start))
			}
		}
		if wanted := b.mode != waiting; wanted != flow {
			if flow, flowSince = wanted, at+flowDelay; wanted {
				s.flows++
			}
		}
		s.modes = append(s.modes, b.mode)
		s.mostOverdrawn = max(s.mostOverdrawn, s.copied/simulatedRate-at.Seconds())
	}
	return s
}

func steady(load float64) func(time.Duration) float64 {
	return func(time.Duration) float64 { return load }
}

func until(end time.Duration, before, after float64) func(time.Duration) float64 {
	return func(at time.Duration) float64 {
		if at < end {
			return before
		}
		return after
	}
}

func every(first, period time.Duration, count int) (times []time.Duration) {
	for i := range count {
		times = append(times, (first + time.Duration(i)*period).Truncate(time.Millisecond))
	}
	return times
}

func (s *simulation) first(m mode, after time.Duration) time.Duration {
	from := int(after / time.Millisecond)
	if i := slices.Index(s.modes[from:], m); i >= 0 {
		return time.Duration(i) * time.Millisecond
	}
	return math.MaxInt64
}

func TestAPortWithinTheBudgetIsNeverInterrupted(t *testing.T) {
	spikes := func(at time.Duration) float64 { return until(10*time.Millisecond, fullPort, 0.5)(at % time.Second) }
	for name, load := range map[string]func(time.Duration) float64{"steady": steady(0.99), "with spikes": spikes} {
		if s := (&simulation{load: load, reader: fullPort}).run(time.Minute); s.first(waiting, 0) < time.Minute {
			t.Errorf("%s: it stood by after %v", name, s.first(waiting, 0))
		}
	}
}

func TestStandbyBeginsAndEndsPromptly(t *testing.T) {
	const calm = 7030 * time.Millisecond
	for name, c := range map[string]struct {
		simulation
		begins, ends time.Duration
	}{
		"over the link's share": {simulation{load: until(calm, fullPort, 0.01), reader: fullPort}, 20 * time.Millisecond, 2 * pollInterval},
		"too much to read":      {simulation{load: until(calm, 0.7, 0.01), reader: 0.4}, 200 * time.Millisecond, 2 * pollInterval},
		"without counters":      {simulation{load: until(calm, fullPort, 0.01), reader: fullPort, noCounters: true}, 20 * time.Millisecond, trialInterval + burstTime},
	} {
		s := c.run(20 * time.Second)
		begins := s.first(waiting, 0)
		if begins > c.begins || s.first(running, begins) < calm-begins || s.first(running, calm) > c.ends {
			t.Errorf("%s: it stood by after %v for %v, and ran %v after the calm", name, begins, s.first(running, min(begins, calm)), s.first(running, calm))
		}
	}
}

func TestNCCLsRetriesAreCaughtOnAPortThatStaysFull(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for name, c := range map[string]struct {
		period time.Duration
		load   float64
		least  int
	}{
		"NCCL":                        {usualTimeout, fullPort, 6},
		"a timer that runs long":      {2 * usualTimeout, fullPort, 5},
		"a time-out off the standard": {3700 * time.Millisecond, fullPort, 4},
		"UCX, on half a port":         {usualTimeout / 4, fullPort / 2, 4},
		"a short time-out":            {usualTimeout / 64, 1.5, 4},
	} {
		for range 20 {
			first := 8*time.Second + time.Duration(random.Int64N(int64(time.Second)))
			s := (&simulation{load: steady(c.load), reader: fullPort, retries: every(first, c.period, 7)}).run(first + 8*c.period)
			if len(s.caught) < c.least {
				t.Errorf("%s: of the retries at %v, it caught %v", name, s.retries, s.caught)
			}
		}
	}
}

func TestTheRetriesOfTwoQPsAreToldApart(t *testing.T) {
	one, other := every(8*time.Second, usualTimeout, 7), every(9300*time.Millisecond, usualTimeout, 7)
	if s := (&simulation{load: steady(fullPort / 2), reader: fullPort, retries: slices.Concat(one, other)}).run(40 * time.Second); len(s.caught) < 11 {
		t.Errorf("it caught %v", s.caught)
	}
}

func TestNothingBreaksTheBudgetOrHammersTheFirmware(t *testing.T) {
	const length = 2 * time.Minute
	random := rand.New(rand.NewPCG(3, 4))
	var noise []time.Duration
	for range 200 {
		noise = append(noise, time.Duration(random.Int64N(int64(length))).Truncate(time.Millisecond))
	}
	collectives := func(at time.Duration) float64 {
		return until(150*time.Millisecond, fullPort, 0)(at % (400 * time.Millisecond))
	}
	for name, s := range map[string]simulation{
		"constant trouble":         {load: steady(fullPort), alwaysTroubled: true},
		"time-outs at random":      {load: steady(fullPort), retries: noise},
		"load that comes and goes": {load: collectives, alwaysTroubled: true, retries: noise},
		"just over the budget":     {load: steady(1.05), alwaysTroubled: true},
	} {
		s.reader = fullPort
		s.run(length)
		// The last poll before a pause may take a millisecond's frames too many.
		if s.mostOverdrawn > surge+fullPort/1000 || s.flows > int(2*(length.Seconds()+mostFlows)) || s.flows < 20 {
			t.Errorf("%s: it got %.2f s ahead of its budget, and made %d flows", name, s.mostOverdrawn, s.flows)
		}
	}
}

func TestAReaderThatWasHeldUpIsNoReasonToStandBy(t *testing.T) {
	now := time.Unix(1e9, 0)
	b := newBudget(simulatedRate/100, now)
	now = now.Add(2 * time.Second)
	for left := int(1.5 * b.rate / frameCost); left > 0; left -= 256 {
		b.took(now, load{min(left, 256), min(left, 256) * frameCost}, left <= 256, queueSlots)
	}
	if b.mode != running {
		t.Error("it stands by, although the frames had two seconds to come in")
	}
}

func TestWhatTrafficCostsToCopy(t *testing.T) {
	for _, c := range []struct {
		traffic counters.Rate
		head    int
		want    float64
	}{
		{counters.Rate{In: 8 * 4154e3, Out: 8 * 4154e3, Frames: 2e3, Known: true}, 384, 2e3 * 480},
		{counters.Rate{In: 8 * 4154e3, Frames: 1e3, Known: true}, 0, 1e3 * (4154 + 80)},
		{counters.Rate{In: 8 * 62e3, Frames: 1e3, Known: true}, 384, 1e3 * (62 + 96)},
		{counters.Rate{}, 384, -1},
	} {
		if got := mostCopied(c.traffic, c.head); got != c.want {
			t.Errorf("%+v with a head of %d: %v, want %v", c.traffic, c.head, got, c.want)
		}
	}
}
